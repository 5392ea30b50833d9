"""Keeping the copying from the neighbours going."""

import json
import time
from collections.abc import Collection

from natsbus.bus.host import Host
from natsbus.home.room import room
from natsbus.links.neighbour import Neighbour
from natsbus.links.resuming import resume_point
from natsbus.store import sources
from natsbus.store.sources import CopyRoute
from natsbus.store.store import ROUTES_KEY

_CHECK_SEC = 3

Routes = dict[str, CopyRoute]
"""For each origin, how its mail gets here."""


class Copying:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._routes: Routes = {}
        self._paused = False
        """Whether the copying is stopped because the disk is full."""
        self._checked: dict[str, float] = {}
        """For each neighbour, when the copying from it was last checked for a stall."""

    async def resume(self, hosts: Collection[str]) -> None:
        """Take up the saved routes of the hosts that are still linked."""
        saved = await self._host.store.state.get(ROUTES_KEY) or {}
        await self._copy_along({origin: CopyRoute(*route) for origin, route in saved.items() if origin in hosts})

    async def tend(self, neighbour: Neighbour, stream: str, hosts: Collection[str], restart: bool) -> None:
        """Copy from the neighbour's present stream, and from no host that has been removed."""
        routes = await self._agree_on_routes(neighbour, stream, hosts)
        if restart or routes != self._routes or self._paused != self._disk_is_full():
            await self._copy_along(routes, restart=neighbour.name if restart else None)
            self._checked[neighbour.name] = time.monotonic()

    async def is_stalled(self, peer: str, at_once: bool) -> bool:
        """Whether the copying from a neighbour has gone silent. Unless `at_once`, it looks only every few seconds."""
        if not at_once and time.monotonic() - self._checked[peer] < _CHECK_SEC:
            return False
        self._checked[peer] = time.monotonic()
        return peer in await sources.stalled(self._host.store)

    async def _agree_on_routes(self, neighbour: Neighbour, stream: str, hosts: Collection[str]) -> Routes:
        """Give the routes, with a new one for each origin that this neighbour's present stream does not serve yet."""
        peer = neighbour.name
        routes = {}
        for origin, route in self._routes.items():
            outdated = route.via == peer and route.stream != stream
            if origin in hosts and not outdated:
                routes[origin] = route
        # A leaf gets everybody's mail through the hub. The hub gets each leaf's mail from that leaf.
        origins = set(hosts) if peer == self._host.site.hub else {peer}
        for origin in origins - routes.keys():
            ours = await resume_point(self._host, origin)
            answer = await neighbour.ask("start", json.dumps(ours).encode())
            after = json.loads(answer) if answer else None
            if after is not None:
                routes[origin] = CopyRoute(peer, stream, after)
        return routes

    async def _copy_along(self, routes: Routes, restart: str | None = None) -> None:
        """Save these routes, and copy along them unless the disk is full."""
        store = self._host.store
        document = {origin: list(route) for origin, route in routes.items()}
        await store.state.update(ROUTES_KEY, lambda _: document, {})
        self._routes = routes
        self._paused = self._disk_is_full()
        await sources.set_sources(store, {} if self._paused else routes, restart)

    def _disk_is_full(self) -> bool:
        return room(self._host.home) < 0
