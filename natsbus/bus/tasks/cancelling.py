"""Cancelling a task, and closing its wait."""

from natsbus.bus.host import Host
from natsbus.bus.session import Session
from natsbus.bus.tasks.lookup import Found, speaks_for_delegator
from natsbus.core import notices, times
from natsbus.core.address import SYSTEM, Address
from natsbus.core.errors import NotFound, Refused
from natsbus.core.lifecycle import Cancelled, Closed, Event, NotNow
from natsbus.core.message import Envelope, new_id
from natsbus.core.task import NOTE, Ending, Status, Task
from natsbus.core.text import cut


async def cancel(session: Session, found: Found, note: str) -> Task:
    """Withdraw a task that has not ended. It is safe to repeat."""
    if not speaks_for_delegator(session, found.task):
        who = f"Only {found.task.delegator} or the owner can cancel that task."
        raise Refused(f"{who} An executor ends it with the status declined.")
    note = cut(note, NOTE)
    ending = notices.cancellation(str(session.me), session.person, note)
    if not found.judged_here:
        task = await _cancel_from_afar(session, found.task, ending)
    elif found.task.status is Status.CANCELLED:  # Somebody on another host has, and this closes the wait too.
        task = await change(session.host, found.task, Closed(ending, note))
    else:
        task = await change(session.host, found.task, Cancelled(ending, note))
    if task.status is not Status.CANCELLED:
        ended_as = task.rearmed.status if task.rearmed else task.status
        raise NotNow(f"That task has ended as {ended_as}, so nothing is left to cancel. Close its result or its wait.")
    return task


async def close_wait(session: Session, found: Found, note: str) -> Task:
    """Stop waiting. A task that has not ended is withdrawn by that."""
    if not found.task.rounds:  # Nobody but the delegator can say that work outside the bus is done.
        return await accept(session, found.task, session.me, note)
    note = cut(note, NOTE)
    ending = notices.cancellation(str(session.me), session.person, note, outcome="done")
    if not found.judged_here:
        return await _cancel_from_afar(session, found.task, ending)
    return await change(session.host, found.task, Closed(ending, note))


async def accept(session: Session, task: Task, by: Address, note: str, result_id: str = "") -> Task:
    """Close a wait on what the delegator takes for its result."""
    note = cut(note, NOTE)
    closed = Closed(Ending(Status.DONE, str(by)), note, result_id)
    return _existing(await session.host.judge.apply(task.answer_to, task.task_id, closed))


async def change(host: Host, task: Task, event: Event) -> Task:
    """Apply an event, and see to it that this host's delegations follow, also if an earlier attempt applied it."""
    changed = _existing(await host.judge.apply(task.answer_to, task.task_id, event))
    await host.judge.effects.follow(changed)
    return changed


async def _cancel_from_afar(session: Session, task: Task, ending: Ending) -> Task:
    """The judge is elsewhere, so it is sent the cancellation as a result. The executor's host acts on that too."""
    host = session.host
    if task.last_ending:
        return task
    key = f"cancel {task.task_id} {task.heard[-1:]} {host.site.host}"
    result_id = new_id(SYSTEM, task.answer_to, key, task.thread_id)
    result = Envelope(
        id=result_id,
        sender=session.me,
        to=task.answer_to,
        summary=ending.note,
        ts=times.stamp(host.clock.now()),
        thread_id=task.thread_id or result_id,
        type="response",
        in_reply_to=task.message_id or None,
        task_id=task.task_id or None,
        from_person=session.person,
        status=Status.CANCELLED,
        round=task.message_id or None,
        closes_as=ending.outcome,
    )
    await host.mail.append(result)
    await host.judge.effects.end_round(task.answer_to, task.message_id, ending)
    return task._replace(ending=ending)


async def reach_warnings(host: Host, box: Address) -> list[str]:
    """Why an executor may go on although its task has been taken away."""
    if await host.peers.reaches(box):
        return []
    name = host.site.host_of(box)
    return [f"{name} is not reachable now, so work there may go on. It takes the task back as soon as it is."]


def _existing(task: Task | None) -> Task:
    if task is None:
        raise NotFound("That wait no longer exists. Your inbox lists your waits.")
    return task
