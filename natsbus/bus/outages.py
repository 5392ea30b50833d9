"""Going on through an outage of the server. Every retry above the connection itself is here."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from natsbus.core.errors import Unreachable
from natsbus.store.change_signal import ChangeSignal
from natsbus.store.connection import Connection

T = TypeVar("T")

RETRY_SEC = 0.2
_LOOK_AGAIN_SEC = 10


async def persist(
    attempt: Callable[[], Awaitable[T]],
    *,
    until: float = math.inf,
    on_outage: Callable[[Unreachable], None] | None = None,
    pause_sec: float = RETRY_SEC,
) -> T:
    """Repeat `attempt` for as long as the server is unreachable, and give its result.

    `until` is a time on the monotonic clock. An outage that lasts until then is raised, because silence would
    pass for a quiet bus. `on_outage` hears of each attempt that fails.
    """
    while True:
        try:
            return await attempt()
        except Unreachable as error:
            if time.monotonic() >= until:
                raise
            if on_outage:
                on_outage(error)
        await asyncio.sleep(pause_sec)


async def look_until(
    connection: Connection, look: Callable[[], Awaitable[T]], subjects: Callable[[], Iterable[str]], wait_sec: float
) -> T:
    """Look until something is found or the time is up, and sleep between publishes on the subjects."""
    end = time.monotonic() + wait_sec
    async with ChangeSignal(connection) as change_signal:

        async def listen_and_look() -> T:
            armed = list(subjects())
            await change_signal.arm(armed)
            found = await look()
            if armed != list(subjects()):  # The look has found something new to listen to.
                change_signal.fire()
            return found

        while True:
            found = await persist(listen_and_look, until=end)
            left = end - time.monotonic()
            if found or left <= 0:
                return found
            # A cluster learns of a subscription a moment late.
            await change_signal.wait(min(left, _LOOK_AGAIN_SEC))
