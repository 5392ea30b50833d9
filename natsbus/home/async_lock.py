"""Waiting for a lock of the home on an event loop. A thread could not be cancelled, and hangs in Codex's sandbox."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from natsbus.home.folder import Home
from natsbus.home.locks import try_lock

_POLL_SEC = 0.02


@asynccontextmanager
async def locked(home: Home, what: str, timeout_sec: float | None = None) -> AsyncIterator[None]:
    """Like `Home.locked`, while the loop's other tasks go on. Raises `TimeoutError` if the time runs out."""
    with home.open_lock(what) as lock:
        async with asyncio.timeout(timeout_sec):
            while not try_lock(lock):
                await asyncio.sleep(_POLL_SEC)
        yield
