"""The session behind a stdio server.

It is the session of the client that started the server. That can change while the server runs: a client that turns
out to be resumed gets its old address back, and one Codex process may call the server for several conversations.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, suppress
from typing import Any

from natsbus.api import Bus
from natsbus.bus.attempts import Attempt
from natsbus.bus.host import Host
from natsbus.bus.overview import crowded
from natsbus.bus.session import Session
from natsbus.bus.waking import activity
from natsbus.core.address import Address
from natsbus.core.errors import BusError, Unreachable
from natsbus.core.records import compact_json
from natsbus.core.views import View
from natsbus.home import arrivals, client_registry
from natsbus.home.client_identity import identify_client
from natsbus.home.folder import Home
from natsbus.home.identity import Identity, of_client
from natsbus.ipc.invocation import Invocation, Lines
from natsbus.mcp.tool import calling_conversation, request_id

_FOLLOW_SEC = 1


class ServerSession:
    """Connects on first use. A fault in the set-up is the answer to each call, until it is mended."""

    def __init__(
        self,
        home: Home,
        address: str | None,
        started: Callable[[], Awaitable[None]],
        invocation: Invocation,
        lines: Lines | None,
    ) -> None:
        self._invocation = invocation
        self._lines = lines
        self._home = home
        self._address = address
        self._started = started
        self._arrival = arrivals.of_server(home.caller)
        self._stack = AsyncExitStack()
        self._opening = asyncio.Lock()
        self._host: Host | None = None
        self._buses: dict[Address, Bus] = {}
        self._attachments: dict[Address, AsyncExitStack] = {}
        """The sessions that this server keeps online."""
        self._following: asyncio.Task[None] | None = None
        self._fixed: Bus | None = None
        """The one session of a server whose address the user chose."""
        self._greeted = False

    def attempt(self) -> Attempt:
        """The attempt that the present call is. Only a relay repeats a call."""
        return self._lines.attempt_of(request_id()) if self._lines else Attempt()

    async def host(self) -> Host:
        await self._started()
        if self._host is None:
            self._host = await self._stack.enter_async_context(self._invocation.host(self._home))
        return self._host

    async def bus(self) -> Bus:
        """The bus as the session that makes the present call."""
        async with self._opening:
            was_attached = bool(self._attachments)
            bus = self._fixed or await self._callers_bus()
            if was_attached and bus.session.presence is None:  # The first heartbeat failed, so no claim would hold.
                with suppress(Unreachable):  # The call meets the same outage, and knows what to advise.
                    await bus.session.arrive()
            return Bus(bus.session.in_attempt(self.attempt()))

    async def _callers_bus(self) -> Bus:
        arrival = arrivals.in_call(self._home, self._arrival, calling_conversation())
        identity = await asyncio.to_thread(identify_client, self._home, self._address, arrival)
        if identity.record is None:
            await self._attach(identity)
            self._fixed = self._buses[identity.address]
            return self._fixed
        if identity.address not in self._attachments:
            await self._follow_clients()
        if self._following is None:
            self._following = asyncio.create_task(self._keep_following())
        return await self._bus_of(identity)

    async def _bus_of(self, identity: Identity) -> Bus:
        if identity.address not in self._buses:
            caller = self._home.caller
            record = identity.record
            if record and record.shares_process and record.folder:  # The server's folder may be another session's.
                caller = caller._replace(variables={**caller.variables, "AB_CWD": record.folder})
            session = Session(await self.host(), identity.address, caller=caller, attempt=self._invocation.attempt)
            session.of_holder = record is not None
            self._buses[identity.address] = Bus(session)
        return self._buses[identity.address]

    async def _attach(self, identity: Identity) -> None:
        session = (await self._bus_of(identity)).session
        attachment = AsyncExitStack()
        self._attachments[identity.address] = attachment
        await attachment.enter_async_context(session.attached("mcp", patient=True))
        if identity.record and session.presence:
            with suppress(BusError):  # It is only for `status` to show.
                await activity.introduce(session, identity.record)

    async def _follow_clients(self) -> None:
        """Keep online just the sessions whose living clients use this server."""
        served = [of_client(record) for record in client_registry.served_by(self._home, self._arrival)]
        for identity in served:
            if identity.address not in self._attachments:
                await self._attach(identity)
        for address in self._attachments.keys() - {identity.address for identity in served}:
            await self._attachments.pop(address).aclose()
            del self._buses[address]

    async def _keep_following(self) -> None:
        while True:
            await asyncio.sleep(_FOLLOW_SEC)
            async with self._opening:
                with suppress(BusError, OSError):
                    await self._follow_clients()

    def home_of(self, bus: Bus) -> Home:
        """The home as seen from the session's own folder, where its paths start."""
        return Home(bus.session.caller, self._home.path)

    async def render(self, result: View | Mapping[str, Any]) -> str:
        """Compact JSON. The first result also says if another client has the same session."""
        fields = result.compact() if isinstance(result, View) else dict(result)
        if not self._greeted and self._buses:
            self._greeted = True
            session = next(iter(self._buses.values())).session
            warning = crowded(session.me, session.presence) if session.presence else None
            if warning:
                fields["warnings"] = list(dict.fromkeys([*fields.get("warnings", ()), warning]))
        return compact_json(fields)

    async def close(self) -> None:
        if self._following:
            self._following.cancel()
            await asyncio.wait([self._following])
        for attachment in list(self._attachments.values()):
            await attachment.aclose()
        await self._stack.aclose()
