"""Waking through `natsbus watch`, which an agent runs in the background and which ends at a wake."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from natsbus.bus.attempts import Attempt
from natsbus.bus.channels import swarms
from natsbus.bus.host import Host
from natsbus.bus.session import Session
from natsbus.bus.waking.listener import Listener
from natsbus.clients.waking.passive_watch import PassiveWatch
from natsbus.home import client_registry, processes
from natsbus.home.folder import Home
from natsbus.home.identity import identify
from natsbus.model.address import Address

_LOOK_SEC = 1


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
        finished = False
        while not finished:
            session = Session(self.host, await self._address(), attempt=self.attempt)
            finished = await self._listen(session, max(until - time.monotonic(), 0))

    async def _address(self) -> Address:
        if self.handle:
            return await swarms.address_of(self.host, self.handle, self.swarm)
        identity = await asyncio.to_thread(identify, self.host.home, self.address)
        return identity.address

    async def _listen(self, session: Session, left_sec: float) -> bool:
        """Listen as one session. False if the handle has moved to another swarm, where the watch must go on."""
        hand_over = partial(self.hand_over, session.me)
        listener: Listener | PassiveWatch
        if self.kind:
            listener = Listener(
                session, hand_over, kind=self.kind, everything=self.everything, mentions_only=self.mentions_only
            )
        else:
            listener = PassiveWatch(session, hand_over, everything=self.everything, mentions_only=self.mentions_only)
        listening = asyncio.create_task(listener.run(left_sec, follow=self.follow))
        orphaned = asyncio.create_task(_client_ends(self.host.home))
        tasks: list[asyncio.Task[Any]] = [listening, orphaned]
        if self.handle and not self.swarm:
            tasks.append(asyncio.create_task(swarms.moved(session)))

        done = await _race(tasks)
        if listener.replaced:
            self.on_replaced(session.me)
        if listening in done or orphaned in done:
            return True
        return listener.woke and not self.follow


async def _race(tasks: list[asyncio.Task[Any]]) -> set[asyncio.Task[Any]]:
    """Wait for the first tasks to end, and cancel the others. A winner's error is raised."""
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    for task in done:
        task.result()
    return done


async def _client_ends(home: Home) -> None:
    """Return when the client that started the watch has ended, or never if none started it.

    A background command outlives a killed client, and would take wakes that nobody sees.
    """
    named = home.caller.variable("CLAUDE_PID") or ""
    client = next((record.process for record in client_registry.around(home) if record.app), None)
    if client is None and named.isdecimal():
        client = processes.find(int(named))
    while client is None or processes.runs(client):
        await asyncio.sleep(_LOOK_SEC)


def surrounding_app(home: Home) -> str:
    """The client in whose shell the caller runs. Empty if there is none."""
    around = client_registry.around(home)
    if around:
        return around[0].app
    return "gemini" if home.caller.variable("GEMINI_CLI") else ""


def prints_to_file(pid: int) -> bool:
    """Whether a process's standard output is an ordinary file."""
    import psutil

    try:
        return any(file.fd == 1 for file in psutil.Process(pid).open_files())
    except psutil.Error:
        return False
