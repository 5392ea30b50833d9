"""Going on through an outage of the server. Every retry above the connection itself is here."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from typing import TypeVar

from natsbus.core.errors import BusError, Unreachable
from natsbus.store.change_signal import ChangeSignal
from natsbus.store.connection import Connection

T = TypeVar("T")

RETRY_SEC = 0.2
_FAULT_SEC = 2
_LOOK_AGAIN_SEC = 10


async def persist(
    attempt: Callable[[], Awaitable[T]],
    *,
    until: float = math.inf,
    on_outage: Callable[[Unreachable], None] | None = None,
    pause_sec: float = RETRY_SEC,
    longest_pause_sec: float = 0,
) -> T:
    """Repeat `attempt` for as long as the server is unreachable, and give its result.

    `until` is a time on the monotonic clock. An outage that lasts until then is raised, because silence would
    pass for a quiet bus. `on_outage` hears of each attempt that fails. Each pause is twice the one before, up to
    `longest_pause_sec`.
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
        if longest_pause_sec:
            pause_sec = min(2 * pause_sec, longest_pause_sec)


@asynccontextmanager
async def pausing_at_faults(log: logging.Logger, consequence: str) -> AsyncIterator[None]:
    """For work that a loop of the node takes up again. Any fault is logged, and ends only the block."""
    try:
        yield
    except Exception as error:
        log.warning("%s: %s", consequence, error, exc_info=not isinstance(error, BusError))
        await asyncio.sleep(_FAULT_SEC)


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
