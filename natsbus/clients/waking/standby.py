"""Listening on a client's behalf, for one wake at a time."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from natsbus.bus import health
from natsbus.bus.host import Host
from natsbus.bus.outages import persist
from natsbus.bus.session import Session
from natsbus.bus.waking.listener import HandOver, Listener
from natsbus.core.address import Address

GLANCE_SEC = 0.25
"""How often a listener's client and its record are looked at."""

_KINDS = ("hook", "plugin", "tmux", "queue")
_LEAVE_SEC = 5


async def one_wake(session: Session, kind: str, hand_over: HandOver) -> None:
    """Listen until the first wake, yielding to any `watch` of the same session.

    If the bus is down, it waits for that, since the client's MCP server may be starting it.
    """

    async def listen() -> None:
        await health.connect_at_once(session.host)
        await session.ready()
        await Listener(session, hand_over, kind=kind, standby=True).run()

    await persist(listen, pause_sec=1)  # The bus may be down for days.


async def as_long_as(holds: Callable[[], bool], work: Coroutine[Any, Any, object]) -> None:
    """Run until the work is done, or the condition no longer holds."""
    task = asyncio.create_task(work)
    try:
        while not task.done() and holds():
            await asyncio.wait([task], timeout=GLANCE_SEC)
    finally:
        task.cancel()
        await asyncio.wait([task])
    if not task.cancelled():
        task.result()


async def wait_for_listeners(host: Host, address: Address) -> None:
    """After a client has ended, give its listeners time to notice. Until then they would bring its session back."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_LEAVE_SEC):
            while await _has_listener(host, address):
                await asyncio.sleep(GLANCE_SEC / 5)


async def _has_listener(host: Host, address: Address) -> bool:
    presence = await host.presences.get(address)
    return presence is not None and any(client.kind in _KINDS for client in presence.clients)
