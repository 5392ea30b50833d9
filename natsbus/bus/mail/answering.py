"""What an executor, or any recipient, says back: a reply, progress, or the end of a task."""

from contextlib import suppress

from natsbus.bus.mail import sending
from natsbus.bus.mail.drafts import Draft
from natsbus.bus.session import Session
from natsbus.bus.tasks import cancelling, executing, lookup
from natsbus.bus.tasks.executing import AlreadyEnded
from natsbus.core.address import SYSTEM, Address
from natsbus.core.errors import NotFound, Refused, Unreachable
from natsbus.core.inbox import Entry
from natsbus.core.message import Envelope, require_text
from natsbus.core.task import Status
from natsbus.core.terms import REPORTS, TYPES
from natsbus.core.views import Sent, Updated

_ENDINGS = (Status.DONE, Status.FAILED, Status.DECLINED)


async def reply(session: Session, message_id: str, draft: Draft, *, choose_type: bool) -> Sent:
    """Answer a message. With `choose_type`, a reply to an open delegation is a question and any other a response."""
    message_type = TYPES.parse(draft.type)
    status = REPORTS.parse(draft.status) if draft.status else None
    if message_type not in ("response", "question"):
        raise Refused(f"A reply is a response or a question, not {message_type}. Send other types as new mail.")
    parent = await _find(session, message_id)
    if status and status not in _ENDINGS:
        if draft.files:
            raise Refused("Progress is only a note, and carries no files. Attach them to the result or to a question.")
        return await _progress(session, parent, status, require_text(draft.summary))
    if draft.task_id and draft.task_id != parent.task_id:
        await lookup.own_task(session, draft.task_id)

    asks_about = None
    if choose_type and not status and not (parent.type == "question" and not parent.delegation):
        asks_about = await _open_delegation(session, parent)
    draft = draft._replace(type="question" if asks_about else message_type, status=status)
    if status in (Status.FAILED, Status.DECLINED):
        draft = _unsuccessful(draft, status, require_text(draft.summary))
    await executing.hear_answer(session, Entry.of(parent))
    sent = await send_reply(session, parent, draft)
    if not asks_about:
        return sent
    how = f"Sent as a question; the delegation stays open. Finish with: natsbus reply {asks_about} TEXT --result"
    return sent.model_copy(update={"note": how})


async def send_reply(session: Session, parent: Envelope, draft: Draft) -> Sent:
    """Write to the message's sender, or for the caller's own message to its recipient."""
    own = session.me in (parent.sender, parent.answer_to)
    recipient = parent.to if parent.to.channel or own else parent.answer_to
    if recipient.agent == SYSTEM.agent and recipient.shared:
        raise Refused("That notice is from the bus itself, which reads no replies. Close it instead.")
    if not (parent.delegation or parent.remark):
        held = await _held_delegation(session, parent.task_id, recipient)
        if held:  # Whichever of its agent's sessions answered the question, the delegator gets the reply.
            recipient = held.answer_to
    on_task = (parent.task_id and not parent.remark) or draft.task_id or draft.status
    if draft.type == "response" and parent.type == "chat" and not on_task:
        draft = draft._replace(type="chat")  # It then wakes, as the talk that it continues does.
    return await sending.deliver(session, recipient, draft, parent)


async def _held_delegation(session: Session, task_id: str | None, delegator: Address) -> Entry | None:
    """The open delegation of that task which the caller has from that agent."""
    on_task = await session.inbox.on_task(task_id) if task_id else []
    return next((entry for entry in on_task if entry.delegation and entry.answer_to.owner == delegator.owner), None)


async def _open_delegation(session: Session, parent: Envelope) -> str | None:
    """The id of the open delegation that a reply to this message would be about."""
    if session.me in (parent.sender, parent.answer_to) or parent.remark:
        return None
    if parent.delegation:
        mark = await session.host.mail.mark_of(Entry.of(parent))
        return None if mark.outcome else parent.id
    held = await _held_delegation(session, parent.task_id, parent.sender)
    return held.id if held else None


def _unsuccessful(draft: Draft, status: str, reason: str) -> Draft:
    return draft._replace(summary=f"{status}: {reason or 'no reason given'}", status=status)


async def _progress(session: Session, parent: Envelope, step: str, note: str) -> Sent:
    delegation = await _delegation_behind(session, parent)
    if not delegation.delegation:
        raise Refused(f"{parent.id} is no task, so nobody follows its progress. Reply to it without a status.")
    await executing.hear_answer(session, Entry.of(parent))
    await executing.report(session, open_to_caller(session, delegation), step, note)
    return Sent(
        id=delegation.id,
        to=str(delegation.answer_to),
        thread_id=delegation.thread_id,
        task_id=delegation.task_id,
        status=step,
        note="Shown on the delegator's wait. Nobody was woken, and the task stays open.",
    )


async def update_status(session: Session, message_id: str, status: str, note: str | None) -> Updated:
    status = REPORTS.parse(status)
    note = (note or "").strip()
    message = await _delegation_behind(session, await _find(session, message_id))
    entry = open_to_caller(session, message)
    sent = None
    try:
        if status in _ENDINGS:
            sent = await _end(session, message, status, note)
        else:
            await executing.report(session, entry, status, note)
    except AlreadyEnded as ended:
        if ended.ending.status != status:
            raise
    if sent and sent.status:  # Its work is being checked, or has not passed.
        return Updated(message_id=message.id, status=sent.status, note=sent.note)
    return Updated(message_id=message.id, status=status, result_id=sent.id if sent else None)


async def _end(session: Session, message: Envelope, status: str, note: str) -> Sent | None:
    """Close a message with a status. Gives the result, if its sender waits for one."""
    entry = Entry.of(message)
    mark = await session.host.mail.mark_of(entry)
    draft = Draft(note or "closed", "response", status=status, stops_runner=True)
    if status != Status.DONE:
        draft = _unsuccessful(draft, status, note)
    if mark.outcome and await _is_rearmed(session, message):
        return await send_reply(session, message, draft)
    if mark.outcome:
        raise AlreadyEnded.as_marked(mark)
    if owes_result(session, message):
        return await send_closing_result(session, message, draft)
    if message.delegation:  # The delegator ends its own task, which withdraws it.
        await cancelling.close_wait(session, await lookup.of_message(session, message), note)
    elif status == Status.DONE:
        await executing.close(session, entry, "done", note, Status.DONE)
    else:
        await executing.close(session, entry, "done", draft.summary, Status.FAILED)
    return None


async def _is_rearmed(session: Session, message: Envelope) -> bool:
    """Whether the delegator waits for a further result of this closed delegation."""
    task = await session.host.judge.record_of(message) if owes_result(session, message) else None
    return task is not None and task.rearmed is not None and task.message_id == message.id


def owes_result(session: Session, message: Envelope) -> bool:
    return message.delegation and (message.answer_to != session.me or message.to == session.me)


def closing_key(delegation: Envelope) -> str:
    return f"close {delegation.id}"


async def send_closing_result(session: Session, delegation: Envelope, draft: Draft) -> Sent:
    """Send the result that closing a delegation stands for. Its key makes one result of two closes at once."""
    keyed = draft._replace(key=closing_key(delegation), made_up_key=True, closes_as="done")
    try:
        return await sending.deliver(session, delegation.answer_to, keyed, delegation)
    except Unreachable as error:
        raise Unreachable("The bus stopped answering. It is safe to close again.", uncertain=error.uncertain) from None


async def fail(session: Session, delegation: Envelope, why: str) -> None:
    """End a task that its executor cannot begin, unless it has ended."""
    with suppress(AlreadyEnded):
        await send_closing_result(session, delegation, Draft(f"failed: {why}", "response", status=Status.FAILED))


def open_to_caller(session: Session, message: Envelope) -> Entry:
    """The message as an entry that the caller may close or report on."""
    entry = Entry.of(message)
    site = session.host.site
    if entry.post:
        raise Refused("A post in a channel has no status. Reply to it instead.")
    if not (site.holds(message.to) or session.sees(entry)):
        raise Refused(f"That message is in the inbox of {message.to}. Close it on {site.host_of(message.to)}.")
    if message.sender == session.me != message.answer_to:
        raise Refused(f"You have handed that task to {message.to}, so it is no longer yours. Nothing is left to close.")
    session.may_finish(entry)
    return entry


async def _find(session: Session, typed: str) -> Envelope:
    """The message with this id. A task's id stands for its delegation."""
    try:
        return await _unless_sent_back(session, await session.find(typed))
    except NotFound as no_message:
        try:
            found = await lookup.find(session, typed)
        except NotFound:
            raise no_message from None
        if found.task.held:
            raise Refused(
                "That task is held, so nobody has it yet. To change it, cancel it and send it again."
            ) from None
        if found.delegation is None:
            raise
        return found.delegation


async def _unless_sent_back(session: Session, message: Envelope) -> Envelope:
    """The word that work has not passed a step stands for the delegation of that work."""
    if (message.sender, message.type, message.status) != (SYSTEM, "chat", None) or not message.task_id:
        return message
    await session.host.mail.close_unread(Entry.of(message))
    return await session.host.mail.find(message.in_reply_to or "") or message


async def _delegation_behind(session: Session, message: Envelope) -> Envelope:
    """The caller's open delegation that the message belongs to, or else the message itself."""
    if message.delegation:
        return message
    held = await _held_delegation(session, message.task_id, message.sender)
    delegation = await session.host.mail.at(held.seq) if held else None
    return delegation or message
