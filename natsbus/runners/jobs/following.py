"""Following tasks as they change."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from natsbus.bus.host import Host
from natsbus.bus.outages import persist
from natsbus.store.change_signal import ChangeSignal

T = TypeVar("T")

_CLOCK_SEC = 5
_SETTLE_SEC = 0.05


async def changes(host: Host, listing: Callable[[], Awaitable[T]]) -> AsyncIterator[T]:
    """A listing of tasks: now, after each change, and every few seconds. It outlasts outages."""
    store = host.store
    async with ChangeSignal(store.connection) as change_signal:

        async def look() -> T:
            await store.ready()
            await change_signal.arm([store.waits.changed(">"), store.marks.changed("*.*._all.*")])
            return await listing()

        while True:
            yield await persist(look)
            await change_signal.wait(_CLOCK_SEC)
            await asyncio.sleep(_SETTLE_SEC)  # One step of a task makes several changes.
