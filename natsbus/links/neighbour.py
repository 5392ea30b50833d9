"""Asking one linked host. The outcomes drive its link's state machine, which says what probe connection to keep."""

import asyncio
import json
import time
from collections.abc import Callable

from natsbus.core.link_state import Event, LinkState, Probe, Status, step
from natsbus.home.links import Link
from natsbus.links.probe import run_probe
from natsbus.server.config import TlsPaths
from natsbus.store.connection import Connection
from natsbus.store.feeds import Feeds
from natsbus.store.sources import greeting_subject, request_subject

ANSWER_SEC = 1.5
_TRIAL_PAUSE_SEC = 2


class Neighbour:
    def __init__(
        self, link: Link, leaf: str, tls: TlsPaths, connection: Connection, own_pong: Callable[[], bytes], redials: int
    ) -> None:
        """`leaf` is the host after which the link is named. A probe's pings carry `own_pong`, so both sides hear."""
        self.name = link.peer
        self.state = LinkState(redials=redials)
        self.feeds = Feeds(connection, link.peer, leaf)
        self._link = link
        self._leaf = leaf
        self._tls = tls
        self._connection = connection
        self._own_pong = own_pong
        self._probe: asyncio.Task[None] | None = None
        self._probe_pong = b""

    async def ask(self, verb: str, question: bytes = b"") -> bytes | None:
        """The answer is empty if the link is down, and None if it is late."""
        return await self._connection.ask(request_subject(verb, self._leaf, self.name), question, ANSWER_SEC)

    async def ping(self) -> bytes | None:
        """Give the neighbour's pong, unless the link is down. On a busy link it is the last that the probe heard."""
        answer = await self.ask("ping")
        if answer:
            self._step(Event.PING_ANSWERED)
        elif answer is None:
            self._step(Event.PING_LATE)
        else:
            self._step(Event.PING_UNSERVED)
        if self.state.status is Status.BUSY:
            await self.feeds.keep_alive()
            return self._probe_pong
        return answer

    async def store_format(self) -> int | None:
        """The neighbour's format, if it answers. The greeting of the first format does not name it."""
        answer = await self._connection.ask(greeting_subject(self._leaf, self.name), b"", ANSWER_SEC)
        if not answer:
            return None
        return int(json.loads(answer).get("format", 1))

    def hear_probe(self, pong: bytes) -> None:
        self._probe_pong = pong
        self._step(Event.PROBE_HEARD)

    def close(self) -> None:
        """End the probe connection."""
        if self._probe:
            self._probe.cancel()

    def _step(self, event: Event) -> None:
        before = self.state
        self.state = step(before, event, time.monotonic())
        if self.state.probe is not before.probe and not self._link.listen:
            self.close()
            if self.state.probe is not Probe.NONE:
                self._probe = asyncio.create_task(self._run_probe())

    async def _run_probe(self) -> None:
        payload = self._own_pong
        if self.state.probe is Probe.TRIAL:
            payload = bytes  # An empty ping vouches for no link.
            await asyncio.sleep(_TRIAL_PAUSE_SEC)
        await run_probe(self._link, self._leaf, self._tls, payload, self.hear_probe)
        self._probe = None
        self._step(Event.PROBE_LOST)
