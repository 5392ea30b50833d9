"""Closing messages and waits."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from natsbus.bus.mail.answering import open_to_caller, owes_result, send_closing_result
from natsbus.bus.mail.drafts import Draft
from natsbus.bus.session import Session
from natsbus.bus.tasks import cancelling, executing, ledger, lookup
from natsbus.bus.tasks.executing import AlreadyEnded
from natsbus.errors import NotFound, Refused
from natsbus.model.inbox import Entry, Mark
from natsbus.model.message import Envelope
from natsbus.model.task import Status
from natsbus.model.terms import OUTCOMES
from natsbus.model.text import cut
from natsbus.model.views import Closed
from natsbus.model.wait import Wait

MAX_IDS = 1000


class How(NamedTuple):
    outcome: str = "done"
    note: str = ""
    keep_wait: bool = False

    @classmethod
    def parse(cls, outcome: str, note: str | None, keep_wait: bool) -> "How":
        return cls(OUTCOMES.parse(outcome), (note or "").strip(), keep_wait)


class _Filed(NamedTuple):
    result_id: str | None = None
    remark: str | None = None


async def close(session: Session, typed: str | None, task_id: str | None, how: How) -> Closed:
    """Close a message, a wait, or a message as a return of that wait. `typed` may be a task's id too."""
    if not typed and not task_id:
        raise Refused("Give the message_id of a message, or the task_id of a wait.")
    if how.outcome == "cancelled":
        return await cancel(session, await lookup.find(session, task_id or typed or ""), how.note)
    target = await _target(session, typed, tasks_too=not task_id) if typed else None
    if isinstance(target, Wait):
        return await _close(session, None, target.task_id, how)
    return await _close(session, target, task_id, how)


async def close_several(session: Session, typed: Sequence[str], how: How, *, notices: bool) -> Closed:
    """Close each, and with `notices` all that needs no action. One unknown id refuses them all."""
    if len(typed) > MAX_IDS:
        raise Refused(f"A close takes at most {MAX_IDS} ids. Split them, or close the notices with --notices.")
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
        await executing.file(session, entry, how.outcome, how.note)
    remaining = await _remaining(session)
    closed += [Closed(message_id=entry.id, outcome=how.outcome, remaining=remaining) for entry in plain]
    first = closed[0] if closed else Closed(outcome=how.outcome, remaining=remaining)
    return first.model_copy(update={"closed": closed, "remaining": remaining})


async def cancel(session: Session, found: lookup.Found, note: str) -> Closed:
    return await _called_off(session, found, await cancelling.cancel(session, found, note.strip()), "cancelled")


async def _called_off(session: Session, found: lookup.Found, done: cancelling.Cancellation, outcome: str) -> Closed:
    return Closed(
        message_id=found.delegation.id if found.delegation else None,
        task_id=found.task_id,
        outcome=outcome,
        wait=await _state(session, found.wait),
        status=done.status,
        warnings=done.warnings,
        remaining=await _remaining(session),
    )


async def _target(session: Session, typed: str, *, tasks_too: bool) -> Envelope | Wait:
    try:
        return await session.find(typed)
    except NotFound:
        wait = await session.host.waits.find(session.me.shared_box, typed.strip(), ended=True) if tasks_too else None
        if wait is None:
            raise
        return wait


async def _close(session: Session, message: Envelope | None, task_id: str | None, how: How) -> Closed:
    if message and message.to.channel:
        return await _close_post(session, message)
    withdraws = message and message.delegation and not owes_result(session, message)
    if message and withdraws and how.outcome == "done":
        found = await lookup.of_message(session, message)
        return await _called_off(session, found, await cancelling.close_wait(session, found, how.note), "done")
    entry = open_to_caller(session, message) if message else None
    wait = await _wait_concerned(session, entry, task_id, how)

    # The wait goes first: after a crash the message is still in the inbox, to be closed again.
    ended = await _move_wait(session, wait, entry, how) if wait else None
    filed = await _file(session, message, how) if message else _Filed()
    concerned = wait or message
    return Closed(
        message_id=message.id if message else None,
        task_id=concerned.task_id if concerned else None,
        outcome=how.outcome,
        wait=await _state(session, wait),
        status=ended.status if ended and ended.status is Status.CANCELLED else None,
        warnings=ended.warnings if ended else [],
        result_id=filed.result_id,
        remaining=await _remaining(session),
        note=filed.remark,
    )


async def _close_post(session: Session, post: Envelope) -> Closed:
    unread = await session.seats.unread()
    await session.seats.mark_read(one for one in unread if one.box == post.to and one.seq <= post.seq)
    return Closed(message_id=post.id, outcome="read", remaining=len(await session.everything()))


async def _wait_concerned(session: Session, entry: Entry | None, task_id: str | None, how: How) -> Wait | None:
    names_own_delegation = entry is not None and entry.delegation and entry.task_id == task_id
    if task_id and not names_own_delegation:
        return await lookup.own_wait(session, task_id)
    if entry and (entry.returning or (entry.status == Status.STALLED and how.outcome == "rearm")):
        return await session.host.waits.find(entry.box, str(entry.task_id), ended=True)
    return None


async def _move_wait(session: Session, wait: Wait, entry: Entry | None, how: How) -> cancelling.Cancellation | None:
    """Rearm the wait, end it, or only note a sign of life. Gives the ending, if this was one."""
    host = session.host
    if how.outcome == "rearm":
        mark = await host.mail.mark_of(entry) if entry else Mark()
        if mark.outcome != "rearm":  # A repeat must not take back a result that has come since.
            await cancelling.rearm(session, wait, entry)
        return None
    ends = how.outcome == "done" and not how.keep_wait and not (entry and entry.type == "question")
    if not ends:
        await ledger.change(host, wait, ledger.mailbox(session, wait))
        await ledger.amend(host, wait, lambda old: old._replace(touched=time.time()))
        return None
    if entry is None or entry.alert:
        return await cancelling.close_wait(session, lookup.Found(wait.task_id, wait, None), how.note)
    return cancelling.Cancellation(await cancelling.accept(session, wait, entry, how.note), [])


async def _file(session: Session, message: Envelope, how: How) -> _Filed:
    entry = Entry.of(message)
    owed = owes_result(session, message)
    if owed:
        mark = await session.host.mail.mark_of(entry)
        if mark.outcome:
            return _closed_before(session, mark, how)
    if owed and how.outcome == "done":
        try:
            sent = await send_closing_result(session, message, Draft(how.note or "closed", "response", note=how.note))
        except AlreadyEnded as ended:
            return _closed_before(session, ended.mark, how)
        return _Filed(sent.id, " ".join(sent.warnings) or None)
    await executing.hear_answer(session, entry)
    await executing.file(session, entry, how.outcome, how.note)
    if owed:
        return _Filed(remark=f"{message.answer_to} got no result and still waits; a reply sends one.")
    if message.type == "question" and how.outcome != "replied":
        return _Filed(remark=f"{message.sender} got no answer; a reply sends one.")
    return _Filed()


def _closed_before(session: Session, mark: Mark, how: How) -> _Filed:
    as_asked = (mark.finisher, mark.outcome) == (str(session.me), how.outcome)
    if session.attempt.repeats and as_asked and mark.note == cut(how.note or mark.note, executing.NOTE):
        return _Filed(mark.reply_id or None)  # An earlier attempt at this very call closed it.
    unsent = " The note was not sent; a reply would be." if how.note else ""
    return _Filed(remark=f"It was closed before, as {mark.outcome}.{unsent}")


async def _state(session: Session, wait: Wait | None) -> str | None:
    stored = await session.host.waits.current(wait) if wait else None
    return stored.wait.state if stored else None


async def _remaining(session: Session) -> int:
    if session.me.is_the_owner:
        return len(await session.host.owner_mail.entries())
    # Every close has just made a request, so the inbox is current without another.
    return len((await session.inbox.current()).open)
