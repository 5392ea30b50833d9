"""Large data for a linked host. It lies in an object store here, and that host asks for it a few chunks at a time.

A copied stream would fill the link and hold up the mail behind it. Each object has a bucket of its own, so a chunk's
number gives its sequence, and deleting the bucket frees the disk at once.
"""

import asyncio
import base64
import json
import re
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from nats import errors
from nats.js import JetStreamContext
from nats.js.api import ObjectInfo, ObjectMeta, ObjectMetaOptions
from nats.js.errors import NotFoundError

from natsbus.core import times
from natsbus.core.address import Site
from natsbus.core.errors import BusError, Unreachable
from natsbus.store.connection import Connection
from natsbus.store.layout import stream_names
from natsbus.store.sources import request_subject
from natsbus.store.stream import Stream

CHUNK_BYTES = 64 * 1024
MAX_CHUNKS = 16
"""How many one request gets."""
_BUCKET = "transfer_"
_STREAM = f"OBJ_{_BUCKET}"
_NAME = re.compile(r"[a-z0-9]{1,64}")
_WRITE_SEC = 15


class Object(NamedTuple):
    name: str = ""
    size: int = 0
    sha256: str = ""

    @classmethod
    def of(cls, info: ObjectInfo) -> "Object":
        digest = base64.urlsafe_b64decode(str(info.digest).partition("=")[2])
        return cls(info.name, info.size or 0, digest.hex())


class Objects:
    """This host's objects."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    @asynccontextmanager
    async def _jetstream(self) -> AsyncIterator[JetStreamContext]:
        client = await self._connection.ready()
        try:
            yield client.jetstream(timeout=_WRITE_SEC)
        except errors.Error as error:
            raise Unreachable(f"The store did not take a transfer: {error}. See the server's log.") from None

    async def find(self, name: str) -> Object | None:
        async with self._jetstream() as jetstream:
            with suppress(NotFoundError):
                bucket = await jetstream.object_store(_BUCKET + name)
                return Object.of(await bucket.get_info(name))
        return None

    async def put(self, name: str, file: Path) -> Object:
        await self.delete(name)  # A crash may have left a part.
        async with self._jetstream() as jetstream:
            bucket = await jetstream.create_object_store(_BUCKET + name)
            with file.open("rb") as content:
                meta = ObjectMeta(options=ObjectMetaOptions(max_chunk_size=CHUNK_BYTES))
                return Object.of(await bucket.put(name, content, meta))

    async def delete(self, name: str) -> None:
        async with self._jetstream() as jetstream:
            with suppress(NotFoundError):
                await jetstream.delete_object_store(_BUCKET + name)

    async def delete_older(self, moment: float) -> None:
        for stream in await stream_names(self._connection):
            if stream.startswith(_STREAM):
                info = await Stream(self._connection, stream).info()
                if times.unstamp(info["created"]) < moment:
                    await self.delete(stream.removeprefix(_STREAM))

    async def chunks(self, name: str, first: int, count: int) -> bytes:
        stream = Stream(self._connection, _STREAM + name)
        found = stream.scan(f"$O.{_BUCKET}{name}.C.>", after=first, until=first + count)
        return b"".join([stored.data async for stored in found])


class Request(NamedTuple):
    host: str
    name: str
    first: int = 0
    chunks: int = 0
    """With none, the object is deleted."""
    patience_sec: float = 1


class Remote:
    """The objects of the other hosts. The hub passes on what one leaf asks of another."""

    def __init__(self, url: Callable[[], str], site: Site) -> None:
        self._connection = Connection(url, f"link.r.{site.host}")  # Replies to it can cross a link.
        self._site = site

    async def aclose(self) -> None:
        await self._connection.aclose()

    async def ask(self, request: Request) -> bytes | None:
        """The answer is empty if the link is down or the object is gone, and None if it is late."""
        site = self._site
        leaf, peer = (request.host, request.host) if site.host == site.hub else (site.host, site.hub)
        subject = request_subject("chunks" if peer == request.host else "relay", leaf, peer)
        return await self._connection.ask(subject, json.dumps(request).encode(), request.patience_sec)

    async def serve(self) -> None:
        """Answer the other hosts, for as long as the connection lasts."""
        lost = asyncio.Event()
        async with aclosing(self):
            self._connection.on_loss.add(lost.set)
            for verb in ("chunks", "relay"):
                await self._connection.answer(request_subject(verb, "*", self._site.host), self._answer)
            await lost.wait()

    async def _answer(self, _: str, question: bytes) -> bytes:
        objects = Objects(self._connection)
        with suppress(BusError, ValueError, TypeError):
            request = Request(*json.loads(question))
            if not _NAME.fullmatch(request.name):
                return b""
            if request.host != self._site.host:
                is_hub = self._site.host == self._site.hub
                return (is_hub and request.host.replace("-", "").isalnum() and await self.ask(request)) or b""
            if request.chunks:
                return await objects.chunks(request.name, request.first, min(request.chunks, MAX_CHUNKS))
            await objects.delete(request.name)
        return b""
