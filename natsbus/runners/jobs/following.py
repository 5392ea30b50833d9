"""Following tasks as they change."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable

from natsbus.bus.host import Host
from natsbus.bus.outages import persist
from natsbus.core.views import TaskRow
from natsbus.store.change_signal import ChangeSignal

_CLOCK_SEC = 5
_SETTLE_SEC = 0.05


async def changes(host: Host, listing: Callable[[], Awaitable[list[TaskRow]]]) -> AsyncIterator[list[TaskRow]]:
    """A listing of tasks: now, after each change, and every few seconds. It outlasts outages."""
    store = host.store
    async with ChangeSignal(store.connection) as change_signal:

        async def look() -> list[TaskRow]:
            await store.ready()
            await change_signal.arm([store.waits.changed(">"), store.marks.changed("*.*._all.*")])
            return await listing()

        while True:
            yield await persist(look)
            await change_signal.wait(_CLOCK_SEC)
            await asyncio.sleep(_SETTLE_SEC)  # One step of a task makes several changes.
