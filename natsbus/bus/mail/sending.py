"""Sending: load what a new message concerns, let `replies` decide what it does, store it, and have it judged."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from natsbus.bus.attempts import Attempt
from natsbus.bus.directory import Urgency, Warnings
from natsbus.bus.host import Host
from natsbus.bus.mail import amending, settling
from natsbus.bus.mail.drafts import Draft, Outgoing, compose, former_ids
from natsbus.bus.session import Session
from natsbus.bus.tasks import delegating, executing, submitting
from natsbus.bus.tasks.executing import AlreadyEnded
from natsbus.core import replies, times
from natsbus.core.address import Address
from natsbus.core.errors import BusError, NothingSent, Refused, StoreFull, Unreachable
from natsbus.core.inbox import Entry
from natsbus.core.message import Envelope, label
from natsbus.core.replies import Context, Relation
from natsbus.core.task import Status, Task
from natsbus.core.text import quoted
from natsbus.core.views import Sent
from natsbus.core.wake import interrupts, wakes
from natsbus.home.room import require_room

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
    if draft.delegation and draft.task_id:
        await delegating.require_same_steps(session, draft.task_id.strip(), draft.code)
    earlier = await delegating.earlier_tasks(session, after)
    if len(copies) == 1:
        return [await deliver(session, copies[0].to, draft._replace(after=earlier), parent)]

    given_key = label(draft.key, "key")
    key = given_key or session.attempt.new_key()
    drafts = {to: copy._replace(key=key, made_up_key=not given_key, after=earlier) for to, copy in copies}
    trials = [await deliver(session, to, copy._replace(dry_run=True), parent) for to, copy in drafts.items()]
    gathered = tuple(str(trial.task_id) for trial in trials if gather)
    sent: list[Sent] = []
    for to, copy in drafts.items():
        try:
            sent.append(await deliver(session, to, copy._replace(gathered=gathered), parent))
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


async def deliver(session: Session, to: Address, draft: Draft, parent: Envelope | None = None) -> Sent:
    """Check one message and store it."""
    host = session.host
    key = label(draft.key, "key") or session.attempt.new_key()
    message = await compose(session, to, draft, key, parent)
    context = await _context(session, message, draft, parent)
    relation = await amending.with_amendments_read(session, replies.relate(message, context), draft.amendments)
    message = relation.message
    await _check(session, relation, message.to)
    # A sender that gave no key has asked once, however often its call was attempted.
    asked_again = bool(draft.key) and not (draft.made_up_key and session.attempt.repeats)
    if earlier := await _sent_before(session, message, draft):
        if asked_again:
            _require_same_kind(earlier, message, key)
        if earlier.seq and not draft.dry_run:
            with _outage_after_write(session.attempt, key):
                await judged(host, earlier)
        receipt = await _receipt(session, relation._replace(message=earlier), draft, duplicate=asked_again)
        return receipt if draft.dry_run else await settling.settle(session, earlier, receipt)
    if relation.too_late_for:
        raise AlreadyEnded(relation.too_late_for)
    if draft.after and await delegating.check_hold(host, message, draft.after):
        return await _receipt(session, relation, draft, duplicate=asked_again)
    data = message.encode()
    if not draft.closes_as and host.home.runs_server:  # The result that a close sends may use the reserve.
        require_room(host.home, len(data))
    gate = None
    if context.task and relation.ends_task and not draft.checked:
        gate = await submitting.gate_of(session, context.task, message)
    if draft.dry_run:
        return await _receipt(session, relation, draft)
    try:
        if gate:
            return await submitting.keep_back(session, gate, message, key)
        if draft.after:
            return await _receipt(session, relation, draft, status=await delegating.hold(host, message, draft.after))
        # In this order, a crash at any point leaves either no reply and open mail, or a reply and closed mail.
        await _mark_answered(session, relation, draft, parent)
        await amending.announce(session, message)
        seq = await host.mail.append(message, data)
    except Unreachable as error:
        raise failed(session.attempt, error, key) from None
    receipt = await _receipt(session, relation, draft, duplicate=asked_again and not seq)
    with _outage_after_write(session.attempt, key):
        await _follow_up(session, relation._replace(message=message._replace(seq=seq or 0)))
    return await settling.settle(session, message, receipt)


@contextmanager
def _outage_after_write(attempt: Attempt, key: str) -> Iterator[None]:
    """A message on a task has been sent only once it has counted. Until then its sender's inbox would be wrong."""
    try:
        yield
    except Unreachable as error:
        error.uncertain = True
        raise failed(attempt, error, key) from None


async def _context(session: Session, message: Envelope, draft: Draft, parent: Envelope | None) -> Context:
    host = session.host
    to = message.to
    task_id = message.task_id
    context = Context(host.site, parent, bool(draft.task_id), draft.status)
    if not task_id or message.type not in ("question", "response") or message.delegation or to.channel:
        return context
    context = context._replace(own_task=await amending.own_task(session, parent))
    delegation = parent if parent and parent.delegation and parent.task_id == task_id else None
    if delegation is None:
        own_mail = [entry for entry in await session.inbox.on_task(task_id) if entry.answer_to.owner == to.owner]
        context = context._replace(own_mail=own_mail)
        held = [entry for entry in own_mail if entry.delegation]
        delegation = await host.mail.at(held[-1].seq) if held else None
    if delegation and delegation.answer_to.owner == to.owner:
        task: Task | None = await host.judge.task_of(delegation)
    else:
        task = await host.tasks.find(to, task_id) or await host.tasks.find(to.shared_box, task_id)
        task = task and await host.judge.standing(task)
    if task and replies.goes_to_delegator(message, task):
        return context._replace(task=task)
    own_task = await host.tasks.awaited(session.me.shared_box, task_id)
    return context._replace(task=task, sender_waits=bool(own_task and not replies.goes_to_delegator(message, own_task)))


async def _check(session: Session, relation: Relation, to: Address) -> None:
    message = relation.message
    if to.channel and message.delegation:
        raise Refused("A delegation needs one executor. Send it to an agent, or post it as a notice.")
    if to.channel and not session.person:
        await session.memberships.require_member(to)
    # Whoever was given a task may report on it.
    answers_on_a_task = message.type in ("question", "response") and any(one.task_id for one in relation.answered)
    if not (message.round or answers_on_a_task):
        session.host.directory.check_route(message.sender, to)


async def _follow_up(session: Session, relation: Relation) -> None:
    """Have a stored message judged, and close what it answers. After a crash, the next reader does both."""
    host = session.host
    message = relation.message
    task = await judged(host, message)
    with suppress(BusError):
        for entry in relation.closed:
            await host.mail.mark(entry, lambda mark: mark.with_close("replied", host.clock.now()))
            await executing.note_closed(host, entry)
        if message.type == "question" and not (message.task_id or message.to.channel):
            await host.questions.add(message)  # Without this record, the asker is merely held at its next stop.
    if task and message.seq and relation.ends_task:
        await _require_accepted(host, task, message)


async def _mark_answered(session: Session, relation: Relation, draft: Draft, parent: Envelope | None) -> None:
    message = relation.message
    closed = relation.closed
    if parent and closed:  # A result that is answered leaves the inbox, so it must have counted by then.
        await session.host.judge.hear(parent)
    for entry in relation.answered:
        if entry in closed or (entry.delegation and relation.ends_task):
            session.may_finish(entry)
    # The delegation goes first, since another session's claim on it refuses the message.
    for entry in sorted(relation.answered, key=lambda entry: not entry.delegation):
        if entry in closed:
            await executing.take(session, entry, lambda mark: mark._replace(closing=(message.id, "replied")))
        elif entry.delegation and relation.ends_task:
            await executing.require_right_to_end(session, entry, stops_runner=draft.stops_runner)
        elif entry.delegation and Entry.of(message).returning and entry.visible_to(session.me):
            await executing.ask(session, entry)
        else:
            await executing.take(session, entry)


async def judged(host: Host, message: Envelope) -> Task | None:
    """Have a stored message count for its task at once. With no room, the task monitor sees to it later."""
    with suppress(StoreFull):
        task = await host.judge.hear(message, just_sent=True)
        if task:  # A reader may have heard it first, and still be at it.
            await host.judge.effects.follow(task)
        return task
    return None


async def _require_accepted(host: Host, task: Task, result: Envelope) -> None:
    """Take back a result that another ending has just beaten."""
    own_round = task.round(result.round or "")
    ending = task.ending_of(own_round) if own_round else task.ending
    if ending and ending.result_id != result.id:
        with suppress(BusError):  # It then stays in the inbox, as a notice.
            await host.mail.close_unread(Entry.of(result))
            await executing.note_closed(host, Entry.of(result))
        raise AlreadyEnded(ending)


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
    went_as_notice = earlier.type == "info" and earlier.remark  # Its task had ended.
    if (earlier.type, earlier.kind) != (message.type, message.kind) and not went_as_notice:
        raise Refused(f"The key {quoted(key)} was used for another message, {earlier.id}. Choose a new key.")


async def _receipt(
    session: Session, relation: Relation, draft: Draft, *, duplicate: bool = False, status: Status | None = None
) -> Sent:
    message = relation.message
    found = Warnings() if status in _NOTES else await warnings_for(session, message, draft)
    note = _NOTES.get(status) if status else None
    if message.amendment:
        note = f"This amends the task. {found.note}".strip()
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
        attached=[file["name"] for file in message.files],
        note=_DUPLICATE if duplicate else note or found.note or None,
    )


async def warnings_for(session: Session, message: Envelope, draft: Draft) -> Warnings:
    """What the sender should know about the recipient. The message is on disk, so no fault here fails the send."""
    host = session.host
    entry = Entry.of(message)
    written = times.unstamp(message.ts) + 0.001  # A stamp is cut to the millisecond.
    urgency = Urgency(wakes=draft.expects_listener and wakes(entry), interrupts=interrupts(entry), since=written)
    with suppress(BusError):
        attended = draft.runs_as_job
        if attended is None:
            attended = await _goes_to_a_dispatcher(host, message)
        return await host.directory.warnings_for(message.sender, message.to, urgency, attended=attended)
    return Warnings()


async def _goes_to_a_dispatcher(host: Host, message: Envelope) -> bool:
    if not Entry.of(message).could_be_job:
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
