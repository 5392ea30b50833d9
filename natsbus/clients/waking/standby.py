"""What the listeners that hooks start have in common: they stand by for one wake, and end with their client."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from natsbus.bus import health
from natsbus.bus.attempts import Attempt
from natsbus.bus.host import Host
from natsbus.bus.outages import persist
from natsbus.bus.session import Session
from natsbus.bus.waking.listener import HandOver, Listener
from natsbus.home import processes
from natsbus.model.address import Address
from natsbus.model.client_registry import Process

LOOK_SEC = 2
"""How often a listener looks at its client's process."""

LINE = "New natsbus mail has arrived, please check your inbox"
"""What a client is given as its user's own input. Nothing of a message ever is."""


class NotNow(Exception):
    """The line would not reach the client. The wake stays due."""


async def while_running(client: Process, work: Coroutine[Any, Any, None]) -> None:
    """Run until the work is done, or the client's process has ended."""
    task = asyncio.create_task(work)
    try:
        while not task.done() and processes.runs(client):
            await asyncio.wait([task], timeout=LOOK_SEC)
    finally:
        task.cancel()
        await asyncio.wait([task])
    if not task.cancelled():
        task.result()


async def one_wake(
    host: Host, address: Address, kind: str, hand_over: HandOver, attempt: Attempt | None = None
) -> None:
    """Listen until the first wake, yielding to any `watch` of the same session.

    If the bus is down, it waits for that, since the client's MCP server may be starting it.
    """

    async def listen() -> None:
        await health.connect_at_once(host)
        await host.ready()
        await Listener(Session(host, address, attempt=attempt), hand_over, kind=kind, standby=True).run()

    await persist(listen, pause_sec=1)  # The bus may be down for days.
