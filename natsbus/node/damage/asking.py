"""Asking a linked host for what this one has lost. Every host has a copy of all mail and all marks."""

import json
import math
import time
from bisect import bisect_right
from collections.abc import AsyncIterator
from typing import NamedTuple

from natsbus.bus.host import Host
from natsbus.bus.probe import PROBE_SLUG
from natsbus.errors import Unreachable
from natsbus.home.links import Link
from natsbus.model import ids, records, times, wire
from natsbus.model.inbox import Mark
from natsbus.model.wire import Stored
from natsbus.node.damage import marks
from natsbus.node.damage.refilling import Returned, is_repeat
from natsbus.node.links.resuming import Place
from natsbus.node.recovery.report import MAIL, Damage
from natsbus.store import remote
from natsbus.store.connection import Connection
from natsbus.store.sources import Route
from natsbus.store.store import ROUTES_KEY

_ANSWER_SEC = 1.5


class _Missing(NamedTuple):
    """A message that the other host has and this one lacks. Its origin's order puts it between two sequences."""

    subject: str
    their_seq: int
    after: int
    before: float = math.inf
    repeated: bool = False
    """Whether its sender has stored it again here since. That copy is out of order, and gives way."""


class Neighbour:
    def __init__(self, host: Host, link: Link) -> None:
        self._host = host
        self._link = link
        site = host.site
        self._leaf = link.peer if site.host == site.hub else site.host
        self._connection = Connection(host.home.url, f"link.r.{site.host}")
        self._stream = ""

    async def aclose(self) -> None:
        await self._connection.aclose()

    async def _ask(self, verb: str, question: bytes = b"") -> bytes | None:
        return await self._connection.ask(f"link.{verb}.{self._leaf}.{self._link.peer}", question, _ANSWER_SEC)

    async def reach(self) -> None:
        """Raises `Unreachable` unless the home that this link belongs to answers."""
        pong = json.loads(await self._ask("ping") or "{}")
        if not pong or pong.get("pairing", "") != self._link.pairing:
            raise Unreachable(f"{self._link.peer} is out of reach.")
        self._stream = pong["stream"]

    def _read(self, stream: str, pattern: str, after: int = 0) -> AsyncIterator[Stored]:
        return remote.read(self._connection, self._link.peer, self._leaf, stream, pattern, after)

    async def take_marks(self) -> int:
        """Adopt the marks that are further on there, and give their number."""
        store = self._host.store
        prefix = f"$KV.{store.marks.name}."
        count = 0
        async for stored in self._read(store.marks.stream.name, f"{prefix}>"):
            key = stored.subject.removeprefix(prefix)
            if not stored.data:
                continue
            if self._is_old(stored) and not await self._host.mail.find(key.rpartition(".")[2]):
                continue  # Retention has removed it here.
            mark = records.load(Mark, json.loads(stored.data))
            count += await marks.take_back(store, self._host.mail, key, mark)
        return count

    def _is_old(self, stored: Stored) -> bool:
        return times.unstamp(stored.time) < time.time() - self._host.home.settings.retention_sec

    async def take_mail(self, damage: Damage, returned: Returned) -> dict[int, str]:
        """Fetch the lost mail into `returned`. Give each message's subject by the sequence that it is to have."""
        mail = self._host.store.mail
        vacant: set[int] = set()
        for loss in damage.to_ask_for(MAIL):
            if loss.vacant:
                present = {stored.seq async for stored in mail.scan("mail.>", loss.first - 1, loss.vacant[-1])}
                vacant.update(seq for seq in loss.vacant if seq not in present)
        if not vacant:
            return {}
        missing = []
        for origin in {self._host.site.host, self._link.peer, *await self._host.peers.contacts()}:
            missing += await self._missing_of(origin, min(vacant), max(vacant), returned)
        # The ordinary copying may have brought some meanwhile.
        return _place([one for one in missing if one.repeated or not await mail.last(one.subject)], sorted(vacant))

    async def _missing_of(self, origin: str, first_vacant: int, last_vacant: int, returned: Returned) -> list[_Missing]:
        """It reads only as far as a message could be put back, however much has been sent since."""
        mail = self._host.store.mail
        pattern = wire.origin_filter(origin)
        before_damage = await mail.tail(pattern, 1, first_vacant - 1, lambda one: one if _has_common_id(one) else None)
        after = before_damage[0].seq if before_damage else 0
        start = await self._their_sequence(origin, before_damage[0]) if before_damage else 0
        is_own = origin == self._host.site.host
        missing: list[_Missing] = []
        run: list[_Missing] = []
        copied_after = await self._start_of_copying(origin)
        newest = await mail.last(pattern)
        async for stored in self._read(self._stream, pattern, start):
            is_past_ours = newest is None or after >= newest.seq
            if after > last_vacant or (is_past_ours and stored.seq > copied_after):
                break
            if not _has_common_id(stored):
                continue
            ours = await mail.last(stored.subject)
            if ours and is_own and ours.seq > first_vacant and is_repeat(ours.data, stored.data):
                returned.keep(stored)
                run.append(_Missing(stored.subject, stored.seq, after, repeated=True))
            elif ours:
                # `doctor` deletes its probes. Only the newest matters, because copying resumes from it.
                missing += [one._replace(before=ours.seq) for one in run if not _is_probe(one)]
                run = []
                after = ours.seq
            elif not await self._was_removed(stored):
                returned.keep(stored)
                run.append(_Missing(stored.subject, stored.seq, after))
        return missing + [one for one in run if one.their_seq <= copied_after]

    async def _start_of_copying(self, origin: str) -> float:
        """The ordinary copying brings all that follows an origin's newest message here, from this sequence on."""
        if origin == self._host.site.host:
            return math.inf
        routes = await self._host.store.state.get(ROUTES_KEY) or {}
        route = Route(*routes[origin]) if origin in routes else None
        return route.after if route and route.stream == self._stream else 0

    async def _their_sequence(self, origin: str, stored: Stored) -> int:
        place = Place(origin, stored.subject.rpartition(".")[2])
        answer = await self._ask("start", json.dumps(place).encode())
        if not answer:
            raise Unreachable(f"{self._link.peer} stopped answering.")
        return json.loads(answer) or 0

    async def _was_removed(self, stored: Stored) -> bool:
        """Whether retention, and not the damage, is why a message is missing. It removes only what is finished."""
        if not self._is_old(stored):
            return False
        message = wire.decode(stored, self._host.site)
        if not wire.is_box(message.to):
            return True
        bucket = self._host.store.marks
        key = self._host.store.shared_key(message.to, message.id)
        copies = [copy async for copy in self._read(bucket.stream.name, f"$KV.{bucket.name}.{key}")]
        return any(json.loads(copy.data or "{}").get("outcome") for copy in copies)


def _has_common_id(stored: Stored) -> bool:
    return ids.is_common(stored.subject.rpartition(".")[2])


def _is_probe(message: _Missing) -> bool:
    return wire.box_of(message.subject).slug == PROBE_SLUG


def _place(missing: list[_Missing], vacant: list[int]) -> dict[int, str]:
    """Give each message a vacant sequence between its neighbours. Those with the least room choose first."""
    placed = {}
    for message in sorted(missing, key=lambda one: one.before):
        index = bisect_right(vacant, message.after)
        if index < len(vacant) and vacant[index] < message.before:
            placed[vacant.pop(index)] = message.subject
    return placed
