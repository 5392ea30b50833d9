"""Taking back from a linked host what this one has lost. Every host has a copy of all mail and all marks."""

import json
import time
from collections.abc import AsyncIterator

from natsbus.bus import probe
from natsbus.bus.host import Host
from natsbus.core import ids, times, wire
from natsbus.core.errors import Unreachable
from natsbus.core.mark import Mark
from natsbus.core.wire import Stored
from natsbus.home.links import Link, read_links
from natsbus.node.recovery import marks
from natsbus.store import remote
from natsbus.store.connection import Connection
from natsbus.store.sources import CopyRoute, request_subject
from natsbus.store.store import RETURNED_KEY, ROUTES_KEY

_ANSWER_SEC = 1.5
_OLDEST_SEC = 6 * 86_400
"""What is appended here crosses the links again. A host turns a repeat away for only 7 days."""


class Refetcher:
    def __init__(self, host: Host, link: Link) -> None:
        self._host = host
        self._link = link
        self._leaf = read_links(host.home).leaf_of(link)
        self._connection = Connection(host.home.url, f"link.r.{host.site.host}")
        self._stream = ""

    async def aclose(self) -> None:
        await self._connection.aclose()

    async def reach(self) -> None:
        """Raises `Unreachable` unless the home that this link belongs to answers."""
        answer = await self._connection.ask(request_subject("ping", self._leaf, self._link.peer), b"", _ANSWER_SEC)
        pong = json.loads(answer or "{}")
        if not pong or pong.get("pairing", "") != self._link.pairing:
            raise Unreachable(f"{self._link.peer} is out of reach.")
        self._stream = pong["stream"]

    def _read(self, stream: str, pattern: str, after: int = 0) -> AsyncIterator[Stored]:
        return remote.read(self._connection, self._link.peer, self._leaf, stream, pattern, after)

    async def take_marks(self) -> int:
        """Adopt the marks that are further on there, and give their number."""
        store = self._host.store
        prefix = f"$KV.{store.marks.name}."
        retained_since = time.time() - self._host.home.settings.retention_sec
        count = 0
        async for stored in self._read(store.marks.stream.name, f"{prefix}>"):
            key = stored.subject.removeprefix(prefix)
            if not stored.data:
                continue
            if times.unstamp(stored.time) < retained_since and not await self._host.mail.find(_last_token(key)):
                continue  # Retention has removed it here.
            mark = Mark.load(json.loads(stored.data))
            count += await marks.take_back(store, self._host.mail, key, mark)
        return count

    async def take_mail(self, first_lost: int) -> int:
        """Append the messages that are missing from that sequence on, under their old ids, and give their number."""
        host = self._host
        count = 0
        for origin in {host.site.host, self._link.peer, *await host.peers.contacts()}:
            missing = await self._missing(origin, first_lost)
            if missing and origin == host.site.host:
                await self._note_returned(missing)
            for stored in missing:
                if await host.store.mail.append_once(stored.subject, stored.data):
                    count += 1
        # Linked hosts turn the repeats away. They need a newer message to show how far they have come.
        await probe.round_trip(host)
        return count

    async def _note_returned(self, missing: list[Stored]) -> None:
        """These lie behind later mail now, so they no longer tell where a host that has them must resume."""
        returned = {_last_token(stored.subject): True for stored in missing}
        await self._host.store.state.update(RETURNED_KEY, lambda earlier: earlier | returned, {})

    async def _missing(self, origin: str, first_lost: int) -> list[Stored]:
        store = self._host.store
        start = await self._their_sequence(origin, first_lost - 1)
        end = None
        if origin != store.site.host:
            end = await self._start_of_copying(origin)
            if end <= start:
                return []
        missing = []
        async for stored in self._read(self._stream, wire.origin_filter(origin), start):
            if end is not None and stored.seq > end:
                break
            if self._is_wanted(stored) and not await store.mail.last(stored.subject):
                missing.append(stored)
        return missing

    async def _start_of_copying(self, origin: str) -> int:
        """The ordinary copying brings all that follows this sequence there, in its order."""
        store = self._host.store
        newest = await self._their_sequence(origin, await store.mail.last_seq())
        routes = await store.state.get(ROUTES_KEY) or {}
        if origin in routes and (route := CopyRoute(*routes[origin])).stream == self._stream:
            return max(newest, route.after)
        return newest

    async def _their_sequence(self, origin: str, up_to: int) -> int:
        """Where they hold the origin's last message up to a sequence of ours. Zero if either host has none."""
        ours = await self._host.store.mail.tail(wire.origin_filter(origin), 1, up_to, _common_subject)
        theirs = [stored.seq for subject in ours async for stored in self._read(self._stream, subject)]
        return min(theirs, default=0)

    def _is_wanted(self, stored: Stored) -> bool:
        """Retention may be why an old message is missing."""
        if not _common_subject(stored):
            return False
        sent = times.unstamp(wire.decode(stored, self._host.site).ts)
        return time.time() - sent < min(_OLDEST_SEC, self._host.home.settings.retention_sec)


def _common_subject(stored: Stored) -> str | None:
    """The subject under which every host keeps a message. A plain client's has no id, and a probe is not kept."""
    if ids.is_common(_last_token(stored.subject)) and wire.box_of(stored.subject).slug != probe.PROBE_SLUG:
        return stored.subject
    return None


def _last_token(subject: str) -> str:
    return subject.rpartition(".")[2]
