"""A route is how the node gives an idle client one fixed line."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from natsbus.bus.host import Host
from natsbus.bus.outages import persist
from natsbus.bus.session import Session
from natsbus.bus.waking.listener import HandOver
from natsbus.clients.waking.standby import GLANCE_SEC, one_wake
from natsbus.core.address import Address
from natsbus.core.errors import BusError
from natsbus.core.presence import Client

LINE = "New natsbus mail has arrived, please check your inbox"
"""What a client is given as its user's own input. Nothing of a message ever is."""

LOOK_SEC = 2
"""How often a route that is closed is tried again."""


class CannotWake(Exception):
    """The line would not reach the client. The wake stays due."""


class Route(ABC):
    kind: str
    """What `status` shows as the session's way of being woken."""

    async def is_open(self) -> bool:
        """Whether the line would reach the client now."""
        return True

    @abstractmethod
    async def give_line(self) -> None:
        """Return once the client has the line. Raises `CannotWake` if the route has closed."""


async def wake_once(host: Host, address: Address, route: Route, is_wanted: Callable[[], bool] = lambda: True) -> None:
    """Listen while the route is open, and give the line at the first wake if it is still wanted then."""
    given = False

    async def hand_over(_: list[dict[str, Any]]) -> None:
        nonlocal given
        if given:  # Mail that arrives together needs only one line.
            return
        if not is_wanted():
            raise CannotWake
        await route.give_line()
        given = True

    while not given:
        while not await route.is_open():
            await asyncio.sleep(LOOK_SEC)
        try:
            await _listen(host, address, route.kind, hand_over)
        except CannotWake:
            await asyncio.sleep(GLANCE_SEC)


async def _listen(host: Host, address: Address, kind: str, hand_over: HandOver) -> None:
    """A listener that is cut off without a goodbye is known by its dead pid. The node's lives on, so it tidies up."""

    def is_leftover(client: Client) -> bool:
        return client.kind == kind and client.pid == host.home.caller.pid

    async def drop_leftovers() -> None:
        await host.ready()
        await host.presences.update(host.site.here(address), lambda presence: presence.without(is_leftover))

    await persist(drop_leftovers, pause_sec=1)  # An upgrade of the node keeps its pid, too.
    try:
        await one_wake(Session(host, address), kind, hand_over)
    finally:
        if host.store.connection.connected:
            with suppress(BusError):
                await drop_leftovers()
