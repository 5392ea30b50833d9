"""What can happen to a task, and `step`, which decides what comes of it.

It has no I/O and no clock. The delegator's host runs it, and stores the task together with the effects that it owes.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple, assert_never

from natsbus.core import notices, times
from natsbus.core.address import SYSTEM, Address, Site
from natsbus.core.errors import Refused
from natsbus.core.inbox import Entry
from natsbus.core.mark import Mark
from natsbus.core.message import Envelope, new_id
from natsbus.core.setback import Setback
from natsbus.core.task import AMENDMENTS_KEPT, ENDED, MOVED, NOTE, Effect, Ending, Kind, Reason, Round, Status, Task
from natsbus.core.text import cut

_ROUNDS_KEPT = 50
_HEARD_KEPT = 500


class NotNow(Refused):
    """The task's status does not allow that."""


class Opened(NamedTuple):
    """A task is sent, held or expected, perhaps under an id that has been used before."""

    task: Task


class Released(NamedTuple):
    """The tasks that it came after are done."""


class Reported(NamedTuple):
    """The executor has read its delegation or reported on it, or its claim has lapsed."""

    round: str
    mark: Mark
    lapsed: bool | None = None
    """Only the task monitor knows."""


class Asked(NamedTuple):
    question_id: str
    by: str
    round: str


class Amended(NamedTuple):
    message_id: str


class DealtWith(NamedTuple):
    """The delegator has answered or closed a question or a result."""

    message_id: str


class HandedOver(NamedTuple):
    round: str
    successor: Round
    ending: Ending


class Ended(NamedTuple):
    """A result has come. A plain client's names no round."""

    round: str
    ending: Ending
    checked: bool = False
    amendments: tuple[str, ...] = ()
    """Those that its executor had read."""


class Cancelled(NamedTuple):
    ending: Ending
    note: str = ""


class Closed(NamedTuple):
    """The delegator stops waiting. A task that has not ended gets `ending`."""

    ending: Ending
    note: str = ""
    result_id: str = ""
    """The result that it closes, if it did not name the task itself."""


class Rearmed(NamedTuple):
    """The delegator waits on, after the result, the question or the expiry in this message."""

    message_id: str = ""


class Landed(NamedTuple):
    """`land` has put the work of this result on a branch."""

    result_id: str
    branch: str


class Stalled(NamedTuple):
    reason: Reason
    attach: str = ""
    cause: str = ""
    setback: Setback | None = None


class ResetMoved(NamedTuple):
    """More is known of when the limit that has stalled it is reset."""

    resumes_at: float


class Recovered(NamedTuple):
    """The cause of its stall has gone."""


class Expired(NamedTuple):
    quiet_hours: float


class Touched(NamedTuple):
    """Somebody showed interest in it, so its quiet hours count from then."""

    at: float


class Imported(NamedTuple):
    """An older tool has stopped waiting, as its record shows."""

    record: Task


class Lost(NamedTuple):
    """Its delegation or its result was lost with a damaged store."""

    why: str


Event = (Opened | Released | Reported | Asked | Amended | DealtWith | HandedOver | Ended | Cancelled) | (
    Closed | Rearmed | Landed | Stalled | ResetMoved | Recovered | Expired | Touched | Imported | Lost
)


def event_of(message: Envelope, now: float) -> Opened | HandedOver | Asked | Ended | None:
    """What a message does to its task."""
    entry = Entry.of(message)
    by = str(message.sender)
    if message.held_on:  # Its task was opened when it was sent.
        return None
    if message.delegator:
        moved = Ending(MOVED, by, message.sender.is_the_owner, outcome="replied", note=f"handed over to {message.to}")
        return HandedOver(message.in_reply_to or "", Round(message.id, str(message.to), handed_by=by), moved)
    if message.delegation:
        return Opened(Task.of(message, now))
    if not entry.returning:
        return None
    if message.type == "question":
        return Asked(message.id, by, message.round or "")
    status = message.status or Status.DONE
    note = cut(message.summary, NOTE) if message.closes_as or status != Status.DONE else ""
    ending = Ending(status, by, message.from_person, message.id, message.closes_as or "replied", note)
    return Ended(message.round or "", ending, message.checked, tuple(message.amendments))


def task_started_by(message: Envelope, now: float, retention_sec: float) -> Task | None:
    """Only a session waits for its delegation. The task of a very old one may have ended and been removed."""
    if not message.delegation or message.delegator or message.held_on or message.imported or message.sender.shared:
        return None
    return Task.of(message, now) if now - times.unstamp(message.ts) < retention_sec else None


def hear(task: Task, message: Envelope, now: float) -> Task:
    """The task after one of its messages."""
    event = event_of(message, now)
    is_forgotten = len(task.heard) == _HEARD_KEPT and 0 < message.seq < task.since
    return task if event is None or is_forgotten else step(task, event, now)


def releasing_host(held: Task, earlier: Collection[Task | None], site: Site) -> str:
    """The executor's host, if it has all the tasks that are still awaited. It then needs no judge to go on.

    Only one host releases a task, so this is decided once.
    """
    awaited = [task for task in earlier if task and not task.ending]
    hosts = {site.host_of(task.box) if task.rounds else site.host for task in awaited}
    executors = site.host_of(held.box)
    return executors if hosts == {executors} and executors != site.host else ""


def after_earlier_tasks(earlier: Mapping[str, Task | None]) -> Released | Cancelled | None:
    """What becomes of a held task, given the tasks that it comes after by their ids."""
    for task_id, task in earlier.items():
        status = task.status if task else Status.CANCELLED
        if status in ENDED and status is not Status.DONE:
            why = f"it came after a task that is not done: {task_id} is {status}."
            return Cancelled(Ending(Status.CANCELLED, str(SYSTEM), note=why), why)
    return Released() if all(task and task.ending for task in earlier.values()) else None


def step(task: Task, event: Event, now: float) -> Task:
    """The task after an event. One that is outdated, or has counted before, changes nothing."""
    match event:
        case Opened():
            return _reopen(task, event.task)
        case Released():
            return _release(task, now)
        case Reported():
            return _report(task, event, now)
        case Asked():
            return _ask(task, event, now)
        case Amended():
            return _amend(task, event.message_id)
        case DealtWith():
            return _deal_with(task, event.message_id, now)
        case HandedOver():
            return _hand_over(task, event, now)
        case Ended():
            return _judge_result(task, event, now)
        case Cancelled():
            return _cancel(task, event.ending, event.note, now)
        case Closed():
            return _close(task, event, now)
        case Rearmed():
            return _rearm(task, event.message_id, now)
        case Landed():
            return task._replace(landed=event.branch) if task.result_id == event.result_id else task
        case Stalled():
            stalled = _stall(task, event.reason, notices.stall(task, event.reason, event.attach, event.setback))
            return stalled._replace(cause=event.cause, resumes_at=event.setback.resumes_at if event.setback else 0)
        case ResetMoved():
            return task._replace(resumes_at=event.resumes_at)
        case Recovered():
            return _without_stall(task)
        case Expired():
            return _expire(task, event.quiet_hours, now)
        case Touched():
            return task._replace(touched=max(task.touched, event.at))
        case Imported():
            return _adopt(task, event.record, now)
        case Lost():
            return _lose(task, event.why, now)
    assert_never(event)


def _reopen(known: Task, fresh: Task) -> Task:
    """A task's id is used again. While its wait is open, that goes on with the new delegation."""
    if fresh.message_id in known.heard:
        return known
    if fresh.code.rework:
        fresh = fresh._replace(description=known.description, created=known.created)
    elif known.state == "open":
        fresh = fresh._replace(created=known.created, deadline=fresh.deadline or known.deadline)
        if not fresh.rounds:
            return known._replace(deadline=fresh.deadline)
    if known.rounds and not (known.ending or fresh.rounds):  # Its wait has expired, and its executor still has it.
        return _waiting_again(_without_stall(known), fresh.touched)._replace(deadline=fresh.deadline)

    def ending_of(earlier: Round) -> Ending | None:
        stays_with_its_executor = earlier.to == fresh.delegated_to and not known.held
        if known.ending_of(earlier) or stays_with_its_executor:
            return known.ending_of(earlier)
        return Ending(MOVED, fresh.delegator)

    earlier = [one._replace(ending=ending_of(one)) for one in known.rounds if fresh.rounds]
    known = _leave_round(known)
    return fresh._replace(
        rounds=(*earlier, *fresh.rounds)[-_ROUNDS_KEPT:],
        heard=(*known.heard, *fresh.heard)[-_HEARD_KEPT:],
        notices=known.notices,
        rearms=known.rearms,
        owed=known.owed,
    )


def _release(task: Task, now: float) -> Task:
    if not task.held:
        return task
    released = _without_stall(task)._replace(held=False, touched=now)
    return _owing(released, Effect(Kind.RELEASE, task.message_id))


def _report(task: Task, event: Reported, now: float) -> Task:
    mark = event.mark
    if task.held and event.round == task.message_id and (mark.released or mark.active_at):
        task = _owing(_without_stall(task)._replace(held=False, touched=now), Effect(Kind.DISCARD, task.message_id))
    if event.round != task.message_id or task.ending or mark.active_at < task.last_sign:
        return task
    if mark.active_at == task.last_sign:
        return task if event.lapsed is None else task._replace(lapsed=event.lapsed)
    return _alive(task, now)._replace(
        last_sign=mark.active_at,
        claimed_by=mark.claimed_by,
        lapsed=bool(event.lapsed),
        step=mark.step or mark.status,
        step_note=cut(mark.note, NOTE),
        tested=mark.tested,
    )


def _ask(task: Task, event: Asked, now: float) -> Task:
    asked_in = _round_meant(task, event.round, event.by)
    if event.question_id in task.heard or _is_early(task, event.round):
        return task
    task = _having_heard(task, event.question_id)
    if asked_in is None and (task.rounds or task.ending):  # Somebody other than its executor asks.
        return task
    if asked_in and task.ending_of(asked_in):
        return _owing(task, Effect(Kind.CLOSE, event.question_id))
    return _alive(task, now)._replace(questions=(*task.questions, event.question_id))


def _amend(task: Task, message_id: str) -> Task:
    if task.ending:
        raise NotNow(notices.nothing_to_amend(task.ending))
    return task._replace(amendments=tuple(dict.fromkeys([*task.amendments, message_id]))[-AMENDMENTS_KEPT:])


def _deal_with(task: Task, message_id: str, now: float) -> Task:
    if message_id in task.questions:
        return task._replace(questions=tuple(one for one in task.questions if one != message_id), touched=now)
    return _having_heard(task, message_id)


def _hand_over(task: Task, event: HandedOver, now: float) -> Task:
    successor = event.successor
    if successor.id in task.heard or _is_early(task, event.round):
        return task
    task = _having_heard(task, successor.id)
    replaced = task.round(event.round)
    if replaced is None:  # It belongs to an earlier task of this id.
        return task
    if earlier_ending := task.bars_hand_over(replaced):
        # It crossed an ending or another hand-over. Its host has to learn that its round is over.
        void = successor._replace(ending=earlier_ending._replace(result_id=""))
        return task._replace(rounds=(*task.rounds[:-1], void, task.rounds[-1])[-_ROUNDS_KEPT:])

    earlier = [one._replace(ending=one.ending or event.ending) for one in task.rounds]
    moved = _waiting_again(_leave_round(task), now)._replace(rounds=(*earlier, successor)[-_ROUNDS_KEPT:])
    moved = moved._replace(last_sign=0, claimed_by="", lapsed=False, step="", step_note="", tested=False, rearmed=None)
    mover = Address.exact(event.ending.by)
    if mover == task.answer_to or replaced.is_for(mover):
        return moved
    return _tell(moved, notices.hand_over(moved, event.ending))


def _judge_result(task: Task, event: Ended, now: float) -> Task:
    """The first ending that comes from the present round is the task's only result."""
    ending = event.ending
    if ending.result_id in task.heard or _is_early(task, event.round):
        return task
    earlier_ending = _ended_before(task, event)
    if earlier_ending is None and ending.status == Status.DONE and task.is_gated and not event.checked:
        overrule = Effect(Kind.OVERRULE, ending.result_id, f"This is no result. {notices.UNCHECKED}")
        return _owing(_having_heard(task, ending.result_id), overrule)
    if earlier_ending is None:
        crossed = [one for one in task.amendments if one not in event.amendments]
        if crossed and ending.status != Status.CANCELLED:
            task = _owing(task, Effect(Kind.NOTE, ending.result_id, notices.crossing(crossed)))
        return _end(_having_heard(task, ending.result_id), ending, now)
    if earlier_ending == task.ending and (earlier_ending.by, earlier_ending.status) == (ending.by, ending.status):
        return task  # Its executor has more to say, which counts if the delegator rearms the wait.
    overrule = Effect(Kind.OVERRULE, ending.result_id, notices.too_late(earlier_ending))
    return _owing(_having_heard(task, ending.result_id), overrule)


def _ended_before(task: Task, event: Ended) -> Ending | None:
    """The ending that a result comes too late for."""
    if event.ending.status == Status.CANCELLED:  # That is meant for the task, whoever has it by now.
        return task.last_ending
    reported_in = _round_meant(task, event.round, event.ending.by)
    if reported_in:
        return task.ending_of(reported_in)
    if event.round:
        return Ending(MOVED, task.delegator)
    return task.ending


def _cancel(task: Task, ending: Ending, note: str, now: float) -> Task:
    """Work that was delivered stays delivered."""
    if task.last_ending:
        return task
    cancelled = _end(task, ending, now)._replace(state="closed", closed_at=now, note=note)
    if ending.by == task.delegator:
        return cancelled
    if ending.by == str(SYSTEM):
        return _tell(cancelled, notices.ended_by_the_bus(cancelled, ending.note), status=Status.CANCELLED)
    return _tell(cancelled, ending.note, status=Status.CANCELLED, by=ending.by, person=ending.person)


def _close(task: Task, event: Closed, now: float) -> Task:
    if _is_outdated(task, event.result_id) or task.state == "closed":
        return task
    if event.result_id:
        task = _having_heard(task, event.result_id)
    ending = task.last_ending
    if ending is None and event.ending.status == Status.CANCELLED:
        return _cancel(task, event.ending, event.note, now)
    if ending is None and task.is_gated:  # Stray mail cannot be taken for its result.
        return task._replace(touched=now)
    return _end(task, ending or event.ending, now)._replace(state="closed", closed_at=now, note=event.note)


def _rearm(task: Task, message_id: str, now: float) -> Task:
    if _is_outdated(task, message_id) or (task.rearmed and task.rearmed.result_id == message_id != ""):
        return task
    if task.status is Status.CANCELLED:
        raise NotNow("That task is cancelled, so no more will come of it. Send it again as a new task.")
    if task.ending and task.is_gated:
        raise NotNow("That task has ended, and its work has been checked. For more, send it back with status rework.")
    if task.state == "open" and not task.ending:  # It is waited for already. A stall lasts as long as its cause.
        return _waiting_again(task, now)
    if message_id:
        task = _having_heard(task, message_id)
    waiting = _waiting_again(_without_stall(task), now)
    return waiting._replace(ending=None, rearmed=task.last_ending, rearms=task.rearms + bool(task.ending))


def _stall(task: Task, reason: Reason, text: str) -> Task:
    """The notice takes the place of any earlier one. A held task is told of, and stays held."""
    told = _tell(_without_stall(task), text, status=Status.STALLED, reason=reason)
    return told._replace(alert=told.heard[-1], reason="" if task.held else reason)


def _expire(task: Task, quiet_hours: float, now: float) -> Task:
    reason = Reason.OVERDUE if task.overdue(now) and not task.ending else Reason.IDLE
    if task.held:
        return _stall(task, reason, notices.stall(task, reason))._replace(deadline=0)
    text = notices.expiry(task, reason, quiet_hours)
    told = _tell(task, text) if task.ending else _stall(task, reason, text)
    return told._replace(state="expired", closed_at=now)


def _adopt(task: Task, old: Task, now: float) -> Task:
    if task.state != "open":
        return task
    if old.ending and not task.ending:
        task = _end(task, old.ending, now)
    return task._replace(state=old.state, reason=old.reason, note=old.note, closed_at=now)


def _lose(task: Task, why: str, now: float) -> Task:
    """An ending that the judge has accepted stands, also without its text."""
    ending = task.last_ending
    if ending is None:
        return _cancel(task, Ending(Status.CANCELLED, str(SYSTEM), outcome="cancelled", note=why), why, now)
    closed = _end(task, ending, now)._replace(state="closed", closed_at=now, note=why)
    return _tell(closed, notices.ended_by_the_bus(closed, why), status=ending.status)


def _end(task: Task, ending: Ending, now: float) -> Task:
    ended_at = task.ended_at if ending == task.last_ending else now
    return _leave_round(task)._replace(ending=ending, ended_at=ended_at, rearmed=None, touched=now)


def _leave_round(task: Task) -> Task:
    """Whatever told of the present round is no longer true."""
    task = _owing(_without_stall(task), *(Effect(Kind.CLOSE, question) for question in task.questions))
    return task._replace(questions=(), held=False)  # The text of a held one stays, for a retry.


def _alive(task: Task, now: float) -> Task:
    """A sign of life ends a stall. The notice of an expiry stays, since the wait has still expired."""
    if task.told_of_expiry:
        return task._replace(reason="")
    if task.reason in (Reason.LIMITED, Reason.ERROR):  # A hook reads for a model that may go on to refuse.
        return task._replace(touched=now)
    return _without_stall(task)._replace(touched=now)


def _without_stall(task: Task) -> Task:
    if task.alert:
        task = _owing(task, Effect(Kind.CLOSE, task.alert))
    return task._replace(reason="", alert="", cause="", resumes_at=0)


def _waiting_again(task: Task, now: float) -> Task:
    deadline = 0 if task.overdue(now) else task.deadline
    return task._replace(state="open", closed_at=0, touched=now, deadline=deadline)


def _tell(task: Task, text: str, *, status: str = "", reason: str = "", by: str = "", person: bool = False) -> Task:
    number = task.notices + 1
    notice_id = new_id(SYSTEM, task.answer_to, f"notice {task.task_id} {task.created} {number}", task.thread_id)
    told = _having_heard(task, notice_id)._replace(notices=number)
    return _owing(told, Effect(Kind.TELL, notice_id, text, status, reason, by, person))


def _owing(task: Task, *effects: Effect) -> Task:
    return task._replace(owed=(*task.owed, *effects))


def _having_heard(task: Task, message_id: str) -> Task:
    if message_id in task.heard:
        return task
    return task._replace(heard=(*task.heard, message_id)[-_HEARD_KEPT:])


def _round_meant(task: Task, named: str, sender: str) -> Round | None:
    return task.round(named) if named else task.round_of(Address.exact(sender))


def _is_early(task: Task, named_round: str) -> bool:
    """Whether a message has overtaken the hand-over that began its round. It is judged once that has come."""
    return bool(named_round) and named_round not in task.heard and not task.round(named_round)


def _is_outdated(task: Task, message_id: str) -> bool:
    """Whether the message that the delegator acts on is one that the task has left behind."""
    latest = task.last_ending
    still_counts = (task.alert, latest.result_id if latest else "", *task.questions)
    return message_id in task.heard and message_id not in still_counts
