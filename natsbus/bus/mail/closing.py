"""Closing messages and waits."""

from collections.abc import Sequence
from typing import NamedTuple

from natsbus.bus.mail.answering import closing_key, open_to_caller, owes_result, send_closing_result
from natsbus.bus.mail.drafts import Draft
from natsbus.bus.session import Session
from natsbus.bus.tasks import cancelling, executing, lookup
from natsbus.bus.tasks.executing import AlreadyEnded
from natsbus.core.address import SYSTEM
from natsbus.core.errors import NotFound, Refused
from natsbus.core.inbox import Entry
from natsbus.core.lifecycle import Rearmed, Touched
from natsbus.core.message import Envelope, new_id
from natsbus.core.task import Status, Task
from natsbus.core.terms import OUTCOMES
from natsbus.core.views import Closed

MAX_IDS = 1000


class How(NamedTuple):
    outcome: str = "done"
    note: str = ""
    keep_wait: bool = False

    @classmethod
    def parse(cls, outcome: str, note: str | None, keep_wait: bool) -> "How":
        return cls(OUTCOMES.parse(outcome), (note or "").strip(), keep_wait)


class _Closure(NamedTuple):
    result_id: str | None = None
    remark: str | None = None
    status: str | None = None


async def close(session: Session, typed: str | None, task_id: str | None, how: How) -> Closed:
    """Close a message, a wait, or a message as a return of that wait. `typed` may be a task's id too."""
    if not typed and not task_id:
        raise Refused("Give the message_id of a message, or the task_id of a wait.")
    if how.outcome == "cancelled":
        return await cancel(session, await lookup.find(session, task_id or typed or ""), how.note)
    target = await _target(session, typed, tasks_too=not task_id) if typed else None
    if isinstance(target, Task):
        return await _close(session, None, target.task_id, how)
    return await _close(session, target, task_id, how)


async def close_several(session: Session, typed: Sequence[str], how: How, *, notices: bool) -> Closed:
    """Close each, and with `notices` all that needs no action. One unknown id refuses them all."""
    if len(typed) > MAX_IDS:
        raise Refused(f"A close takes at most {MAX_IDS} ids. Split them, or close all notices at once.")
    if not typed and not notices:
        raise Refused("The list of ids is empty. Give at least one.")
    if notices and how.outcome == "cancelled":
        raise Refused("A notice is no task, so it cannot be cancelled. Leave out the outcome.")
    for one in typed:
        await (lookup.find(session, one) if how.outcome == "cancelled" else _target(session, one, tasks_too=True))
    closed = [await close(session, one, None, how) for one in dict.fromkeys(typed)]
    open_mail = await (session.host.owner_mail.entries() if session.me.is_the_owner else session.inbox.entries())
    plain = [entry for entry in open_mail if notices and not entry.needs_action]
    for entry in plain:
        await executing.close(session, entry, how.outcome, how.note)
    remaining = await _remaining(session)
    closed += [Closed(message_id=entry.id, outcome=how.outcome, remaining=remaining) for entry in plain]
    first = closed[0] if closed else Closed(outcome=how.outcome, remaining=remaining)
    return first.model_copy(update={"closed": closed, "remaining": remaining})


async def cancel(session: Session, found: lookup.Found, note: str) -> Closed:
    return await _called_off(session, found, await cancelling.cancel(session, found, note.strip()), "cancelled")


async def _called_off(session: Session, found: lookup.Found, task: Task, outcome: str) -> Closed:
    return Closed(
        message_id=found.delegation.id if found.delegation else None,
        task_id=task.task_id,
        outcome=outcome,
        wait=task.state if found.judged_here else None,
        status=task.status,
        warnings=await _warnings(session, found.task, task),
        remaining=await _remaining(session),
    )


async def _warnings(session: Session, before: Task, after: Task) -> list[str]:
    if after.status is not Status.CANCELLED or after.result_id or before.held or not after.rounds:
        return []
    host = session.host
    warnings = await cancelling.reach_warnings(host, after.box)
    if not warnings and not await host.peers.reaches(after.answer_to):
        name = host.site.host_of(after.answer_to)
        return [f"{name} is not reachable now. It judges the task, so a result that got there first would stand."]
    return warnings


async def _target(session: Session, typed: str, *, tasks_too: bool) -> Envelope | Task:
    try:
        return await session.find(typed)
    except NotFound:
        task = await session.host.tasks.find(session.me.shared_box, typed.strip()) if tasks_too else None
        if task is None:
            raise
        return task


async def _close(session: Session, message: Envelope | None, task_id: str | None, how: How) -> Closed:
    if message and message.to.channel:
        return await _close_post(session, message)
    withdraws = message and message.delegation and not owes_result(session, message)
    if message and withdraws and how.outcome == "done":
        found = await lookup.of_message(session, message)
        return await _called_off(session, found, await cancelling.close_wait(session, found, how.note), "done")
    entry = open_to_caller(session, message) if message else None
    if entry and entry.delegation and entry.task_id == task_id:  # That names the delegation's task, and no wait.
        task_id = None
    before = await _task_concerned(session, message, task_id, how)

    # The wait goes first: after a crash the message is still in the inbox, to be closed again.
    task = await _change_wait(session, before, entry, how) if before else None
    closure = await _close_message(session, message, how) if message else _Closure()
    concerned = task or message
    return Closed(
        message_id=message.id if message else None,
        task_id=concerned.task_id if concerned else None,
        outcome=how.outcome,
        wait=task.state if task else None,
        status=task.status if task and task.ending else closure.status,
        warnings=await _warnings(session, before, task) if before and task else [],
        result_id=closure.result_id,
        remaining=await _remaining(session),
        note=closure.remark,
    )


async def _close_post(session: Session, post: Envelope) -> Closed:
    unread = await session.memberships.unread()
    await session.memberships.mark_read(one for one in unread if one.box == post.to and one.seq <= post.seq)
    return Closed(message_id=post.id, outcome="read", remaining=len(await session.everything()))


async def _task_concerned(session: Session, message: Envelope | None, task_id: str | None, how: How) -> Task | None:
    host = session.host
    if task_id:
        return await lookup.own_task(session, task_id)
    if message is None or not host.site.holds(message.to):
        return None
    if Entry.of(message).returning:
        return await host.judge.hear(message)
    if message.status == Status.STALLED and how.outcome == "rearm":
        return await host.tasks.find(message.to, str(message.task_id))
    return None


async def _change_wait(session: Session, task: Task, entry: Entry | None, how: How) -> Task:
    """Rearm the wait, end it, or only note a sign of life."""
    host = session.host
    if how.outcome == "rearm":
        occasion = entry.id if entry and (entry.returning or entry.alert) else ""
        return await cancelling.change(host, task, Rearmed(occasion))
    if how.outcome != "done" or how.keep_wait or (entry and not _may_close_wait(entry, task)):
        return await cancelling.change(host, task, Touched(host.clock.now()))
    if entry is None:
        return await cancelling.close_wait(session, lookup.Found(task, None, judged_here=True), how.note)
    is_its_result = entry.result and entry.task_id == task.task_id
    return await cancelling.accept(session, task, entry.answer_to, how.note, entry.id if is_its_result else "")


def _may_close_wait(entry: Entry, task: Task) -> bool:
    """The delegator may take stray mail for a result, but never a question, a remark or a notice from the bus."""
    if entry.type == "question":
        return False
    return task.ending is not None or not (entry.remark or entry.answer_to.agent == SYSTEM.agent)


async def _close_message(session: Session, message: Envelope, how: How) -> _Closure:
    entry = Entry.of(message)
    owed = owes_result(session, message)
    if owed and (await session.host.mail.mark_of(entry)).outcome:
        return await _closed_before(session, message, how)
    if owed and how.outcome == "done":
        try:
            sent = await send_closing_result(session, message, Draft(how.note or "closed", "response"))
        except AlreadyEnded:
            return await _closed_before(session, message, how)
        if sent.status:  # Its work is being checked, or has not passed.
            return _Closure(remark=" ".join([str(sent.note), *sent.warnings]), status=sent.status)
        return _Closure(sent.id, " ".join(sent.warnings) or None)
    await executing.hear_answer(session, entry)
    await executing.close(session, entry, how.outcome, how.note)
    if owed:
        return _Closure(remark=f"{message.answer_to} got no result and still waits; a reply sends one.")
    if message.type == "question" and how.outcome != "replied":
        return _Closure(remark=f"{message.sender} got no answer; a reply sends one.")
    return _Closure()


async def _closed_before(session: Session, delegation: Envelope, how: How) -> _Closure:
    host = session.host
    if session.attempt.repeats:  # An earlier attempt at this very call may have closed it.
        result_id = new_id(session.me, delegation.answer_to, closing_key(delegation), delegation.thread_id)
        result = await host.mail.find(result_id)
        if result and result.summary == (how.note or "closed"):
            return _Closure(result.id)
    if task := await host.judge.record_of(delegation):  # Whoever has ended its round may still be at it.
        await host.judge.effects.follow(task)
    mark = await host.mail.mark_of(Entry.of(delegation))
    unsent = " The note was not sent; a reply would be." if how.note else ""
    return _Closure(remark=f"It was closed before, as {mark.outcome}.{unsent}")


async def _remaining(session: Session) -> int:
    if session.me.is_the_owner:
        return len(await session.host.owner_mail.entries())
    # Every close has just made a request, so the inbox is current without another.
    return len((await session.inbox.current()).open)
