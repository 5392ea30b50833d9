"""Sending: a notice, a delegation with its wait, or a reply with what it files."""

import time
from collections.abc import Sequence
from contextlib import suppress

from natsbus.bus.attempts import Attempt
from natsbus.bus.directory import Outlook, Urgency
from natsbus.bus.host import Host
from natsbus.bus.mail import filing, replies
from natsbus.bus.mail.drafts import Draft, Outgoing, compose, former_ids
from natsbus.bus.mail.replies import Relation
from natsbus.bus.session import Session
from natsbus.bus.tasks import delegating
from natsbus.bus.tasks.executing import AlreadyEnded
from natsbus.errors import BusError, NothingSent, Refused, Unreachable
from natsbus.home.room import require_room
from natsbus.model import times
from natsbus.model.address import SYSTEM, Address
from natsbus.model.inbox import Entry
from natsbus.model.message import Envelope, label
from natsbus.model.task import FILED, MOVED, Status, Task
from natsbus.model.text import quoted
from natsbus.model.views import Sent
from natsbus.model.wake import interrupts, wakes

_DUPLICATE = "Sent before with this key; nothing new was stored."
_HIGH_NOTICE = "A high notice wakes nobody. To wake an idle session, send it as urgent, or as a question."
_NOTES = {
    Status.HELD: "It is held until the earlier tasks are done.",
    Status.CANCELLED: "It is cancelled, because an earlier task has ended and is not done.",
}


async def send(
    session: Session, copies: Sequence[Outgoing], *, after: Sequence[str] = (), gather: bool = False
) -> list[Sent]:
    """Send each copy. Nothing is stored unless all of them pass the checks."""
    draft = copies[0].draft
    if (after or gather) and not draft.delegation:
        raise Refused("Only a task can be gathered or come after others. Send it with kind=delegation.")
    if len(copies) > 1 and draft.task_id and draft.delegation:
        raise Refused("Each recipient gets a task of its own, so they cannot share a task id. Leave it out.")
    parent = await session.find(draft.in_reply_to) if draft.in_reply_to else None
    if after and draft.task_id:
        await delegating.refuse_cycle(session, draft.task_id.strip(), after)
    plan = delegating.Plan(after=await delegating.earlier_tasks(session, after))
    if len(copies) == 1:
        return [await deliver(session, copies[0].to, draft._replace(plan=plan), parent)]

    given_key = label(draft.key, "key")
    key = given_key or session.attempt.new_key()
    drafts = {to: copy._replace(key=key, made_up_key=not given_key, plan=plan) for to, copy in copies}
    trials = [await deliver(session, to, copy._replace(dry_run=True), parent) for to, copy in drafts.items()]
    if gather:
        plan = plan._replace(gathered=tuple(str(trial.task_id) for trial in trials))
    sent: list[Sent] = []
    for to, copy in drafts.items():
        try:
            sent.append(await deliver(session, to, copy._replace(plan=plan), parent))
        except BusError as error:
            if not sent:
                raise
            raise _partly_sent(error, sent, key) from None
    return sent


def _partly_sent(error: BusError, sent: list[Sent], key: str) -> BusError:
    reached = ", ".join(one.to for one in sent)
    advice = f"It has gone to {reached}. To reach the rest, repeat the whole send with key {key} (--key)."
    if isinstance(error, Unreachable):
        return Unreachable(f"The bus stopped answering. {advice}", uncertain=True, key=key)
    return BusError(f"The next recipient was refused: {error} {advice}")


async def reply(session: Session, parent: Envelope, draft: Draft, outcome: str = "replied") -> Sent:
    """Write to the message's sender, or for the caller's own message to its recipient."""
    own = session.me in (parent.sender, parent.answer_to)
    recipient = parent.to if parent.to.channel or own else parent.answer_to
    if recipient.agent == SYSTEM.agent and recipient.shared:
        raise Refused("That notice is from the bus itself, which reads no replies. Close it instead.")
    if not parent.delegation:
        held = await replies.held_delegation(session, parent.task_id, recipient)
        if held:  # Whichever of its agent's sessions answered the question, the delegator gets the reply.
            recipient = held.answer_to
    on_task = parent.delegation or parent.task_id or draft.task_id
    if draft.type == "response" and parent.type == "chat" and not on_task:
        draft = draft._replace(type="chat")  # It then wakes, as the talk that it continues does.
    return await deliver(session, recipient, draft, parent, outcome)


async def deliver(
    session: Session, to: Address, draft: Draft, parent: Envelope | None = None, outcome: str = "replied"
) -> Sent:
    """Check one message and store it. `outcome` is how it closes the mail that it answers."""
    began = time.time()
    key = label(draft.key, "key") or session.attempt.new_key()
    message = await compose(session, to, draft, key, parent)
    relation = await replies.relate(session, message, parent, ends_task=bool(draft.status))
    relation = relation._replace(message=_with_status(relation.message, draft))
    await _check(session, relation, to)
    try:
        return await _store(session, relation, draft, key, outcome)
    except AlreadyEnded as ended:
        if outcome != "replied":
            raise
        late = _after_the_end(session, relation, draft, ended, began)
        return await _store(session, late, draft, key, outcome)


def _with_status(message: Envelope, draft: Draft) -> Envelope:
    if Entry.of(message).result:
        return message._replace(status=draft.status or Status.DONE.value)
    if draft.status not in (None, Status.DONE):
        raise Refused(f"Only the result of a task can be {draft.status}. Reply to a task that you were given.")
    return message


async def _check(session: Session, relation: Relation, to: Address) -> None:
    message = relation.message
    if to.channel and message.delegation:
        raise Refused("A delegation needs one executor. Send it to an agent, or post it as a notice.")
    if to.channel and not session.person:
        await session.seats.require_seat(to)
    # Whoever was given a task may report on it.
    reports = message.type in ("question", "response") and any(entry.task_id for entry in relation.answered)
    if not reports:
        session.host.directory.check_route(message.sender, to)


def _after_the_end(session: Session, relation: Relation, draft: Draft, ended: AlreadyEnded, began: float) -> Relation:
    """What becomes of a result for a delegation that is closed. A task has one result, so most are refused."""
    mark = ended.mark
    message = relation.message
    rest = relation._replace(answered=[entry for entry in relation.answered if not entry.delegation])
    if mark.verdict == FILED or not mark.verdict:  # Nobody has sent a result, or the first release has.
        return rest
    if mark.verdict in (Status.CANCELLED, MOVED):
        if draft.status:
            raise ended
        what = "handed over" if mark.moved else "cancelled"
        remark = message._replace(type="info", status=None)
        return Relation(remark, [], (f"That task was {what}, so this went as a notice, and is no result.",))
    more_from_its_executor = mark.finisher == str(session.me) and mark.closed_at < began
    if more_from_its_executor and draft.status in (None, mark.verdict):
        return rest._replace(message=message._replace(status=Task(mark).status.value))
    raise ended


async def _store(session: Session, relation: Relation, draft: Draft, key: str, outcome: str) -> Sent:
    host = session.host
    message = relation.message
    earlier = await _sent_before(session, message, draft)
    # A sender that gave no key has asked once, however often its call was attempted.
    asked_again = bool(draft.key) and not (draft.made_up_key and session.attempt.repeats)
    if earlier:
        if asked_again:
            _require_same_kind(earlier, message, key)
        return await _receipt(session, relation._replace(message=earlier), draft, duplicate=asked_again)
    if draft.plan.after and await delegating.check_hold(host, message, draft.plan):
        return await _receipt(session, relation, draft, duplicate=asked_again)
    data = message.encode()
    if outcome == "replied" and host.home.runs_server:  # The result that a close sends may use the reserve.
        require_room(host.home, len(data))
    if draft.dry_run:
        return await _receipt(session, relation, draft)
    try:
        if draft.plan.after:
            return await _receipt(session, relation, draft, status=await delegating.hold(session, message, draft.plan))
        stored = await filing.store(session, relation, draft, data, outcome)
    except Unreachable as error:
        raise failed(session.attempt, error, key) from None
    return await _receipt(session, relation, draft, duplicate=asked_again and not stored)


async def _sent_before(session: Session, message: Envelope, draft: Draft) -> Envelope | None:
    """The message that was stored with this key, even if retention has removed it since."""
    if not draft.key and not session.attempt.repeats:
        return None
    mail = session.host.mail
    stored = await mail.find(message.id)
    if stored or not message.keyed:
        return stored
    # Retention leaves its record before it deletes, so a message that was stored is found in one of the two places.
    for message_id in former_ids(message, draft):
        removed = await mail.removed(message_id)
        if removed:
            return message._replace(id=message_id, **removed._asdict())
    return None


def _require_same_kind(earlier: Envelope, message: Envelope, key: str) -> None:
    went_as_notice = earlier.type == "info" and Entry.of(message).result  # Its task had been cancelled.
    if (earlier.type, earlier.kind) != (message.type, message.kind) and not went_as_notice:
        raise Refused(f"The key {quoted(key)} was used for another message, {earlier.id}. Choose a new key.")


async def _receipt(
    session: Session, relation: Relation, draft: Draft, *, duplicate: bool = False, status: Status | None = None
) -> Sent:
    message = relation.message
    found = Outlook() if status in _NOTES else await outlook(session, message, draft)
    note = _NOTES.get(status) if status else None
    entry = Entry.of(message)
    warnings = [*relation.warnings, *found.warnings, *draft.warnings]
    if entry.priority == "high" and not wakes(entry):
        warnings.append(_HIGH_NOTICE)
    return Sent(
        id=message.id,
        to=str(message.to),
        thread_id=message.thread_id,
        task_id=message.task_id,
        status=status,
        queued=found.queued,
        duplicate=duplicate,
        dry_run=draft.dry_run,
        warnings=warnings,
        note=_DUPLICATE if duplicate else note or found.note or None,
    )


async def outlook(session: Session, message: Envelope, draft: Draft) -> Outlook:
    """What the sender should know about the recipient. The message is on disk, so no fault here fails the send."""
    host = session.host
    entry = Entry.of(message)
    written = times.unstamp(message.ts) + 0.001  # A stamp is cut to the millisecond.
    urgency = Urgency(wakes=draft.expects_listener and wakes(entry), interrupts=interrupts(entry), since=written)
    with suppress(BusError):
        attended = draft.runs_as_job
        if attended is None:
            attended = await _goes_to_a_dispatcher(host, message)
        return await host.directory.outlook(message.sender, message.to, urgency, attended=attended)
    return Outlook()


async def _goes_to_a_dispatcher(host: Host, message: Envelope) -> bool:
    left_to_sessions = (message.job or {}).get("dispatch") is False
    if left_to_sessions or not Entry.of(message).could_be_job:
        return False
    return message.to.agent in await host.peers.job_projects(host.site.host_of(message.to))


def failed_early(attempt: Attempt, error: Unreachable, given_key: str | None = None) -> Unreachable:
    """An outage outside the write itself. Nothing was sent, unless an earlier attempt at this call did."""
    if error.key or not attempt.repeats:
        return NothingSent.unless_known(error)
    return failed(attempt, error, given_key or attempt.key)


def failed(attempt: Attempt, error: Unreachable, key: str) -> Unreachable:
    """An outage during a send, with a word on whether it is safe to repeat."""
    if not error.uncertain and not attempt.repeats:
        return NothingSent.unless_known(error)
    advice = f"The message may have been stored. It is safe to repeat the send only with key {key} (--key)."
    return Unreachable(f"{error} {advice}", uncertain=True, key=key)
