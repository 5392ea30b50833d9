"""Waking through `natsbus watch`, which an agent runs in the background and which ends at a wake."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from natsbus.bus.attempts import Attempt
from natsbus.bus.channels import swarms
from natsbus.bus.host import Host
from natsbus.bus.session import Session
from natsbus.bus.waking.listener import Listener
from natsbus.clients.makes import CLIENTS, Client
from natsbus.clients.waking.passive_watch import PassiveWatch
from natsbus.clients.waking.standby import as_long_as
from natsbus.core.address import Address
from natsbus.core.client_registry import Process
from natsbus.core.errors import Refused
from natsbus.core.presence import DEAF_TO_WATCH
from natsbus.home import client_registry, processes
from natsbus.home.folder import Home
from natsbus.home.identity import identify


@dataclass(frozen=True, kw_only=True)
class Watch:
    host: Host
    attempt: Attempt
    address: str | None
    """The session as it was typed. With neither this nor a handle, it is the caller's own."""
    handle: str | None
    swarm: str | None
    """With None, the watch follows its handle from swarm to swarm."""
    kind: str | None
    """What `status` shows as the session's way of being woken. With None it wakes nobody, and only prints."""
    everything: bool
    mentions_only: bool
    follow: bool
    hand_over: Callable[[Address, list[dict[str, Any]]], Awaitable[None]]
    on_replaced: Callable[[Address], None]

    async def run(self, until: float) -> None:
        """Listen until the first wake, or with `follow` beyond it. The client's end stops it, as does that time."""
        await self.host.ready()
        client = _client_of(self.host.home)
        finished = False
        while not finished:
            session = Session(self.host, await self._address(), attempt=self.attempt)
            finished = await self._listen(session, client, max(until - time.monotonic(), 0))

    async def _address(self) -> Address:
        if self.handle:
            return await swarms.address_of(self.host, self.handle, self.swarm)
        identity = await asyncio.to_thread(identify, self.host.home, self.address)
        return identity.address

    async def _listen(self, session: Session, client: Process | None, left_sec: float) -> bool:
        """Listen as one session. False if the handle has moved to another swarm, where the watch must go on."""
        hand_over = partial(self.hand_over, session.me)
        listener: Listener | PassiveWatch
        if self.kind:
            listener = Listener(
                session, hand_over, kind=self.kind, everything=self.everything, mentions_only=self.mentions_only
            )
        else:
            listener = PassiveWatch(session, hand_over, everything=self.everything, mentions_only=self.mentions_only)
        moved: asyncio.Future[None] = asyncio.Future()
        if self.handle and not self.swarm:
            moved = asyncio.create_task(swarms.moved(session))

        def is_wanted() -> bool:
            return not moved.done() and (client is None or processes.runs(client))

        try:
            await as_long_as(is_wanted, listener.run(left_sec, follow=self.follow))
            has_moved = moved.done()
        finally:
            moved.cancel()
        if listener.replaced:
            self.on_replaced(session.me)
            return True
        if not has_moved:
            return True
        moved.result()  # It may have failed instead.
        return listener.woke and not self.follow


def _client_of(home: Home) -> Process | None:
    """The client that started the watch. A background command outlives it, and would take wakes that nobody sees."""
    client = next((record.process for record in client_registry.around(home) if record.app), None)
    return client or processes.named_by_claude(home.caller)


async def route_of_watch(home: Home, follow: bool) -> str | None:
    """The route that a printing watch is, or None if nothing that it prints would start a turn."""
    if follow and await asyncio.to_thread(_prints_to_file, home.caller.pid):
        return None
    around = client_registry.around(home)
    app = ""
    if around:
        app = around[0].app
    elif home.caller.variable("GEMINI_CLI"):
        app = "gemini"
    if app not in DEAF_TO_WATCH:
        return "watch"
    return "inject" if not follow and _injects(home, CLIENTS[app]) else None


def _injects(home: Home, client: Client) -> bool:
    """Whether the client's settings make it start a turn when a background command exits."""
    if not client.inject_settings:
        return False
    from natsbus.clients.setup.config import Config  # Only now, since its parsers are slow to import.
    from natsbus.clients.setup.options import project_folder

    found = {}
    for project in (None, project_folder(home)):  # The project's settings override the user's.
        with suppress(Refused):
            settings = Config(client.server_path(home.caller, project))
            for keys, _ in client.inject_settings:
                if settings.value(*keys) is not None:
                    found[keys] = settings.value(*keys)
    return found == dict(client.inject_settings)


def _prints_to_file(pid: int) -> bool:
    """Whether a process's standard output is an ordinary file."""
    import psutil

    try:
        return any(file.fd == 1 for file in psutil.Process(pid).open_files())
    except psutil.Error:
        return False
