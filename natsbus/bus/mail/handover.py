"""Handing a task to another executor. It keeps its id and its thread, and its result still goes to the delegator."""

import time
from collections.abc import Iterator
from contextlib import suppress

from natsbus.bus.mail import sending
from natsbus.bus.mail.answering import open_to_caller
from natsbus.bus.mail.drafts import Draft
from natsbus.bus.session import Session
from natsbus.bus.tasks import cancelling, executing, ledger, lookup
from natsbus.errors import BusError, Refused, Unreachable
from natsbus.home.room import require_room
from natsbus.model import times
from natsbus.model.address import Address
from natsbus.model.inbox import Entry
from natsbus.model.message import Envelope, label, new_id, require_text
from natsbus.model.task import Change, Event, NotNow, Task, refusal
from natsbus.model.text import cut
from natsbus.model.views import Sent
from natsbus.model.wait import Wait


async def hand_over(session: Session, typed: str, to: str, note: str, key: str | None) -> Sent:
    """The executor passes its task on, or the delegator moves it. It is safe to repeat."""
    host = session.host
    found = await lookup.find(session, typed)
    target = await host.directory.resolve(to, remedy=" `natsbus status` shows the sessions.")
    note = require_text(note)
    doubts = [] if target.channel else await host.directory.ambiguity(Address.parse(to), target)
    own = await _own_delegation(session, found)
    if own is None and found.wait and lookup.speaks_for_delegator(session, found):
        attempt = session.attempt
        key = label(key, "key") or (attempt.key if attempt.repeats else None)
        message, warnings = await _move(session, found.wait, target, note, key)
    elif own:
        message, warnings = await _pass_on(session, own, found.wait, target, note)
    else:
        raise Refused("Only its executor or its delegator can hand a task over. Write to one of them.")
    if target == message.answer_to.shared_box:
        warnings.append(f"{message.answer_to} delegated it, so only the other sessions of {target} can take it.")
    outlook = await sending.outlook(session, message, Draft(note))
    return Sent(
        id=message.id,
        to=str(message.to),
        thread_id=message.thread_id,
        task_id=message.task_id,
        queued=outlook.queued,
        warnings=list(dict.fromkeys([*warnings, *doubts, *outlook.warnings])),
        note=f"Handed over. The result goes to {message.answer_to}. {outlook.note}".strip(),
    )


async def _own_delegation(session: Session, found: lookup.Found) -> Envelope | None:
    """The delegation of this task that was sent to the caller, if the caller is not its delegator too."""
    delegation = found.delegation
    if delegation is None or delegation.answer_to == session.me:
        return None
    for entry in await session.inbox.entries():
        if entry.delegation and entry.task_id == found.task_id and entry.answer_to == delegation.answer_to:
            return await session.host.mail.at(entry.seq)
    return delegation if session.sees(Entry.of(delegation)) else None


def _successor(session: Session, delegation: Envelope, target: Address, note: str) -> Envelope:
    """The delegation for the new executor. It is from whoever hands over, so that nobody borrows others' rights."""
    me = session.me
    if target.channel:
        raise Refused("A task needs one executor. Hand it to an agent or a session, not to a channel.")
    if target == me:
        raise Refused("You cannot hand a task to yourself. Name another session.")
    if target == delegation.answer_to:
        raise Refused(f"{target} is the task's delegator. To give it back, decline it.")
    if target == delegation.to and not target.shared:
        raise Refused(f"{target} has that task already. Name another session.")
    session.host.directory.check_route(me, target)
    now = time.time()
    deadline_stands = bool(delegation.response_by) and times.unstamp(str(delegation.response_by)) > now
    message = delegation._replace(
        id=new_id(me, target, f"hand over {delegation.id}", delegation.thread_id),
        sender=me,
        to=target,
        summary=f"{delegation.summary}\n\nHanded over by {me}: {note}",
        ts=times.stamp(now),
        in_reply_to=delegation.id,
        response_by=delegation.response_by if deadline_stands else None,
        from_person=session.person,
        imported=False,
        keyed=False,
        delegator=str(delegation.answer_to),
        seq=0,
    )
    size = len(message.encode())
    if session.host.home.runs_server:
        require_room(session.host.home, size)
    return message


async def _pass_on(
    session: Session, delegation: Envelope, wait: Wait | None, target: Address, note: str
) -> tuple[Envelope, list[str]]:
    """The executor hands over. The closed mark names the new delegation, and the wait follows it from there."""
    host = session.host
    entry = open_to_caller(session, delegation)
    message = _successor(session, delegation, target, note)
    remark = cut(f"handed over to {target}: {note}", executing.NOTE)
    change = Change(Event.HANDED_OVER, str(session.me), note=remark, message_id=message.id, outcome="replied")
    try:
        await executing.announce(session, entry, change, message)
        await host.mail.append(message)
    except Unreachable as error:
        advice = "It is safe to hand over again, to the same address."
        key = message.id if error.uncertain else None  # An error without a key would say that nothing was sent.
        raise Unreachable(f"{error} {advice}", uncertain=error.uncertain, key=key) from None
    with suppress(BusError):  # The next reader finishes the close, and the node moves the wait.
        await executing.finish(host, entry, change)
        if wait:
            await ledger.change(host, wait, ledger.mailbox(session, wait))
    return message, []


async def _move(
    session: Session, wait: Wait, target: Address, note: str, key: str | None
) -> tuple[Envelope, list[str]]:
    """The delegator moves its task. The wait changes first, and owes the stop and the new delegation."""
    host = session.host
    mail = ledger.mailbox(session, wait)
    task = await ledger.observe(host, wait, await mail())
    wait = task.wait or wait
    if not task.allows(Event.HANDED_OVER):
        raise NotNow(refusal(task))
    delegation = await host.mail.find(wait.message_id)
    if delegation is None:
        raise Refused("That work was handed over outside the bus. Cancel its wait, and send it as a new task.")
    if key and delegation.delegator and (delegation.sender, delegation.to) == (session.me, target):
        return delegation, []  # It is a repeat.
    message = _successor(session, delegation, target, note)

    def decide(task: Task) -> Iterator[Change]:
        if task.wait and task.wait.message_id == message.id:
            return
        yield Change(Event.HANDED_OVER, str(session.me), session.person, message_id=message.id, to=str(target))

    await host.mail.hold(message)
    try:
        await ledger.change(host, wait, mail, decide)
    except NotNow:
        await host.mail.discard_held(message.id)
        raise
    except Unreachable as error:
        raise sending.failed(session.attempt, Unreachable(str(error), uncertain=True), key or message.id) from None
    with suppress(Unreachable):  # The task has moved, which must not be reported as a failure.
        await cancelling.clear_up(session, wait)
        return message, await cancelling.reach_warnings(session, delegation)
    return message, []
