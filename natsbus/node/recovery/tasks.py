"""Settling the tasks after damage, so that no delegator waits for what can no longer come."""

import time
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from natsbus.bus.concurrency import Pooled, each
from natsbus.bus.host import Host
from natsbus.bus.tasks import ledger, stopping
from natsbus.model import times, wire
from natsbus.model.address import EXTERNAL, SYSTEM
from natsbus.model.message import Envelope
from natsbus.model.task import Change, Event, Status, Task
from natsbus.model.wait import Wait
from natsbus.node.recovery import report
from natsbus.node.recovery.report import Damage

_DELEGATION_LOST = "its delegation was lost when the store was damaged. Send it again if it is still wanted."
_RESULT_LOST = "its executor had finished, and the result was lost when the store was damaged. Ask for it again."


class _Examined(NamedTuple):
    task: Task
    wait: Wait
    loss: str


async def settle(host: Host, damage: Damage) -> None:
    """It runs before the overseer, which removes without a word a wait whose delegation it cannot find."""
    store_path = host.home.path / "store"
    if damage.touches("waits"):
        reopened = await _reopen_lost_waits(host, damage)
        damage = damage._replace(waits_recovered=damage.waits_recovered + reopened)
    await each(partial(_recall, host), damage.recalled)
    # The sender of a newer wait may be about to store its delegation.
    older = [wait for wait in await host.waits.all_open() if wait.touched <= damage.found]
    examined = await each(partial(_examine, host, Pooled(host.inboxes.entries)), older)
    found = [one for one in examined if one]
    lost = [one for one in found if one.loss]
    # The record comes first. A crash in between then repeats the cancellations, and does not forget them.
    damage = damage._replace(
        cancelled=tuple(dict.fromkeys([*damage.cancelled, *(one.wait.task_id for one in lost)])),
        recalled=tuple(dict.fromkeys([*damage.recalled, *(one.wait.message_id for one in lost)])),
    )
    report.save(store_path, damage)
    for one in found:
        if one.loss:
            await _cancel(host, one)
        elif damage.touches("waits"):
            await _end_again(host, one)
    report.save(store_path, damage._replace(waits_settled=True))


async def _examine(host: Host, mail: ledger.Mailbox, listed: Wait) -> _Examined | None:
    """None if the wait is gone."""
    task = await ledger.change(host, listed, mail)
    if task is None or task.wait is None:
        return None
    return _Examined(task, task.wait, await _what_is_lost(host, task, task.wait))


async def _apply(host: Host, examined: _Examined, *changes: Change) -> None:
    """Change a task, unless it has ended or been rearmed since it was examined."""

    def decide(task: Task) -> Iterator[Change]:
        if task.ending == examined.task.ending:
            yield from changes

    await ledger.change(host, examined.wait, host.inboxes.entries, decide)


async def _cancel(host: Host, examined: _Examined) -> None:
    changes = [Change(Event.CANCELLED, by=str(SYSTEM), note=examined.loss)]
    if examined.task.ending:  # The result that ended it is lost.
        changes.insert(0, Change(Event.REARMED))
    await _apply(host, examined, *changes)


async def _what_is_lost(host: Host, task: Task, wait: Wait) -> str:
    """Why the task cannot go on. It is empty if it can."""
    if not wait.message_id:
        return ""
    if task.ending:
        sent_here = wait.first_result and host.site.holds(wait.box)
        return _RESULT_LOST if sent_here and not await host.mail.find(wait.first_result) else ""
    if wait.held:
        return "" if await host.mail.held(wait.message_id, wait.box) else _DELEGATION_LOST
    if not await host.mail.find(wait.message_id):
        return _DELEGATION_LOST
    mark = task.mark
    # A reply from another host is fetched again, or has yet to cross.
    if host.site.holds(wait.box) and mark.outcome and mark.reply_id and not await host.mail.find(mark.reply_id):
        return _DELEGATION_LOST if mark.moved else _RESULT_LOST
    return ""


async def _recall(host: Host, delegation_id: str) -> None:
    """Withdraw a delegation that another host gave back after its task was cancelled."""
    delegation = await host.mail.find(delegation_id)
    if delegation:
        why = "it was cancelled when its sender's store was damaged."
        await stopping.withdraw(host, delegation, stopping.Stop(Status.CANCELLED, why, str(SYSTEM)))


async def _end_again(host: Host, examined: _Examined) -> None:
    """End a wait that is open only because the writes that ended it are lost."""
    task, wait, _ = examined
    mark = task.mark
    if task.ending:
        if await _closed_result(host, wait.first_result):
            await _apply(host, examined, Change(Event.CLOSED))
    elif mark.verdict == Status.CANCELLED and not mark.reply_id:
        await _apply(host, examined, Change(Event.CANCELLED, by=mark.finisher or str(SYSTEM), note=mark.note))
    elif not mark.moved and mark.reply_id != wait.spent:
        if result := await _closed_result(host, mark.reply_id):
            ending = Change(Event(result.status or "done"), by=str(result.sender), message_id=result.id)
            await _apply(host, examined, ending, Change(Event.CLOSED))


async def _closed_result(host: Host, result_id: str) -> Envelope | None:
    """The result, if its delegator has closed it."""
    result = await host.mail.find(result_id)
    if result and (await host.mail.peek_mark(result.to, result.id)).outcome:
        return result
    return None


async def _reopen_lost_waits(host: Host, damage: Damage) -> int:
    """Give a wait to each open delegation from here that has none, and give their number."""
    # An older delegation may have had a wait that expired, and that retention has removed.
    oldest = time.time() - host.home.settings.retention_sec
    count = 0
    async for stored in host.store.mail.scan(wire.origin_filter(host.site.host)):
        message = wire.decode(stored, host.site)
        if oldest < times.unstamp(stored.time) < damage.found and await _lacks_its_wait(host, message):
            count += await ledger.register(host, ledger.wait_for(message))
    return count


async def _lacks_its_wait(host: Host, message: Envelope) -> bool:
    if not message.delegation or message.delegator or message.imported or message.sender == EXTERNAL:
        return False
    if await host.waits.find(message.sender, str(message.task_id), ended=True):
        return False
    mark = await host.mail.peek_mark(message.to, message.id)
    return not mark.outcome or mark.moved
