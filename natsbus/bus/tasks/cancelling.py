"""Cancelling a task, and closing its wait."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from natsbus.bus.session import Session
from natsbus.bus.tasks import executing, ledger, stopping
from natsbus.bus.tasks.lookup import Found, speaks_for_delegator
from natsbus.errors import NotFound, Refused
from natsbus.model import times
from natsbus.model.address import SYSTEM
from natsbus.model.inbox import Entry, Mark
from natsbus.model.message import Envelope, new_id
from natsbus.model.task import FILED, Change, Duty, Event, NotNow, Status, Task
from natsbus.model.text import cut
from natsbus.model.wait import Effect, Wait


class Cancellation(NamedTuple):
    status: Status
    """`cancelled`, unless the task had ended otherwise."""
    warnings: list[str]


async def cancel(session: Session, found: Found, note: str) -> Cancellation:
    """Withdraw a task that has not ended. It is safe to repeat."""
    if not speaks_for_delegator(session, found):
        delegator = found.delegation.answer_to if found.delegation else "its delegator"
        raise Refused(
            f"Only {delegator} or the owner can cancel that task. An executor declines it: "
            "natsbus update-status ID declined"
        )
    if found.wait:
        cancellation = await _call_off(session, found.wait, note, "cancelled")
    else:
        cancellation = await _call_off_elsewhere(session, found, note, "cancelled")
    if cancellation.status is not Status.CANCELLED:
        raise NotNow(f"That task has ended as {cancellation.status}, so nothing is left to cancel. Close its result.")
    return cancellation


async def close_wait(session: Session, found: Found, note: str) -> Cancellation:
    """Stop waiting. A task that has not ended is withdrawn by that."""
    if found.wait is None:
        return await _call_off_elsewhere(session, found, note, "done")
    if not found.wait.message_id:  # Nobody but the delegator can say that work outside the bus is done.
        return Cancellation(await accept(session, found.wait, None, note), [])
    return await _call_off(session, found.wait, note, "done")


async def accept(session: Session, wait: Wait, result: Entry | None, note: str) -> Status:
    """Close a wait on a message that the delegator takes for its result."""
    note = cut(note, executing.NOTE)

    def decide(task: Task) -> Iterator[Change]:
        if not task.ending:
            by = result.sender if result else str(session.me)
            # Without a message id the executor is told, since it has sent no result of the task.
            yield Change(Event.DONE, by=by, note=note)
        yield Change(Event.CLOSED, note=note)

    task = await ledger.change(session.host, wait, ledger.mailbox(session, wait), decide)
    if wait.notices:
        await clear_up(session, wait, questions=False)
    return _existing(task).status


async def rearm(session: Session, wait: Wait, result: Entry | None) -> None:
    """Go on waiting, after a result or an expiry."""
    change = Change(Event.REARMED, message_id=result.id if result else "")
    await ledger.change(session.host, wait, ledger.mailbox(session, wait), lambda _: [change])


async def clear_up(session: Session, wait: Wait, *, questions: bool = True) -> None:
    """Close the stalls, and the questions, of a task that its delegator has just ended or moved."""
    if wait.owner(session.host.site) != session.me:
        return
    for entry in ledger.about(wait, session.me, await session.inbox.entries()):
        if entry.alert or (questions and entry.type == "question"):
            await executing.file_unread(session.host, entry)


async def _call_off(session: Session, wait: Wait, note: str, outcome: str) -> Cancellation:
    host = session.host
    mail = ledger.mailbox(session, wait)
    change = Change(Event.CANCELLED, str(session.me), session.person, cut(note, executing.NOTE), outcome=outcome)
    task = await ledger.observe(host, wait, await mail())
    wait = task.wait or wait
    delegation = None if task.ending else await host.mail.find(wait.message_id)
    if delegation and host.site.holds(delegation.to):
        # The mark goes first, because it decides between this and a result that is being sent.
        await stopping.withdraw(host, delegation, _stop(change))

    def decide(task: Task) -> Iterator[Change]:
        if not task.ending:
            yield change
        elif outcome != "cancelled" or task.ending is Status.CANCELLED:
            yield Change(Event.CLOSED, note=change.note)

    status = _existing(await ledger.change(host, wait, mail, decide)).status
    if status is not Status.CANCELLED:
        return Cancellation(status, [])
    await clear_up(session, wait)
    return await _outlook(session, delegation)


async def _call_off_elsewhere(session: Session, found: Found, note: str, outcome: str) -> Cancellation:
    """The wait is not on this host, so the delegator hears of it through a result."""
    host = session.host
    delegation = found.delegation
    if delegation is None:
        raise NotFound("That wait is not on this host. Cancel it on the host of the session that waits.")
    stop = _stop(Change(Event.CANCELLED, str(session.me), session.person, note, outcome=outcome))
    mark = await stopping.withdraw(host, delegation, stop)
    if _has_result(mark):
        return Cancellation(Task(mark).status, [])
    if delegation.answer_to != session.me:
        result = Envelope(
            id=new_id(SYSTEM, delegation.answer_to, f"cancel {delegation.id} {host.site.host}", delegation.thread_id),
            sender=session.me,
            to=delegation.answer_to,
            summary=f"failed: {stop.why}",
            ts=times.stamp(time.time()),
            thread_id=delegation.thread_id,
            type="response",
            in_reply_to=delegation.id,
            task_id=delegation.task_id,
            from_person=session.person,
            status=Status.CANCELLED,
        )
        await host.mail.append(result)
    return await _outlook(session, delegation)


def _has_result(mark: Mark) -> bool:
    return bool(mark.outcome) and not mark.moved and mark.verdict not in (FILED, Status.CANCELLED)


def _stop(change: Change) -> stopping.Stop:
    effect = Effect(Duty.STOP_EXECUTOR, verdict=Status.CANCELLED, outcome=change.outcome, note=change.note)
    return stopping.Stop.of(effect._replace(by=change.by, person=change.person))


async def _outlook(session: Session, delegation: Envelope | None) -> Cancellation:
    warnings = await reach_warnings(session, delegation) if delegation else []
    return Cancellation(Status.CANCELLED, warnings)


async def reach_warnings(session: Session, delegation: Envelope) -> list[str]:
    """Why an executor may go on although its task has been taken away."""
    host = session.host
    if host.site.holds(delegation.to):
        return []
    name = host.site.host_of(delegation.to)
    contact = (await host.peers.contacts()).get(name)
    if contact and contact.reachable:
        return []
    return [f"{name} is not reachable now, so work there may go on. It takes the task back as soon as it is."]


def _existing(task: Task | None) -> Task:
    if task is None:
        raise NotFound("That wait no longer exists. `natsbus waits` lists your tasks.")
    return task
