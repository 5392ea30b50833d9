"""Ending a wait at its deadline, or after a long silence."""

import time
from collections.abc import Iterable, Iterator

from natsbus.bus.host import Host
from natsbus.bus.tasks import ledger
from natsbus.home import sleep
from natsbus.model import ids, times
from natsbus.model.address import SYSTEM
from natsbus.model.sleep import Sleep, time_asleep
from natsbus.model.task import Change, Event, Reason, Task
from natsbus.model.wait import Wait


def due_at(task: Task, wait: Wait, quiet_sec: float, sleeps: Iterable[Sleep]) -> float | None:
    """When the wait expires unless something happens. A held task is allowed its silence."""
    if wait.deadline and not task.ending:
        return wait.deadline
    if wait.held:
        return None
    quiet_until = wait.touched + quiet_sec + time_asleep(sleeps, wait.touched, time.time())
    return max(quiet_until, wait.deadline)


async def expire(host: Host, wait: Wait, mail: ledger.Mailbox, quiet_sec: float) -> None:
    """End a wait whose time seems up, unless something has happened that its record does not show yet."""
    if not wait.overdue(time.time()) or wait.verdict:
        last = await _last_sign(host, wait, mail)
        await ledger.amend(host, wait, lambda old: old._replace(touched=max(last, old.touched)))

    def decide(task: Task) -> Iterator[Change]:
        now = time.time()
        current = task.wait or wait
        due = due_at(task, current, quiet_sec, sleep.sleeps(host.home))
        if due is not None and due <= now:
            overdue = current.overdue(now) and not task.ending
            yield Change(Event.EXPIRED, reason=Reason.OVERDUE if overdue else Reason.IDLE)

    await ledger.change(host, wait, mail, decide)


async def _last_sign(host: Host, wait: Wait, mail: ledger.Mailbox) -> float:
    news = ledger.about(wait, wait.owner(host.site), await mail())
    messages = [message for _, message in await host.mail.previews(news, 0)]
    signs = [wait.touched]
    if wait.message_id:
        messages += await host.mail.thread(ids.thread_of(wait.message_id))
        signs.append((await host.mail.peek_mark(wait.box, wait.message_id)).last_sign)
    signs += [times.unstamp(message.ts) for message in messages if message.sender != SYSTEM]
    return min(max(signs), time.time())
