"""What the hosts have stored, read with plain nats-py by the wire contract."""

import asyncio
import json
import math
import time
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from typing import NamedTuple

import nats

from benchmarks.soak import cast
from benchmarks.soak.history import History

_BATCH = 500
_PATIENCE_SEC = 60
_FOLLOW_SEC = 2


class Stored(NamedTuple):
    id: str
    to: str
    text: str | None
    """None for what the bus itself wrote."""
    at: float = 0
    """When this host stored it, on the history's clock."""
    sender: str = ""
    type: str = "info"
    task: str | None = None
    status: str | None = None
    reason: str | None = None
    parent: str | None = None
    deadline: float = 0


class Mark(NamedTuple):
    """What a message's own host has noted on it."""

    closed_at: float = math.inf
    verdict: str = ""
    """How a delegation's round has ended."""
    overruled: bool = False


class Store(NamedTuple):
    mail: list[Stored]
    """All that the host has ever held."""
    waits: list[dict]
    """The newest record of each task: its own, and its copies of the other host's."""
    marks: dict[str, Mark]
    held: int = 0
    """How many messages retention has left."""
    missing: frozenset[str] = frozenset()
    """The messages of its lost tails that it has not got back."""


class Raw(NamedTuple):
    subject: str
    seq: int
    time: str
    data: bytes


@asynccontextmanager
async def connection(folder, host, timeout=_PATIENCE_SEC):
    async def ignore(_):
        """The call that failed raises."""

    url = (folder / f"{host}-home/node/url").read_text().strip()
    once = {"allow_reconnect": False, "max_reconnect_attempts": 1, "reconnect_time_wait": 0}
    client = await nats.connect(url, connect_timeout=timeout, error_cb=ignore, **once)
    try:
        yield client
    finally:
        await client.close()


@asynccontextmanager
async def jetstream(folder, host, timeout=_PATIENCE_SEC):
    async with connection(folder, host, timeout) as client:
        yield client.jetstream(timeout=timeout)


async def scan(client, stream, pattern=">", after=0, timeout=_PATIENCE_SEC):
    """The messages past a sequence, in order."""
    inbox = client.new_inbox()
    replies = await client.subscribe(inbox)
    found = []
    while True:
        query = {"seq": after + 1, "next_by_subj": pattern, "batch": _BATCH}
        await client.publish(f"$JS.API.DIRECT.GET.{stream}", json.dumps(query).encode(), reply=inbox)
        reply = await replies.next_msg(timeout)
        if reply.headers.get("Status") == "404":
            return found
        if "Status" in reply.headers:
            raise nats.errors.NoRespondersError
        while "Status" not in reply.headers:
            headers = reply.headers
            after = int(headers["Nats-Sequence"])
            found.append(Raw(headers["Nats-Subject"], after, headers["Nats-Time-Stamp"], reply.data))
            reply = await replies.next_msg(timeout)


async def is_attached(folder, session, pid):
    """Whether a process shows on a session's presence. False while the server is down or paused."""
    host = cast.host_of(session)
    key = f"{host}.{session.partition('@')[0]}.{session.partition('/')[2]}"
    with suppress(OSError, nats.errors.Error):
        async with jetstream(folder, host, timeout=2) as js:
            presence = await js.get_last_msg("KV_bus_presence", f"$KV.bus_presence.{key}")
        return any(client["pid"] == pid for client in json.loads(presence.data).get("clients", ()))
    return False


def _on_history_clock(stamp):
    return datetime.fromisoformat(stamp).timestamp() - time.time() + time.monotonic()


def _stored(message):
    _, owner, slug, _, _, own_id = message.subject.split(".")
    to = cast.with_host(owner if slug == "_all" else f"{owner}/{slug}")
    fields = json.loads(message.data)
    return Stored(
        id=own_id,
        to=to,
        text=cast.text_of(fields["summary"], to),
        at=_on_history_clock(message.time),
        sender=cast.with_host(fields["reply_to"]),
        type=fields["type"],
        task=fields.get("task_id"),
        status=fields.get("status"),
        reason=fields.get("reason"),
        parent=fields.get("in_reply_to"),
        deadline=_on_history_clock(fields["response_by"]) if "response_by" in fields else 0,
    )


def _mark(message):
    fields = json.loads(message.data)
    closed_at = fields["closed_at"] - time.time() + time.monotonic() if fields.get("outcome") else math.inf
    return Mark(closed_at, fields.get("verdict", ""), "overruled" in fields)


class Witness:
    """It follows one host's store during the run, and so knows what retention has removed since."""

    def __init__(self, folder, host):
        self._folder = folder
        self._host = host
        self._turn = asyncio.Lock()
        self._mail = []
        self._mail_cursor = 0
        self._waits = {}
        self._waits_cursor = 0
        self._marks = {}
        self._marks_cursor = 0
        self._history = History(folder)
        self._stream = f"BUS_{host}"
        self._to_see_again = set()
        self._missing = set()

    async def follow(self):
        while not asyncio.current_task().cancelling():  # nats-py can swallow a cancellation while it connects
            with suppress(OSError, nats.errors.Error):  # The server is down or paused.
                await self.read(timeout=5)
            await asyncio.sleep(_FOLLOW_SEC)

    async def read(self, timeout=_PATIENCE_SEC):
        """The mail is read last, since a record or a mark is written only after the mail that it speaks of."""
        async with self._turn, connection(self._folder, self._host, timeout) as client:
            js = client.jetstream(timeout=timeout)
            self._notice_lost_tails()
            await self._read_waits(client, timeout)
            await self._read_marks(client, timeout)
            await self._read_mail(client, timeout)
            state = (await js.stream_info(self._stream, subjects_filter="mail.*._doctor.>")).state
            held = state.messages - len(state.subjects or ())
        return Store(list(self._mail), list(self._waits.values()), dict(self._marks), held, frozenset(self._missing))

    def _notice_lost_tails(self):
        """After one, it reads everything again."""
        tails = [tail for tail in self._history.news("tail") if tail["host"] == self._host]
        if tails:
            self._mail_cursor = 0
            self._to_see_again = {stored.id for stored in self._mail}
            self._missing.update(message["id"] for tail in tails for message in tail["messages"])

    async def _read_mail(self, client, timeout):
        for message in await scan(client, self._stream, ">", self._mail_cursor, timeout):
            self._mail_cursor = message.seq
            if cast.is_probe(message.subject):
                continue
            stored = _stored(message)
            self._missing.discard(stored.id)
            if stored.id in self._to_see_again:
                self._to_see_again.remove(stored.id)
                continue
            self._mail.append(stored)

    async def _read_waits(self, client, timeout):
        """A task has an open key and an ended one, and the newer counts."""
        for message in await scan(client, "KV_bus_waits", ">", self._waits_cursor, timeout):
            self._waits_cursor = message.seq
            wait = json.loads(message.data)
            self._waits[wait["task_id"]] = wait

    async def _read_marks(self, client, timeout):
        own = f"$KV.bus_marks.{self._host}.>"
        for message in await scan(client, "KV_bus_marks", own, self._marks_cursor, timeout):
            self._marks_cursor = message.seq
            self._marks[message.subject.rpartition(".")[2]] = _mark(message)
