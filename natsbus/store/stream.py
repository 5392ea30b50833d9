"""A JetStream stream. It uses the raw API, because nats-py has no batched gets."""

import asyncio
import base64
import json
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import nullcontext
from typing import Any, NamedTuple, TypeVar

from nats.aio.msg import Msg

from natsbus.core.errors import BusError, StoreFull, Unreachable
from natsbus.core.times import stamp
from natsbus.core.wire import Stored
from natsbus.store.connection import OVERLOADED, Connection, NoResponders, status

T = TypeVar("T")

# JetStream's error numbers.
STREAM_NOT_FOUND = 10059
CONSUMER_NOT_FOUND = 10014
NO_MESSAGE = (10037, 10043, 10057)
_WRONG_SEQUENCE = 10071
_BUSY = (10008, 10164)
"""There is no leader yet, or another write to the subject is in flight."""
_LINE_IS_FULL = 10167
"""Too many writes wait for the disk, so this one was turned away."""
_FULL = (10002, 10023, 10028, 10047, 10077)

EXPECTED = "Nats-Expected-Last-Subject-Sequence"
_BUSY_SEC = 15
_BUSY_RETRY_SEC = 0.02
_NO_RESULTS = "No Results"
BATCH = 500
BATCH_BYTES = 1024 * 1024
"""A batch ends with the message that takes it past this size, so a reader holds one large message at a time."""
_LATEST_BYTES = 8 * 1024 * 1024
_LARGE_AT_ONCE = 7
"""The server drops a connection that has 64 MB of replies waiting, and one message can take 8 MB."""


class ApiError(BusError):
    """A refusal by JetStream. Its `code` says which."""

    def __init__(self, error: dict[str, Any]) -> None:
        super().__init__(f"JetStream refused: {error.get('description')}. See the server's log.")
        self.description = error.get("description")
        self.code: int = error.get("err_code", 0)


async def _call(
    connection: Connection, subject: str, data: bytes, headers: dict[str, str] | None = None
) -> dict[str, Any]:
    """Make a request that JetStream answers in JSON, and repeat it while JetStream is busy."""
    give_up = time.monotonic() + _BUSY_SEC
    generation = connection.generation
    turned_away = False
    while True:
        try:
            (reply,) = await connection.request(subject, data, headers)
        except Unreachable as failure:
            # A try that was turned away may itself have repeated one that a lost connection left in doubt.
            failure.uncertain |= turned_away
            raise
        answer: dict[str, Any] = json.loads(reply.data)
        if "error" not in answer:
            return answer
        error = ApiError(answer["error"])
        if error.code == STREAM_NOT_FOUND:
            raise NoResponders("The server has no natsbus store. Run `natsbus up`.")
        if error.code == _LINE_IS_FULL:
            outage = Unreachable(OVERLOADED, uncertain=connection.clustered or connection.generation != generation)
        elif error.code in _BUSY:
            outage = Unreachable("JetStream has no leader. Check the cluster.", uncertain=True)
        else:
            raise error
        if time.monotonic() > give_up:
            raise outage
        turned_away = True
        await asyncio.sleep(_BUSY_RETRY_SEC)


async def api(connection: Connection, verb: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
    """Call the JetStream API, with a verb such as `STREAM.INFO.name`."""
    data = json.dumps(body).encode() if body else b""
    return await _call(connection, f"$JS.API.{verb}", data)


def write_subject(subject: str) -> str:
    """Where to publish what is to be stored under a subject. The stream takes the version out again.

    The version is the store's format, so a program of another format cannot write, even if it has stayed connected.
    It comes second, because the first token is what keeps a write from crossing a link.
    """
    return subject.replace(".", ".v2.", 1)


def _stored(reply: Msg) -> Stored:
    headers = reply.headers or {}
    return Stored(headers["Nats-Subject"], int(headers["Nats-Sequence"]), headers["Nats-Time-Stamp"], reply.data)


class Batch(NamedTuple):
    messages: list[Stored]
    more: bool
    """Whether others may follow them."""


class Stream:
    def __init__(self, connection: Connection, name: str, *, large: bool = False) -> None:
        """A stream that may hold `large` messages is asked for only a few of them at a time."""
        self.name = name
        self._getting = asyncio.Semaphore(_LARGE_AT_ONCE) if large else nullcontext()
        self._connection = connection

    async def append(
        self, subject: str, data: bytes, after: int | None = None, *, replace: bool = False, among: str = ""
    ) -> int | None:
        """Store a message and give its sequence, or None if `after` is not the subject's last one.

        With `replace`, the subject's earlier messages are removed. With `among`, `after` has to be the last sequence
        of all the subjects that match that pattern.
        """
        headers = {}
        if after is not None:
            headers[EXPECTED] = str(after)
        if among:
            headers[f"{EXPECTED}-Subject"] = among
        if replace:
            headers["Nats-Rollup"] = "sub"
        return await self._write(subject, data, headers)

    async def _write(self, subject: str, data: bytes, headers: dict[str, str]) -> int | None:
        self._connection.before_write()
        acknowledged = self._connection.acknowledged  # By the time of the answer, it may be that of another store.
        try:
            answer = await _call(self._connection, write_subject(subject), data, headers or None)
        except ApiError as error:
            if error.code == _WRONG_SEQUENCE:
                return None
            if error.code in _FULL:
                raise StoreFull(f"The store is full ({error.description}), so nothing was stored. Make room.") from None
            raise
        if answer.get("duplicate"):
            return None
        seq = int(answer["seq"])
        acknowledged(answer["stream"], seq)
        return seq

    async def info(self, **options: Any) -> dict[str, Any]:
        return await api(self._connection, f"STREAM.INFO.{self.name}", options)

    async def last_seq(self) -> int:
        """It leaves a receipt, since the answer may become a cursor, and nobody here has written what is copied."""
        acknowledged = self._connection.acknowledged
        seq = int((await self.info())["state"]["last_seq"])
        acknowledged(self.name, seq)
        return seq

    async def seq_before(self, moment: float) -> int:
        """A sequence past which lies all that was stored from that time on."""
        last = await self.last_seq()
        first = await self._get({"start_time": stamp(moment)})
        return first.seq - 1 if first else last

    async def count(self, pattern: str) -> int:
        """How many messages match. The server counts them, and sends only one."""
        *replies, end = await self._direct({"seq": 1, "next_by_subj": pattern, "batch": 1})
        return len(replies) + int((end.headers or {}).get("Nats-Num-Pending", 0))

    async def touch(self) -> None:
        """Make the cheapest round trip, by asking for a message that does not exist."""
        await self._direct({"seq": 2**62}, batch=False)

    async def get(self, seq: int, *, small: bool = False) -> Stored | None:
        """A message that is known to be `small` need not wait for its turn."""
        if small:
            return await self._get({"seq": seq})
        async with self._getting:
            return await self._get({"seq": seq})

    async def last(self, pattern: str) -> Stored | None:
        async with self._getting:
            return await self._get({"last_by_subj": pattern})

    async def _get(self, query: dict[str, Any]) -> Stored | None:
        if not self._connection.clustered:
            (reply,) = await self._direct(query, batch=False)
            if status(reply):
                return None
            return _stored(reply)
        # Any replica answers a direct get, and one that lags would hide a write that was acknowledged.
        return await self._ask_leader(query)

    async def _ask_leader(self, query: dict[str, Any]) -> Stored | None:
        try:
            answer = await api(self._connection, f"STREAM.MSG.GET.{self.name}", query)
        except ApiError as error:
            if error.code in NO_MESSAGE:
                return None
            raise
        found = answer["message"]
        data = base64.b64decode(found.get("data", ""))
        return Stored(found["subject"], found["seq"], found["time"], data)

    async def _direct(self, query: dict[str, Any], batch: bool = True) -> list[Msg]:
        subject = f"$JS.API.DIRECT.GET.{self.name}"
        return await self._connection.request(subject, json.dumps(query).encode(), batch=batch)

    async def scan(self, pattern: str, after: int = 0, until: int | None = None) -> AsyncIterator[Stored]:
        """The matching messages past `after`, in order, up to and including `until`."""
        while until is None or after < until:
            batch = await self._batch({"seq": after + 1, "next_by_subj": pattern})
            for stored in batch.messages:
                if until is not None and stored.seq > until:
                    return
                yield stored
            if not batch.more:
                return
            after = batch.messages[-1].seq

    async def _batch(self, query: dict[str, Any]) -> Batch:
        *replies, end = await self._direct({**query, "batch": BATCH, "max_bytes": BATCH_BYTES})
        messages = [_stored(reply) for reply in replies]
        if self._connection.clustered:
            if not messages:  # The replica that answered may lag. Only the leader knows that there is no more.
                missed = await self._ask_leader(query)
                messages = [missed] if missed else []
            return Batch(messages, more=bool(messages))
        ending = end.headers or {}
        more = len(messages) == BATCH or ending.get("Nats-Num-Pending", "0") != "0"
        return Batch(messages, more and bool(messages))

    async def tail(self, pattern: str, count: int, end: int, keep: Callable[[Stored], T | None]) -> list[T]:
        """What `keep` makes of the last matches up to `end`. Those for which it gives None do not count.

        A stream reads only forwards, so this looks back in ever longer steps.
        """
        found: list[T] = []
        step = count
        while end > 0 and len(found) < count:
            start = max(end - step, 0)
            window: deque[T] = deque(maxlen=count - len(found))
            async for stored in self.scan(pattern, start, end):
                kept = keep(stored)
                if kept is not None:
                    window.append(kept)
            found = [*window, *found]
            end = start
            step *= 3
        return found

    async def latest(self, pattern: str) -> list[Stored]:
        """The newest message of each matching subject. The cost depends on the matches, not on the stream's size."""
        found = await self._latest_at_once(pattern, _LATEST_BYTES)
        if found is not None:
            return found
        newest = {stored.subject: stored async for stored in self.scan(pattern)}
        return sorted(newest.values(), key=lambda stored: stored.seq)

    async def pages(self, pattern: str) -> AsyncIterator[list[Stored]]:
        """Like `latest` for subjects that are written once, in pieces that fit in memory."""
        page = await self._latest_at_once(pattern, BATCH_BYTES)
        if page is None:
            page = []
            size = 0
            async for stored in self.scan(pattern):
                page.append(stored)
                size += len(stored.data)
                if size >= BATCH_BYTES:
                    yield page
                    page = []
                    size = 0
        if page:
            yield page

    async def _latest_at_once(self, pattern: str, max_bytes: int) -> list[Stored] | None:
        """None if one request cannot give them all."""
        if self._connection.clustered:
            return None
        *replies, end = await self._direct({"multi_last": [pattern], "max_bytes": max_bytes})
        # Any other ending means too many matches, or one that was replaced while the server listed them.
        # The status 404 stands for both "no match" and the latter, so only its description tells them apart.
        ending = end.headers or {}
        if ending.get("Nats-Num-Pending") == "0" or ending.get("Description") == _NO_RESULTS:
            return [_stored(reply) for reply in replies]
        return None

    async def purge(self, pattern: str) -> None:
        await self._remove("PURGE", {"filter": pattern})

    async def delete(self, seq: int) -> bool:
        """Remove one message, and tell whether it was there."""
        try:
            await self._remove("MSG.DELETE", {"seq": seq, "no_erase": True})
        except ApiError as error:
            if error.code in NO_MESSAGE:
                return False
            raise
        return True

    async def _remove(self, verb: str, request: dict[str, Any]) -> None:
        self._connection.deleting(self.name)
        try:
            await api(self._connection, f"STREAM.{verb}.{self.name}", request)
        finally:
            self._connection.deleting(self.name)
