"""Settling the tasks after damage, so that no delegator waits for what can no longer come."""

from functools import partial

from natsbus.bus.concurrency import each
from natsbus.bus.host import Host
from natsbus.core import times
from natsbus.core.lifecycle import Cancelled, Closed, Event, Expired, Lost, Stalled
from natsbus.core.mark import Mark
from natsbus.core.task import MOVED, Ending, Reason, Status, Task
from natsbus.node.recovery import report
from natsbus.node.recovery.report import Damage

_DELEGATION_LOST = "its delegation was lost when the store was damaged. Send it again if it is still wanted."
_RESULT_LOST = "its executor had finished, and the result was lost when the store was damaged. Ask for it again."


async def settle(host: Host, damage: Damage) -> None:
    store_path = host.home.path / "store"
    if damage.touches("waits"):
        damage = damage._replace(waits_recovered=damage.waits_recovered + await _judge_again(host, damage))
    await host.inboxes.catch_up()  # That has the mail judged which linked hosts gave back.
    await each(partial(_recall, host), damage.recalled)
    tasks = [task for task in await host.tasks.unfinished() if task.rounds and task.touched <= damage.found]
    losses = await each(partial(_what_is_lost, host), tasks)
    lost = [(task, why) for task, why in zip(tasks, losses, strict=True) if why]
    cancelled = [task for task, _ in lost if not task.last_ending]
    # The record comes first. A crash in between then repeats the cancellations, and does not forget them.
    damage = damage._replace(
        cancelled=tuple(dict.fromkeys([*damage.cancelled, *(task.task_id for task in cancelled)])),
        recalled=tuple(dict.fromkeys([*damage.recalled, *(task.message_id for task in cancelled)])),
    )
    report.save(store_path, damage)
    for task, why in lost:
        await host.judge.apply(task.answer_to, task.task_id, Lost(why))
    await each(partial(_tell_again, host), await host.tasks.unfinished())
    report.save(store_path, damage._replace(waits_settled=True))


async def _tell_again(host: Host, task: Task) -> None:
    """Replace the notice of a stall or an expiry, if that is lost."""
    if not task.alert or task.owed or await host.mail.find(task.alert):
        return
    event: Event = Stalled(Reason(task.reason or Reason.OVERDUE), cause=task.cause)
    if task.told_of_expiry:
        event = Expired(host.home.settings.wait_quiet_hours)
    await host.judge.apply(task.answer_to, task.task_id, event)


async def _judge_again(host: Host, damage: Damage) -> int:
    """Rebuild the tasks from their mail and its marks. Gives the number of open waits that were missing."""
    known = {(task.delegator, task.task_id) for task in await host.tasks.everywhere()}
    async for stored in host.store.mail.scan("mail.>"):
        message = host.mail.decode(stored)
        if times.unstamp(stored.time) < damage.found and not message.imported:
            await host.judge.hear(message)
    await each(partial(_end_again, host), await host.tasks.unfinished())
    return sum((task.delegator, task.task_id) not in known for task in await host.tasks.unfinished())


async def _end_again(host: Host, task: Task) -> None:
    """End a wait that is open only because the writes that ended it are lost."""
    if task.ending:
        result = await host.mail.peek_mark(task.answer_to, task.result_id) if task.result_id else Mark()
        if result.outcome == "done":
            await host.judge.apply(task.answer_to, task.task_id, Closed(task.ending))
    elif task.rounds and (mark := await host.mail.peek_mark(task.box, task.message_id)).verdict == Status.CANCELLED:
        cancelled = Ending(Status.CANCELLED, task.delegator, outcome=mark.outcome, note=mark.note)
        await host.judge.apply(task.answer_to, task.task_id, Cancelled(cancelled))


async def _what_is_lost(host: Host, task: Task) -> str:
    """Why the task cannot go on. It is empty if it can. Mail from another host is fetched again, or is on its way."""
    runs_here = host.site.holds(task.box)
    if task.ending:
        return _RESULT_LOST if runs_here and task.result_id and not await host.mail.find(task.result_id) else ""
    if task.held:
        return "" if await host.mail.held(task.message_id, task.box) else _DELEGATION_LOST
    if task.owed:  # Its delegation may be about to be delivered.
        return ""
    if not await host.mail.find(task.message_id):
        return _DELEGATION_LOST
    mark = await host.mail.peek_mark(task.box, task.message_id)
    if runs_here and mark.has_ended and not task.rearmed:
        return _DELEGATION_LOST if mark.verdict == MOVED else _RESULT_LOST
    return ""


async def _recall(host: Host, delegation_id: str) -> None:
    """Withdraw a delegation that another host gave back after its task was cancelled."""
    delegation = await host.mail.find(delegation_id)
    task = await host.judge.record_of(delegation) if delegation else None
    if task:
        await host.judge.effects.follow(task)
