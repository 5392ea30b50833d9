"""One connection to the server: it fails fast, reconnects on demand, and lets no nats-py error out."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any
from urllib.parse import unquote, urlsplit

from nats import errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from natsbus.errors import Refused, Unreachable

PATIENCE_SEC = 1.0
"""How long a call waits for a server that is restarting."""
_SLOW_SEC = 0.4
_ANSWER_SEC = 15
_ELECTION_SEC = 2
_RETRY_SEC = 0.05
_STARVED_SEC = 0.05
_REMEDY = "Start it with `natsbus up`, or check NATSBUS_URL."


class NoResponders(Unreachable):
    """The server is up, and nothing on it serves the subject."""


class _Lost(Exception):
    pass


class _Client(Client):
    on_loss: Callable[["_Client"], None]

    async def _close(self, status: int, do_cbs: bool = True) -> None:
        # nats-py writes what is pending to the dead socket first, and on that error skips the rest of its work.
        self.on_loss(self)
        try:
            with suppress(OSError):
                await super()._close(status, do_cbs)
        finally:
            for subscription in self._subs.values():
                subscription._stop_processing()
            if self._transport:
                self._transport.close()  # type: ignore[no-untyped-call]


class Connection:
    def __init__(self, url: Callable[[], str], inbox_prefix: str = "_INBOX") -> None:
        """`url` is asked anew at each connect, since a restarted node may have moved."""
        self.generation = 0
        """Rises with each new connection. Subscriptions and caches last for one generation."""
        self.on_loss: set[Callable[[], None]] = set()
        self.before_write: Callable[[], None] = lambda: None
        self.clustered = False
        self.max_payload = 0
        self._url = url
        self._inbox = f"{inbox_prefix}.{os.urandom(8).hex()}"
        self._client: _Client | None = None
        self._others: list[str] = []
        self._connecting = asyncio.Lock()
        self._numbers = count()
        self._pending: dict[str, tuple[asyncio.Future[list[Msg]], list[Msg] | None]] = {}
        self._probe: asyncio.Task[None] | None = None
        self._closed = False

    @property
    def connected(self) -> bool:
        return self._client is not None

    async def ready(self, give_up: float | None = None) -> Client:
        if self._client:
            return self._client
        give_up, excused = give_up or time.monotonic() + PATIENCE_SEC, False
        while True:
            if self._closed:
                raise Unreachable("This connection to the bus is closed. Connect again.")
            servers, credentials = _parse(self._url())
            deadline = max(give_up, time.monotonic() + _SLOW_SEC)
            try:
                async with asyncio.timeout(deadline - time.monotonic()), self._connecting:
                    with _cancellable():
                        return self._client or await self._connect(servers, credentials)
            except (OSError, errors.Error) as error:
                if "authorization" in str(error).lower():
                    raise Unreachable(
                        f"{servers[0]} refused the credentials. Check NATSBUS_URL, or run `natsbus up`."
                    ) from None
                if time.monotonic() > deadline + _STARVED_SEC and not excused:
                    excused = True  # this process was not running, which says nothing about the server
                elif time.monotonic() + _RETRY_SEC >= give_up:
                    raise Unreachable(f"The bus at {servers[0]} does not answer. {_REMEDY}") from None
            await asyncio.sleep(_RETRY_SEC)

    async def _connect(self, servers: list[str], credentials: dict[str, Any]) -> Client:
        client = _Client()
        client.on_loss = self._lose
        try:
            await client.connect(
                list(dict.fromkeys(servers + self._others)),
                name="natsbus",
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                error_cb=_ignore,
                **credentials,
            )
            await client.subscribe(f"{self._inbox}.*", cb=self._on_reply)
        except BaseException:
            await _discard(client)
            raise
        self._client, self.max_payload = client, client.max_payload
        self.generation += 1
        return client

    def _lose(self, client: _Client) -> None:
        if client is not self._client:
            return
        self._client = None
        self._others = [url.geturl() for url in client.discovered_servers]
        for future, _ in self._pending.values():
            if not future.done():
                future.set_exception(_Lost())
        for callback in list(self.on_loss):
            callback()

    async def aclose(self) -> None:
        self._closed = True
        if self._probe:
            self._probe.cancel()
        if self._client:
            await _discard(self._client)

    async def request(
        self, subject: str, data: bytes = b"", headers: dict[str, str] | None = None, *, batch: bool = False
    ) -> list[Msg]:
        """The reply, or with `batch` the replies up to and including a status.

        The request is repeated across a short outage, so it must be safe to repeat.
        """
        give_up = time.monotonic() + (_ANSWER_SEC if self.clustered else PATIENCE_SEC)
        uncertain = False
        while True:
            try:
                client = await self.ready(min(give_up, time.monotonic() + PATIENCE_SEC))
                timeout = _ELECTION_SEC if self.clustered else _ANSWER_SEC
                replies = await self._exchange(client, subject, data, headers, batch, timeout)
                if status(replies[-1]) != "503":
                    return replies
                failure: Unreachable = NoResponders(f"The server has no natsbus store. {_REMEDY}")
            except _Lost:
                uncertain = True
                failure = Unreachable(f"The bus stopped answering. {_REMEDY}")
            except Unreachable as error:
                error.uncertain = uncertain
                raise
            if time.monotonic() >= give_up:
                failure.uncertain = uncertain
                raise failure
            await asyncio.sleep(_RETRY_SEC)

    async def ask(self, subject: str, data: bytes, timeout: float) -> bytes | None:
        """One try at a request. Empty if nobody serves the subject, and None if no answer comes in time."""
        try:
            (reply,) = await self._exchange(await self.ready(), subject, data, None, False, timeout)
        except _Lost:
            return None
        return reply.data

    async def _exchange(
        self,
        client: Client,
        subject: str,
        data: bytes,
        headers: dict[str, str] | None,
        batch: bool,
        timeout: float,
    ) -> list[Msg]:
        if len(data) > self.max_payload - 512:  # with headers, a payload at the limit drops the connection
            raise Refused(f"The server takes at most {self.max_payload} bytes. Raise its max_payload to 8MB.")
        loop = asyncio.get_running_loop()
        inbox = f"{self._inbox}.{next(self._numbers)}"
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
            if not future.cancel() and not future.cancelled():
                future.exception()

    async def _on_reply(self, reply: Msg) -> None:
        future, batch = self._pending.get(reply.subject, (None, None))
        if future is None or future.done():
            return
        if batch is None or status(reply):
            future.set_result([*(batch or ()), reply])
        else:
            batch.append(reply)

    def _on_slow(self, future: asyncio.Future[list[Msg]], deadline: float) -> None:
        """A slow disk is worth waiting for and a frozen server is not. A ping tells them apart."""
        if future.done():
            return
        loop = asyncio.get_running_loop()
        if loop.time() >= deadline:
            future.set_exception(_Lost())
            return
        loop.call_later(_SLOW_SEC, self._on_slow, future, deadline)
        if self._client and (self._probe is None or self._probe.done()):
            self._probe = loop.create_task(self._drop_if_frozen(self._client))

    async def _drop_if_frozen(self, client: _Client) -> None:
        heard = client.stats["in_msgs"]
        try:
            await client.flush(1)
        except (OSError, errors.Error):
            if client.stats["in_msgs"] == heard:
                await _discard(client)

    async def publish(self, subject: str, data: bytes = b"") -> None:
        """At most once."""
        if self._client:
            with suppress(errors.Error):
                await self._client.publish(subject, data)

    async def answer(self, subject: str, reply: Callable[[str, bytes], Awaitable[bytes]]) -> None:
        """Serve requests on a subject, for as long as this connection lasts."""

        async def on_request(request: Msg) -> None:
            if request.reply:
                await self.publish(request.reply, await reply(request.subject, request.data))

        await self.subscribe(subject, on_request)

    async def subscribe(self, subject: str, callback: Callable[[Msg], Awaitable[None]]) -> Subscription:
        try:
            return await (await self.ready()).subscribe(subject, cb=callback)
        except errors.Error:
            raise Unreachable(f"The bus stopped answering. {_REMEDY}") from None


def status(reply: Msg) -> str | None:
    """The server's own status code. A stored message that has such a header also has a sequence."""
    headers = reply.headers
    return headers.get("Status") if headers and "Nats-Sequence" not in headers else None


def public_url(url: str) -> str:
    """The address without its secret."""
    return ",".join(_parse(url)[0])


def _parse(url: str) -> tuple[list[str], dict[str, Any]]:
    """Split off the credentials, so that they also serve for cluster members that are discovered later."""
    servers, credentials = [], {}
    for typed in url.split(","):
        try:
            parts = urlsplit(typed.strip() if "://" in typed else f"nats://{typed.strip()}")
            valid = parts.scheme in ("nats", "tls") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise Refused("NATSBUS_URL is not a server address. Write nats://[token@]host:port.")
        servers.append(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}")
        if parts.username and parts.password:
            credentials = {"user": unquote(parts.username), "password": unquote(parts.password)}
        elif parts.username:
            credentials = {"token": unquote(parts.username)}
    return servers, credentials


@contextmanager
def _cancellable() -> Iterator[None]:
    """Connecting can swallow a cancellation, and whoever waits for the task to end would then wait for ever."""
    task = asyncio.current_task()
    before = task.cancelling() if task else 0
    try:
        yield
    finally:
        if task and task.cancelling() > before:
            raise asyncio.CancelledError


async def _discard(client: Client) -> None:
    with suppress(OSError, errors.Error):
        await asyncio.wait_for(client.close(), 0.2)


async def _ignore(_: Exception) -> None:
    """The failed call reports the fault; nats-py would log a traceback."""
