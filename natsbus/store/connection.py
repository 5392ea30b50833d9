"""One connection to the server: it fails fast, reconnects on demand, and lets no nats-py error out."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from itertools import count
from typing import Any

from nats import errors
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from natsbus.core.errors import Refused, Sandboxed, Unreachable
from natsbus.store.nats_client import NatsClient, cancellable, refused_credentials
from natsbus.store.urls import Servers, parse_url

PATIENCE_SEC = 1.0
"""How long a call waits for a server that is restarting."""
_SLOW_SEC = 0.4
"""After this long with no answer, the server is pinged. It is also the least time that a try at connecting gets."""
_ANSWER_SEC = 15
"""How long a request waits for a server that still answers pings."""
_ELECTION_SEC = 2
"""How long one try waits in a cluster, which drops requests while it elects a leader."""
_RETRY_SEC = 0.05
_STARVED_SEC = 0.05
"""A timeout that fires later than this shows that the process was not running."""
_HEADER_BYTES = 512
"""Headers count towards the server's limit, and it drops a connection that exceeds the limit."""
_NO_RESPONDERS = "503"
_SANDBOXED = (
    "A sandbox, such as the one around an agent client's shell, forbids this command to connect to the bus. "
    "Use natsbus's MCP tools, which run outside it."
)
_REMEDY = "Start it with `natsbus up`, or check NATSBUS_URL."
_NEW_CREDENTIALS = "Check NATSBUS_URL, or run `natsbus up`."
_STOPPED = f"The bus stopped answering. {_REMEDY}"
OVERLOADED = "The bus is running, but has more to write than its disk keeps up with. See `natsbus doctor`."


class NoResponders(Unreachable):
    """The server is up, and nothing on it serves the subject."""


class _Lost(Exception):
    """No reply will come. The server may have acted on the request all the same."""


class _Late(_Lost):
    """The time is up, although the server still answers pings."""


class Connection:
    def __init__(self, url: Callable[[], str], inbox_prefix: str = "_INBOX") -> None:
        """`url` is asked anew at each connect, since a restarted node may have moved."""
        self.generation = 0
        """Rises with each new connection. Subscriptions and caches last for one generation."""
        self.on_loss: set[Callable[[], None]] = set()
        self.before_write: Callable[[], None] = lambda: None
        """Streams call this before they store anything. It raises to forbid the write."""
        self.acknowledged: Callable[[str, int], None] = lambda _stream, _seq: None
        """Streams call this with each sequence that the server has stored."""
        self.deleting: Callable[[str], None] = lambda _stream: None
        """Streams call this before and after they delete anything, so that it is not taken for a loss."""
        self.clustered = False
        self.max_payload = 0
        self._url = url
        self._inbox = f"{inbox_prefix}.{os.urandom(8).hex()}"
        self._client: NatsClient | None = None
        self._discovered: list[str] = []
        """The other members of the cluster, as the last server told of them."""
        self._connecting = asyncio.Lock()
        self._request_numbers = count()
        self._pending: dict[str, tuple[asyncio.Future[list[Msg]], list[Msg] | None]] = {}
        """For each request's reply subject: its result, and the replies so far if it asked for a batch."""
        self._ping: asyncio.Task[None] | None = None
        self._closed = False
        self._background: set[asyncio.Task[None]] = set()

    @property
    def connected(self) -> bool:
        return self._client is not None

    async def ready(self, give_up: float | None = None) -> NatsClient:
        """Connect if need be. It tries at least once, and then until `give_up` on the monotonic clock."""
        if self._client:
            return self._client
        if not give_up:
            give_up = time.monotonic() + PATIENCE_SEC
        excused = False
        refused_before = False
        while True:
            if self._closed:
                raise Unreachable("This connection to the bus is closed. Connect again.")
            servers = parse_url(self._url())
            deadline = max(give_up, time.monotonic() + _SLOW_SEC)
            try:
                async with asyncio.timeout(deadline - time.monotonic()), self._connecting:
                    with cancellable():
                        # Another call may have connected while this one waited for the lock.
                        return self._client or await self._connect(servers)
            except PermissionError:
                raise Sandboxed(_SANDBOXED) from None
            except (OSError, errors.Error) as error:
                address = servers.addresses[0]
                starved = time.monotonic() > deadline + _STARVED_SEC
                if refused_credentials(error):
                    if refused_before:
                        raise Unreachable(f"{address} refused the credentials. {_NEW_CREDENTIALS}") from None
                    # A server that reloads its settings refuses whoever has not logged in yet, so once proves nothing.
                    refused_before = True
                elif starved and not excused:
                    # This process was not running, which says nothing about the server. It gets one more try.
                    excused = True
                elif time.monotonic() + _RETRY_SEC >= give_up:
                    raise Unreachable(f"The bus at {address} does not answer. {_REMEDY}") from None
            await asyncio.sleep(_RETRY_SEC)

    async def _connect(self, servers: Servers) -> NatsClient:
        addresses = list(dict.fromkeys(servers.addresses + self._discovered))
        client = NatsClient(on_loss=self._lose)
        try:
            await client.connect_once(addresses, servers.credentials)
            await client.subscribe(f"{self._inbox}.*", cb=self._on_reply)
        except BaseException:
            await client.discard()
            raise
        self._client = client
        self.max_payload = client.max_payload
        self.generation += 1
        return client

    def _lose(self, client: NatsClient) -> None:
        """Fail the requests in flight, and tell whoever listens for a loss."""
        if client is not self._client:
            return
        self._client = None
        self._discovered = [url.geturl() for url in client.discovered_servers]
        for future, _ in self._pending.values():
            if not future.done():
                future.set_exception(_Lost())
        for callback in list(self.on_loss):
            callback()

    def in_background(self, chore: Coroutine[Any, Any, None]) -> None:
        """Start some tidying that nobody waits for. An outage makes it needless."""

        async def run() -> None:
            with suppress(Unreachable):
                await chore

        task = asyncio.create_task(run())
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    async def aclose(self) -> None:
        self._closed = True
        if self._ping:
            self._ping.cancel()
        if self._client:
            await self._client.discard()

    async def request(
        self, subject: str, data: bytes = b"", headers: dict[str, str] | None = None, *, batch: bool = False
    ) -> list[Msg]:
        """Give the reply, or with `batch` all the replies up to and including a status.

        The request is repeated across a short outage, so it must be safe to repeat.
        """
        patience = _ANSWER_SEC if self.clustered else PATIENCE_SEC
        give_up = time.monotonic() + patience
        uncertain = False
        while True:
            try:
                client = await self.ready(min(give_up, time.monotonic() + PATIENCE_SEC))
                timeout = _ELECTION_SEC if self.clustered else _ANSWER_SEC
                replies = await self._exchange(client, subject, data, headers, batch, timeout)
                if status(replies[-1]) != _NO_RESPONDERS:
                    return replies
                failure: Unreachable = NoResponders(f"The server has no natsbus store. {_REMEDY}")
            except _Lost as lost:
                uncertain = True
                overloaded = isinstance(lost, _Late) and not self.clustered
                failure = Unreachable(OVERLOADED if overloaded else _STOPPED)
            except Unreachable as error:
                error.uncertain = uncertain
                raise
            if time.monotonic() >= give_up:
                failure.uncertain = uncertain
                raise failure
            await asyncio.sleep(_RETRY_SEC)

    async def ask(self, subject: str, data: bytes, timeout: float) -> bytes | None:
        """Try a request once. The answer is empty if nobody serves the subject, and None if none comes in time."""
        client = await self.ready()
        try:
            (reply,) = await self._exchange(client, subject, data, headers=None, batch=False, timeout=timeout)
        except _Lost:
            return None
        return reply.data

    async def _exchange(
        self,
        client: NatsClient,
        subject: str,
        data: bytes,
        headers: dict[str, str] | None,
        batch: bool,
        timeout: float,
    ) -> list[Msg]:
        if len(data) > self.max_payload - _HEADER_BYTES:
            raise Refused(f"The server takes at most {self.max_payload} bytes. Raise its max_payload to 8MB.")
        loop = asyncio.get_running_loop()
        inbox = f"{self._inbox}.{next(self._request_numbers)}"
        future: asyncio.Future[list[Msg]] = loop.create_future()
        self._pending[inbox] = (future, [] if batch else None)
        timer = loop.call_later(_SLOW_SEC, self._on_slow, future, loop.time() + timeout)
        try:
            await client.publish(subject, data, inbox, headers)
            return await future
        except errors.Error:
            raise _Lost from None
        finally:
            timer.cancel()
            del self._pending[inbox]
            future.cancel()
            if not future.cancelled():
                # The future may have failed before it was awaited. asyncio logs an error that nobody has fetched.
                future.exception()

    async def _on_reply(self, reply: Msg) -> None:
        pending = self._pending.get(reply.subject)
        if pending is None:
            return
        future, batch = pending
        if future.done():
            return
        if batch is None:
            future.set_result([reply])
            return
        batch.append(reply)
        if status(reply):
            future.set_result(batch)

    def _on_slow(self, future: asyncio.Future[list[Msg]], deadline: float) -> None:
        """A slow disk is worth waiting for and a frozen server is not. A ping tells them apart."""
        if future.done():
            return
        loop = asyncio.get_running_loop()
        if loop.time() >= deadline:
            future.set_exception(_Late())
            return
        timer = loop.call_later(_SLOW_SEC, self._on_slow, future, deadline)
        future.add_done_callback(lambda _: timer.cancel())  # The timer would keep a large reply in memory.
        pinging = self._ping is not None and not self._ping.done()
        if self._client and not pinging:
            self._ping = loop.create_task(self._drop_if_frozen(self._client))

    async def _drop_if_frozen(self, client: NatsClient) -> None:
        """Drop the connection if the server leaves a ping unanswered, and sends nothing else meanwhile."""
        heard_before = client.heard
        try:
            await client.flush(1)
        except (OSError, errors.Error):
            if client.heard == heard_before:
                await client.discard()

    async def publish(
        self, subject: str, data: bytes = b"", headers: dict[str, str] | None = None, reply: str = ""
    ) -> None:
        """Publish at most once. With no connection the message is dropped."""
        if self._client:
            with suppress(errors.Error):
                await self._client.publish(subject, data, reply, headers)

    async def answer(self, subject: str, reply: Callable[[str, bytes], Awaitable[bytes]]) -> None:
        """Serve requests on a subject, for as long as this connection lasts."""

        async def on_request(request: Msg) -> None:
            if request.reply:
                data = await reply(request.subject, request.data)
                await self.publish(request.reply, data)

        await self.subscribe(subject, on_request)

    async def subscribe(self, subject: str, callback: Callable[[Msg], Awaitable[None]]) -> Subscription:
        """Listen to a subject, for as long as this connection lasts."""
        try:
            client = await self.ready()
            return await client.subscribe(subject, cb=callback)
        except errors.Error:
            raise Unreachable(_STOPPED) from None


def status(reply: Msg) -> str | None:
    """The server's own status code, if the reply is one.

    A stored message can have a `Status` header too. It is told apart by its sequence.
    """
    headers = reply.headers
    if not headers or "Nats-Sequence" in headers:
        return None
    return headers.get("Status")


def public_url(url: str) -> str:
    """The address without its secret."""
    return ",".join(parse_url(url).addresses)
