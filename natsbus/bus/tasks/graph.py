"""Who waits on whom: for a result, or for the answer to a question."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Literal, get_args

from natsbus.bus.concurrency import each
from natsbus.bus.host import Host
from natsbus.bus.tasks import views
from natsbus.core import times
from natsbus.core.address import Address
from natsbus.core.inbox import Entry
from natsbus.core.message import Envelope
from natsbus.core.task import DESCRIPTION, ENDED, Status, Task
from natsbus.core.text import cut, one_line
from natsbus.core.views import View

SHOWN = 60
_EXAMINED = 300
_OUTSIDE = "outside"


Standing = Literal["circular", "overdue", "stalled", "failed", "question", "waiting", "held", "done"]
_WORST_FIRST = get_args(Standing)


class Edge(View):
    """One session's wait for another."""

    waiter: str
    on: str
    text: str
    since: float
    progress: str
    status: str = ""
    """The task's status. A question outside a task has none."""
    message_id: str = ""
    task_id: str = ""
    local: bool = False
    """Whether its wait is on this host."""
    deadline: float = 0
    after: tuple[str, ...] = ()
    """The tasks that it comes after."""
    overdue: bool = False
    question: bool = False
    circular: bool = False
    through: tuple[str, ...] = ()
    """If it lies in a shared box, the sessions behind that box by which its circle goes on."""
    stalled: str = ""
    """The reason, if the task has stalled."""
    standing: Standing = "waiting"
    """The worst that can be said of it."""


class Picture(View):
    """The counts are of all edges, however few `edges` shows."""

    count: int
    overdue: int
    question: int
    circular: int
    edges: list[Edge]


def circles(pairs: Iterable[tuple[str, str]]) -> set[tuple[str, str]]:
    """The pairs that lie on a circle of two or more."""
    onward: dict[str, set[str]] = defaultdict(set)
    for waiter, on in pairs:
        onward[waiter] |= {on} - {waiter}

    def reach(start: str) -> set[str]:
        seen: set[str] = set()
        rest = [start]
        while rest:
            new = onward.get(rest.pop(), set()) - seen
            seen |= new
            rest += new
        return seen

    reached = {name: reach(name) for name in onward}
    return {(waiter, on) for waiter, others in onward.items() for on in others if waiter in reached.get(on, ())}


async def picture(host: Host) -> Picture:
    """The edges, with those that need the owner first."""
    entries = await host.inboxes.entries()
    open_mail = {entry.id for entry in entries}
    # An expired wait stays while its delegation or the notice of its expiry is open.
    own = await host.tasks.unfinished()
    tasks = [task for task in own if task.state == "open" or {task.message_id, task.alert} & open_mail]
    foreign = [one for one in entries if one.delegation and not host.site.holds(one.answer_to)]
    questions = [one for one in entries if one.type == "question" and not (one.task_id or one.delegation)]
    unexamined = sum(max(len(group) - _EXAMINED, 0) for group in (tasks, foreign + questions))
    tasks = tasks[-_EXAMINED:]
    edges = []
    for entry, message in await host.mail.previews((foreign + questions)[-_EXAMINED:], DESCRIPTION + 1):
        if entry.delegation:
            tasks.append(await host.judge.task_of(message))
        else:
            edges.append(_of_question(entry, message, host.clock.now()))
    edges += await each(partial(_of_task, host), tasks)
    return _summary(edges, unexamined)


async def _of_task(host: Host, task: Task) -> Edge:
    progress = await views.progress_of(host, task)
    late = task.state == "expired" or task.overdue(host.clock.now())
    return Edge(
        waiter=task.delegator,
        on=task.executor or _OUTSIDE,
        text=_line(task.description),
        since=task.created,
        progress=progress or ("held" if task.held else _OUTSIDE),
        status=task.status,
        message_id="" if task.held else task.message_id,
        task_id=task.task_id,
        local=host.site.holds(task.answer_to),
        deadline=task.deadline,
        after=tuple(earlier.task_id for earlier in task.after),
        overdue=late and not task.ending,
        question=bool(task.questions),
        stalled=task.reason,
    )


def _of_question(entry: Entry, message: Envelope, now: float) -> Edge:
    deadline = times.unstamp(message.response_by) if message.response_by else 0
    return Edge(
        waiter=str(entry.answer_to),
        on=entry.to,
        text=_line(message.summary),
        since=times.unstamp(message.ts),
        progress=entry.mark.progress,
        message_id=entry.id,
        deadline=deadline,
        overdue=0 < deadline < now,
        question=True,
    )


def _line(text: str) -> str:
    words = cut(text, DESCRIPTION).split()
    return one_line(" ".join(words))


def _is_waiting(edge: Edge) -> bool:
    return edge.status not in (Status.HELD, *ENDED)


def _possible_takers(edge: Edge, waiters: set[str]) -> list[str]:
    """Of the sessions that wait for something, those that could take this out of its shared box."""
    if edge.progress == "pending":  # A dispatcher has queued it, so it waits for no session.
        return []
    return sorted(waiter for waiter in waiters if Address.exact(waiter).owner == edge.on and waiter != edge.waiter)


def _with_circles(edges: list[Edge]) -> list[Edge]:
    """Mark the edges that lie on a circle. A shared box stands for the sessions behind it."""
    waiters = {edge.waiter for edge in edges if _is_waiting(edge)}

    def awaited(edge: Edge) -> list[str]:
        if not _is_waiting(edge):
            return []
        return _possible_takers(edge, waiters) or [edge.on]

    circular = circles((edge.waiter, session) for edge in edges for session in awaited(edge))
    marked = []
    for edge in edges:
        onward = [session for session in awaited(edge) if (edge.waiter, session) in circular]
        through = tuple(session for session in onward if session != edge.on)
        marked.append(edge.model_copy(update={"circular": bool(onward), "through": through}))
    return marked


def _standing(edge: Edge) -> Standing:
    if edge.status in (Status.FAILED, Status.DECLINED, Status.CANCELLED):
        return "failed"
    if edge.status == Status.DONE:
        return "done"
    if edge.circular:
        return "circular"
    if edge.overdue:
        return "overdue"
    if edge.stalled:
        return "stalled"
    if edge.question:
        return "question"
    return "held" if edge.status == Status.HELD else "waiting"


def _summary(edges: list[Edge], unexamined: int) -> Picture:
    edges = [edge.model_copy(update={"standing": _standing(edge)}) for edge in _with_circles(edges)]
    edges.sort(key=lambda edge: (_WORST_FIRST.index(edge.standing), edge.since))
    return Picture(
        count=len(edges) + unexamined,
        overdue=sum(edge.overdue for edge in edges),
        question=sum(edge.question for edge in edges),
        circular=sum(edge.circular for edge in edges),
        edges=edges[:SHOWN],
    )
