"""Sending: a notice, a delegation with its wait, or a reply with what it files."""

import asyncio
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from natsbus.bus.claims import take
from natsbus.bus.session import Session
from natsbus.errors import BusError, Refused, Unreachable
from natsbus.home.room import require_room
from natsbus.model import ids, times
from natsbus.model.address import SYSTEM, Address
from natsbus.model.inbox import Entry, Mark
from natsbus.model.message import Envelope, choose_kind, label, new_id, require_text
from natsbus.model.terms import PRIORITIES, TYPES
from natsbus.model.text import cut
from natsbus.model.views import Sent
from natsbus.model.wait import DESCRIPTION, ORPHAN_SEC, Wait
from natsbus.model.wake import wakes


class Draft(NamedTuple):
    """A message as its sender typed it."""

    summary: str
    type: str = "info"
    kind: str | None = None
    expect_result: bool | None = None
    priority: str = "normal"
    intent: str | None = None
    details: Mapping[str, Any] | None = None
    context_refs: Sequence[Any] = ()
    files: Sequence[Mapping[str, str]] = ()
    thread_id: str | None = None
    in_reply_to: str | None = None
    task_id: str | None = None
    requires_response: bool = False
    response_by: str | datetime | None = None
    job: Mapping[str, Any] | None = None
    key: str | None = None
    allow_unknown: bool = False
    dry_run: bool = False


async def send(session: Session, to: str, draft: Draft) -> Sent:
    parent = await session.find(draft.in_reply_to) if draft.in_reply_to else None
    recipient = await session.host.directory.resolve(to, allow_unknown=draft.allow_unknown)
    return await deliver(session, recipient, draft, parent)


async def reply(session: Session, parent: Envelope, draft: Draft, outcome: str = "replied") -> Sent:
    """Write to the message's sender, or for the caller's own message to its recipient."""
    recipient = parent.to if parent.to.channel or parent.sender == session.me else parent.sender
    if recipient.agent == SYSTEM.agent and recipient.shared:
        raise Refused("That notice is from the bus itself, which reads no replies. Close it instead.")
    return await deliver(session, recipient, draft, parent, outcome)


async def deliver(
    session: Session, to: Address, draft: Draft, parent: Envelope | None = None, outcome: str = "replied"
) -> Sent:
    host, key = session.host, label(draft.key, "key") or os.urandom(8).hex()
    message = await _compose(session, to, draft, key, parent)
    if to.channel:
        if message.delegation:
            raise Refused("A delegation needs one executor. Send it to an agent, or post it as a notice.")
        if not session.person:
            await session.talk.require_seat(to)
    answered = None if to.channel else await _answered(session, message, parent)
    if answered and message.type == "response":
        session.may_finish(answered)
    if answered and answered.type == "question" and message.task_id and not message.delegation:
        message = message._replace(answer=await host.waits.find(session.me, message.task_id) is not None)
    if not (answered and answered.task_id and message.type in ("question", "response")):
        host.directory.check_route(message.sender, to)  # whoever was given a task may report on it
    data = message.encode()
    if outcome == "replied" and host.home.runs_server:  # the result that a close sends may use the reserve
        require_room(host.home, len(data))

    # Asked while the disk syncs, so the warnings add no round trip.
    outlook = asyncio.create_task(host.directory.outlook(message.sender, to, wakes=wakes(Entry.of(message))))
    try:
        stored = draft.dry_run or await _store(session, message, data, draft, answered, outcome)
    except BaseException as error:
        outlook.add_done_callback(lambda task: task.cancelled() or task.exception())
        if isinstance(error, Unreachable):
            raise _failed(error, key) from None
        raise
    queued, warnings = False, list[str]()
    with suppress(BusError):  # the message is on disk, whatever became of the server since
        queued, warnings = await outlook
    duplicate = not stored and bool(draft.key)
    return Sent(
        id=message.id,
        to=str(to),
        thread_id=message.thread_id,
        task_id=message.task_id,
        queued=queued,
        duplicate=duplicate,
        dry_run=draft.dry_run,
        warnings=warnings,
        note="Sent before with this key; nothing new was stored." if duplicate else None,
    )


async def _compose(session: Session, to: Address, draft: Draft, key: str, parent: Envelope | None) -> Envelope:
    now, me, mail = time.time(), session.me, session.host.mail
    summary, message_type = require_text(draft.summary), TYPES.parse(draft.type)
    kind = choose_kind(message_type, draft.kind, draft.expect_result)
    if draft.details is not None and not isinstance(draft.details, Mapping):
        raise Refused("details must be a JSON object. Put the value under a key.")
    task_id, thread_id = label(draft.task_id, "task id"), label(draft.thread_id, "thread id")
    if parent and kind != "delegation" and to.agent in (parent.sender.agent, parent.to.agent):
        task_id = task_id or parent.task_id
    # The thread must follow from the arguments alone, or a repeat with the same key would get another id.
    related = thread_id or (None if parent or not task_id else ids.delegation_of(task_id))
    if related and (found := await mail.find(related)):
        thread_id = found.thread_id
    elif parent and not thread_id:
        thread_id = parent.thread_id
    message_id = new_id(me, to, key, thread_id)
    return Envelope(
        id=message_id,
        sender=me,
        to=to,
        summary=summary,
        ts=times.stamp(now),
        thread_id=thread_id or message_id,
        type=message_type,
        kind=kind,
        priority=PRIORITIES.parse(draft.priority),
        intent=label(draft.intent, "intent"),
        details=dict(draft.details) if draft.details else None,
        context_refs=draft.context_refs,
        files=draft.files,
        in_reply_to=parent.id if parent else None,
        task_id=task_id or (ids.task_id(message_id) if kind == "delegation" else None),
        requires_response=draft.requires_response or kind == "delegation",
        response_by=times.stamp(times.deadline(draft.response_by, now)) if draft.response_by else None,
        job=draft.job,
        from_person=session.person,
    )


async def _answered(session: Session, message: Envelope, parent: Envelope | None) -> Entry | None:
    """The message of this host that the new one answers: the one it names, else the one with its task."""
    if parent:
        to_its_sender = message.to in (parent.sender, parent.sender.shared_box) and not parent.to.channel
        return Entry.of(parent) if to_its_sender and session.host.store.site.holds(parent.to) else None
    if not Entry.of(message).returning:
        return None
    for entry in await session.inbox.entries():
        sender = Address.exact(entry.sender)
        asks = entry.delegation or entry.type == "question"
        if asks and entry.task_id == message.task_id and message.to in (sender, sender.shared_box):
            return entry
    return None


async def _store(
    session: Session, message: Envelope, data: bytes, draft: Draft, answered: Entry | None, outcome: str
) -> bool:
    """False if the message was there already."""
    mail, me = session.host.mail, session.me
    files = answered is not None and message.type == "response"
    if answered:

        def intend(mark: Mark) -> Mark:
            # Written first: if this process dies once the reply is stored, the next reader finishes the close.
            if files:
                return mark._replace(closing=(message.id, outcome))
            asks = message.type == "question" and answered.delegation and answered.visible_to(me)
            return mark._replace(asked_by=me.slug) if asks else mark

        await take(session, answered, intend)
    if not message.delegation:
        stored = await mail.append(message, data) is not None
    elif draft.key and await mail.find(message.id):
        stored = False  # and its wait, which may have ended since, stays as it is
    else:
        stored = await _delegate(session, message, data)
    if answered and files:
        with suppress(Unreachable):
            await mail.mark(answered, lambda mark: mark.with_close(outcome, time.time()))
    return stored


async def _delegate(session: Session, message: Envelope, data: bytes) -> bool:
    """The wait, then the message. The node withdraws a wait whose message never followed."""
    host, now = session.host, time.time()
    wait = Wait(
        task_id=str(message.task_id),
        agent=message.sender.agent,
        slug=message.sender.slug,
        description=cut(message.summary, DESCRIPTION),
        delegated_to=str(message.to),
        created=now,
        touched=now,
        message_id=message.id,
        deadline=times.unstamp(message.response_by) if message.response_by else 0,
    )
    new = await host.waits.register(wait)
    try:
        seq = await host.mail.append(message, data)
    except Refused:
        if new:
            await host.waits.withdraw(wait)
        raise
    if time.time() - now > ORPHAN_SEC / 2:  # the machine slept between the two writes
        await host.waits.register(wait)
    return seq is not None


def _failed(error: Unreachable, key: str) -> Unreachable:
    if not error.uncertain:
        return nothing_sent(error)
    advice = f"The message may have been stored. It is safe to repeat the send only with key {key} (--key)."
    return Unreachable(f"{error} {advice}", uncertain=True, key=key)


def nothing_sent(error: Unreachable) -> Unreachable:
    advice = "Nothing was sent, so it is safe to repeat."
    return error if error.key or advice in str(error) else Unreachable(f"{error} {advice}")
