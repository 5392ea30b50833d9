"""Tasks as their delegator sees them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from natsbus.bus.concurrency import each
from natsbus.bus.host import Host
from natsbus.bus.session import Session
from natsbus.core import times
from natsbus.core.address import Address
from natsbus.core.inbox import Entry
from natsbus.core.mark import Mark
from natsbus.core.presence import LIMITED
from natsbus.core.task import DESCRIPTION, Status, Task
from natsbus.core.text import cut
from natsbus.core.views import Waits, WaitView
from natsbus.core.wake import is_exempt


def by_task(entries: Iterable[Entry]) -> defaultdict[str | None, list[Entry]]:
    grouped = defaultdict(list)
    for entry in entries:
        grouped[entry.task_id].append(entry)
    return grouped


def news(task: Task, entries: Iterable[Entry]) -> list[Entry]:
    """The questions, results and alerts of the task that lie open in its delegator's inbox."""
    on_task = (entry for entry in entries if entry.task_id == task.task_id)
    return [entry for entry in on_task if (entry.returning or entry.alert) and entry.visible_to(task.answer_to)]


async def list_waits(
    session: Session,
    *,
    all_sessions: bool = False,
    ended: bool = False,
    entries: list[Entry] | None = None,
    limit: int | None = None,
) -> Waits:
    """The newest `limit` waits, and first those with news. `entries` is the inbox, if the caller has just read it."""
    host = session.host
    me = session.me
    if entries is None:  # The mail comes first, since reading it has it judged.
        entries = await (host.inboxes if all_sessions else session.inbox).entries()
    tasks = await host.tasks.of(me.shared_box if all_sessions else me, ended=ended)
    if not tasks:
        return Waits(count=0)
    mail = by_task(entries)
    shown = tasks
    if limit and len(tasks) > limit:
        most_pressing_last = sorted(tasks, key=lambda task: bool(mail[task.task_id]))
        shown = sorted(most_pressing_last[-limit:], key=lambda task: task.created)

    async def view(task: Task) -> WaitView:
        return await wait_view(host, task, mail[task.task_id], me)

    return Waits(count=len(tasks), waits=await each(view, shown), warnings=unwatched(host))


def unwatched(host: Host) -> list[str]:
    """A warning if nothing watches over this host's tasks."""
    if host.home.node.held():
        return []
    return ["The node is not running, so no task stalls, expires or is released. Its user starts it with `natsbus up`."]


async def wait_view(host: Host, task: Task, entries: Sequence[Entry], viewer: Address | None) -> WaitView:
    task = await host.judge.standing(task)
    returns = [entry for entry in news(task, entries) if entry.returning]
    progress = await progress_of(host, task)
    postponed = await _postponed(host, task, returns)
    if not postponed and progress == "delivered":
        postponed = await host.wakes.capped(task.answer_to, task.box)
    return WaitView(
        task_id=task.task_id,
        state=task.state,
        status=task.status,
        reason=task.reason or None,
        resumes_at=times.stamp(task.resumes_at) if task.resumes_at else None,
        description=task.description,
        delegated_to=task.delegated_to or None,
        owner=None if task.answer_to == viewer else task.delegator,
        message_id=task.message_id or None,
        age_sec=int(host.clock.now() - task.created),
        deadline=times.stamp(task.deadline) if task.deadline else None,
        progress=progress,
        postponed=postponed,
        waiting_on_you=[entry.id for entry in returns if not entry.result],
        unhandled_returns=[entry.id for entry in returns],
        after=[earlier.task_id for earlier in task.after] if task.held else [],
        note=cut(task.note or task.latest_note, DESCRIPTION) or None,
    )


async def progress_of(host: Host, task: Task) -> str | None:
    """How far the delegation has come. Until its executor has begun, only its mark tells."""
    if task.progress or not task.rounds or task.status is Status.HELD:
        return task.progress or None
    mark = await host.mail.peek_mark(task.box, task.message_id)
    if mark == Mark() and not host.site.holds(task.box):
        message = await host.mail.find(task.message_id)
        if message is None:
            return None
        message = message.preview(0)  # Many waits are looked at together, and their bodies must not pile up.
        if not await host.peers.has_arrived(message, mark):
            return "queued"
    if mark.status == "pending":
        return "pending"
    return "woken" if mark.woken else "delivered"


async def _postponed(host: Host, task: Task, returns: list[Entry]) -> str | None:
    """Why a return has not woken the delegator."""
    owner = task.answer_to
    silent = [entry for entry in returns if not entry.mark.read and owner.slug not in entry.mark.woken]
    if not silent:
        return None
    for entry in silent:
        why = None if is_exempt(entry, task) else await host.wakes.capped(Address.exact(entry.sender), owner)
        if why:
            return why
    presence = await host.presences.get(owner)
    if presence and presence.activity == LIMITED:
        return f"{owner} has reached a usage limit"
    if presence and presence.listening(host.clock.now()):
        return None
    return f"{owner} has no listener, and sees its mail when it next looks"
