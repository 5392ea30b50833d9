"""Telling linked hosts what only this one knows: its roster, its pending counts, and what has arrived."""

import asyncio

from natsbus.bus.host import Host
from natsbus.bus.overview import boxes
from natsbus.core import ids
from natsbus.core.address import OWNER
from natsbus.core.links import LastArrival, Report
from natsbus.store.change_signal import ChangeSignal

_CALM_SEC = 0.1
_ROSTER_SEC = 1
"""The roster is a file, whose changes nothing announces. It is read again this often."""


async def keep_reporting(host: Host) -> None:
    """Rewrite this host's report whenever it would say something new."""
    store = host.store
    key = f"{store.site.host}.report"
    report = await store.reports.get(key) or Report()
    arrivals = dict(report.arrivals)
    cursor = report.cursor
    async with ChangeSignal(store.connection) as change_signal:
        while True:
            await change_signal.arm(["bus.*.*", store.marks.changed(f"{store.site.host}.>")])
            entries = await host.inboxes.entries()
            end = host.inboxes.cursor
            arrivals |= await _newest_arrivals(host, cursor, end)
            cursor = end

            projects = {rule.agent for rule in host.home.roster().rules}
            latest = Report(
                agents=tuple(sorted({*host.home.agents(), OWNER.agent})),
                projects=tuple(sorted(projects)),
                boxes=tuple(boxes(host, entries)),
                arrivals=tuple(LastArrival(origin, newest_id) for origin, newest_id in sorted(arrivals.items())),
                cursor=report.cursor,  # A cursor that has moved is not by itself worth a write.
                dispatching=host.home.dispatcher.held(),
            )
            if latest != report:
                report = latest._replace(cursor=cursor)
                await store.reports.put(key, report)

            await change_signal.wait(_ROSTER_SEC)
            # The pause lets the recipient's wake go first, and gathers a burst of mail into one report.
            await asyncio.sleep(_CALM_SEC)


async def _newest_arrivals(host: Host, after: int, until: int) -> dict[str, str]:
    """For each other host with mail between two sequences, the id of its newest message."""
    newest = {}
    async for stored in host.store.mail.scan("mail.>", after, until):
        *_, origin, _, message_id = stored.subject.split(".")
        if origin != host.site.host and ids.is_common(message_id):
            newest[origin] = message_id
    return newest
