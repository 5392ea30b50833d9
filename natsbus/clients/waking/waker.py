"""A waker is a process that gives an idle client one fixed line, and ends.

It listens only between the end of a turn and the next prompt, so it never speaks into a turn.
"""

import asyncio
from abc import ABC, abstractmethod
from typing import Any

from natsbus.bus.host import Host
from natsbus.bus.outages import persist
from natsbus.bus.session import Session
from natsbus.bus.waking.activity import Activity
from natsbus.clients.waking.standby import LOOK_SEC, NotNow, one_wake, while_running
from natsbus.model.address import Address
from natsbus.model.client_registry import Process
from natsbus.model.presence import IDLE

_LOOKS = 3


class Route(ABC):
    kind: str
    """What `status` shows as the session's way of being woken."""

    def is_open(self) -> bool:
        """Whether the line would reach the client now."""
        return True

    @abstractmethod
    async def give_line(self) -> None:
        """Raises `NotNow` if the route has closed."""


async def wake_once(host: Host, address: Address, route: Route, client: Process, *, in_turn_of: str = "") -> None:
    """Be the waker: listen while the route is open, and give the line at the first wake.

    `in_turn_of` names a client that is in a turn now, and fires no hook if its user cuts that short.
    """
    given = False

    async def hand_over(_: list[dict[str, Any]]) -> None:
        nonlocal given
        if not given:  # Mail that arrives together needs only one line.
            await route.give_line()
            given = True

    async def listen() -> None:
        if in_turn_of:
            await _stays_open(route)
            await persist(host.ready, pause_sec=LOOK_SEC)
            await Activity(Session(host, address), in_turn_of, None).report(IDLE)
        while not given:
            while not route.is_open():
                await asyncio.sleep(LOOK_SEC)
            try:
                await one_wake(host, address, route.kind, hand_over)
            except NotNow:
                await asyncio.sleep(LOOK_SEC)

    await while_running(client, listen())


async def _stays_open(route: Route) -> None:
    """Between two steps of a turn a screen can look idle for a moment, so one look is not enough."""
    looks = 0
    while looks < _LOOKS:
        await asyncio.sleep(LOOK_SEC)
        looks = looks + 1 if route.is_open() else 0
