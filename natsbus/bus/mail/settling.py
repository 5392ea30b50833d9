"""What an executor's result settles beside its task, so that no further call is needed to tidy up or to look."""

import asyncio
from contextlib import suppress

from natsbus.bus import leases
from natsbus.bus.mail import given
from natsbus.bus.mail.rows import what_is
from natsbus.bus.session import Session
from natsbus.core.errors import BusError
from natsbus.core.inbox import Entry
from natsbus.core.message import Envelope
from natsbus.core.text import counted, listed
from natsbus.core.turn import needs_nothing
from natsbus.core.views import Sent

_NAMED = 5


async def settle(session: Session, message: Envelope, receipt: Sent) -> Sent:
    """If a stored message is a task's result, tidy up after it and tell of that in its receipt."""
    if message.round and Entry.of(message).result:
        with suppress(BusError):  # The result stands, and must not be reported as failed.
            return await _settle(session, message, receipt)
    return receipt


async def _settle(session: Session, result: Envelope, receipt: Sent) -> Sent:
    host = session.host
    task_id = str(result.task_id)
    entries = [entry for entry in await session.glance(just_asked=True) if not entry.post]
    delegator = result.to.owner
    answers = [one for one in entries if one.answer and one.task_id == task_id and one.answer_to.owner == delegator]
    for answer in answers:
        await host.mail.close_unread(answer)
    others = [entry for entry in entries if entry not in answers and entry.id != result.round]
    open_tasks = {str(entry.task_id) for entry in others if entry.delegation}

    released, still_open, waits = await asyncio.gather(
        leases.release_for_task(host, session.me, task_id, open_tasks),
        _still_open(session, others),
        host.tasks.of(session.me),
    )
    warnings = receipt.warnings
    if any(answer.amendment and answer.id not in result.amendments for answer in answers):
        warnings = [*warnings, "This crossed an amendment. The delegator is told, and may send the work back."]
    note = _what_is_left(still_open, sum(not task.ending for task in waits))
    facts = {"released": released, "remaining": len(still_open), "warnings": warnings}
    return receipt.model_copy(update={**facts, "note": f"{receipt.note or ''} {note}".strip()})


async def _still_open(session: Session, entries: list[Entry]) -> list[Entry]:
    """Less what another session has claimed, and what the end of the turn will close."""
    if not entries:
        return []
    claims = await session.host.presences.live_claims(entries)
    closing = (await given.load(session)).ids
    own = [entry for entry in entries if entry.id not in claims or entry.holder == str(session.me)]
    return [entry for entry in own if not (entry.id in closing and needs_nothing(entry))]


def _what_is_left(entries: list[Entry], waits: int) -> str:
    pressing_first = sorted(entries, key=lambda entry: not entry.needs_action)
    names = [f"{entry.id} ({what_is(entry)} from {entry.answer_to})" for entry in pressing_first]
    mail = f"Still open: {listed(names, _NAMED)}." if names else "No mail is open."
    return f"{mail} You wait for {counted(waits, 'result')}." if waits else mail
