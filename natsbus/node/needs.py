"""What needs the owner, with what only the node's files tell: a store that is damaged or nearly full."""

import asyncio
import time
from collections.abc import AsyncIterator

from natsbus.bus import attention
from natsbus.bus.host import Host
from natsbus.bus.mail import closing
from natsbus.bus.records.peers import CONTACTS_KEY
from natsbus.bus.session import Session
from natsbus.core import times
from natsbus.core.address import OWNER
from natsbus.core.views import Attention, Need
from natsbus.home.room import nearly_full
from natsbus.node.files import NodeFiles
from natsbus.node.recovery import report
from natsbus.store.change_signal import ChangeSignal

_SHOWN = 200
_CALM_SEC = 0.3
_LOOK_ANYWAY_SEC = 10
"""Nothing announces that a disk fills up, or that a session has been silent for too long."""
_REST = 20
"""After each look comes a rest this many times as long, so that a busy bus spends little on looking."""
_LONGEST_REST_SEC = 3


async def everything(host: Host) -> Attention:
    needs = await attention.everything(host, of_store(host))
    return Attention(count=len(needs), items=needs[:_SHOWN])


def of_store(host: Host) -> list[Need]:
    name = host.site.host
    needs = []
    damage = report.unread(NodeFiles(host.home))
    if damage:
        needs.append(
            Need(
                id=f"damage-{name}-{int(damage.found)}",
                kind="damage",
                host=name,
                since=times.stamp(damage.found),
                title=f"The store on {name} was found damaged",
                text=report.describe(damage),
            )
        )
    if nearly_full(host.home):
        remedy = f"Free some space on the disk of {host.home.path}, or lower retention_days in config.toml."
        title = f"The store on {name} is nearly full"
        needs.append(Need(id=f"full-{name}", kind="full", host=name, title=title, text=remedy))
    return needs


async def at_each_change(host: Host, change_signal: ChangeSignal) -> AsyncIterator[None]:
    """Yield at once, and then whenever the list may have changed, or the `change_signal` is fired."""
    store = host.store
    buckets = (store.waits, store.marks, store.presence, store.reports)
    subjects = ["bus.*.*", store.state.changed(CONTACTS_KEY), *(bucket.changed(">") for bucket in buckets)]
    while True:
        await change_signal.arm(subjects)
        began = time.process_time()
        yield
        rest_sec = min(_REST * (time.process_time() - began), _LONGEST_REST_SEC)
        await change_signal.wait(_LOOK_ANYWAY_SEC)
        await change_signal.arm(())  # Not listening during the rest makes a burst of mail cost one look.
        await asyncio.sleep(max(rest_sec, _CALM_SEC))


async def keep_hosts_agreed(host: Host) -> None:
    """On a linked host, post what needs the owner, and catch up with what the owner has done to its mail elsewhere."""
    if not host.site.linked:
        await asyncio.Future()  # The node starts its tasks anew when the links change.
    async with ChangeSignal(host.store.connection) as change_signal:
        async for _ in at_each_change(host, change_signal):
            await _follow_the_owner(host)
            await attention.post_report(host, of_store(host))


async def _follow_the_owner(host: Host) -> None:
    owner = Session(host, OWNER, person=True)
    for entry in await host.owner_mail.dealt_with_elsewhere():
        ends_a_wait = entry.mark.outcome and (entry.returning or entry.alert)
        if ends_a_wait:  # The wait is here, so the other host could not close it.
            await closing.close(owner, entry.id, None, closing.How(entry.mark.outcome, entry.mark.note))
        else:
            await host.mail.mark(entry, lambda mark: mark)  # Any write takes the furthest mark over.
