"""A call that runs here for a caller at the other end of a socket."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from typing import Any

from natsbus.bus import attempts
from natsbus.bus.attempts import Attempt
from natsbus.bus.host import Host
from natsbus.home.folder import Home
from natsbus.ipc import protocol
from natsbus.ipc.hosts import Hosts
from natsbus.ipc.invocation import HandBack, Invocation, Lines
from natsbus.ipc.request import Request

Face = Callable[[Invocation], Awaitable[int]]
"""Runs a call, and gives its exit code."""

_MOST_WAITING_BYTES = 2 * protocol.MAX_FRAME_BYTES
"""A caller that has sent this much more than its call has read is dropped."""


async def read_frame(reader: asyncio.StreamReader, limit: int) -> tuple[bytes, bytes]:
    """The kind and the payload. Raises `EOFError` at the end, and `ValueError` for a payload over the limit."""
    header = await reader.readexactly(protocol.HEADER_BYTES)
    size = int.from_bytes(header[1:])
    if size > limit:
        raise ValueError(f"A frame of {size} bytes is over the limit of {limit}.")
    return header[:1], await reader.readexactly(size)


class RemoteCall(Invocation):
    def __init__(
        self, request: Request, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, hosts: Hosts, in_node: bool
    ) -> None:
        self.in_node = in_node
        self.arguments = request.arguments
        self.caller = request.caller
        self.columns = request.columns
        self.began = time.monotonic()
        self.has_moved = False
        """Whether the caller goes on elsewhere, so that the end of this call is no sign of its own end."""
        self.attempt = Attempt(request.key, request.repeats, lambda: self.has_moved)
        if in_node:
            self.attempt.hand_back = self._hand_back
        self._work: asyncio.Task[None] | None = None
        self._reader = reader
        self._writer = writer
        self._hosts = hosts
        self._inbox: asyncio.Queue[bytes] = asyncio.Queue()
        self._waiting_bytes = 0
        self._unsent = bytearray()
        self._in_conversation = False

    async def serve(self, face: Face) -> None:
        """Run the call to its end, or until its caller goes."""
        work = self._work = asyncio.create_task(self._run(face))
        listening = asyncio.create_task(self._listen())
        try:
            await asyncio.wait([work, listening], return_when=asyncio.FIRST_COMPLETED)
        finally:
            work.cancel()
            listening.cancel()
            await asyncio.wait([work, listening])
        for task in (work, listening):
            if not task.cancelled():
                task.result()

    async def _run(self, face: Face) -> None:
        attempts.begin(self.attempt)
        try:
            code = await face(self)
        except HandBack:
            self._unsent.clear()
            self._send(protocol.HAND_BACK)
        else:
            self._send(protocol.EXIT, b"%d" % code)

    def _hand_back(self) -> None:
        """End a call that has begun, from whichever of its tasks finds that it is too heavy for the node."""
        if self.has_moved or self._work is None:
            return
        self._unsent.clear()
        self._send(protocol.HAND_BACK, b"begun")
        self.has_moved = True
        self._writer.close()
        self._work.cancel()

    async def _listen(self) -> None:
        """Read until the caller goes. This answers pings however long the call takes."""
        while True:
            try:
                kind, payload = await read_frame(self._reader, protocol.MAX_FRAME_BYTES)
            except EOFError:
                return
            if kind == protocol.MOVING:
                self.has_moved = True
                return
            if kind == protocol.PING:
                if not self._writer.transport.get_write_buffer_size():  # Otherwise the caller has enough to read.
                    self._writer.write(protocol.frame(protocol.PONG))
            elif kind in (protocol.INPUT, protocol.PRINTED, protocol.LINE):
                self._waiting_bytes += protocol.HEADER_BYTES + len(payload)
                if self._waiting_bytes > _MOST_WAITING_BYTES:
                    raise ValueError("The caller sends more than its call reads.")
                self._inbox.put_nowait(payload)
            else:
                raise ValueError(f"There is no frame of the kind {kind!r}.")

    async def _receive(self) -> bytes:
        payload = await self._inbox.get()
        self._waiting_bytes -= protocol.HEADER_BYTES + len(payload)
        return payload

    def _send(self, kind: bytes, payload: bytes = b"") -> None:
        """Send a frame, after whatever has been written."""
        # A call that is cancelled because its caller moves must not answer. The next attempt does that.
        if not (self.has_moved or self._writer.is_closing()):
            self._writer.write(bytes(self._unsent) + protocol.frame(kind, payload))
        self._unsent.clear()

    def write(self, text: str) -> None:
        self._keep(protocol.OUTPUT, text)

    def write_error(self, text: str) -> None:
        if self._in_conversation:
            self._send(protocol.ERRORS, protocol.encode(text))
        else:
            self._keep(protocol.ERRORS, text)

    def _keep(self, kind: bytes, text: str) -> None:
        if len(self._unsent) + len(text) > protocol.MAX_TEXT_BYTES:
            self._hand_back()
            raise asyncio.CancelledError
        self._unsent += protocol.frame(kind, protocol.encode(text))

    async def flush(self, earned: int | None = None) -> None:
        self._send(protocol.FLUSH, b"" if earned is None else b"%d" % earned)
        await self._receive()

    async def read_input(self, limit: int) -> bytes:
        self._send(protocol.READ, b"%d" % limit)
        return await self._receive()

    async def read_hook_input(self) -> bytes:
        self._send(protocol.READ_HOOK)
        return await self._receive()

    def lines(self, home: Home) -> Lines:
        if not self._hosts.serves(home):
            raise HandBack
        self._in_conversation = True
        self._send(protocol.LINE)  # The empty line tells the relay that it is served.
        return Lines(self._incoming_lines(), self._write_line)

    async def _incoming_lines(self) -> AsyncIterator[str]:
        while True:
            key, repeats, line = (await self._receive()).decode(errors="replace").split(" ", 2)
            # The task that handles a line starts from the context of the task that has read it.
            attempts.begin(replace(self.attempt, key=key, repeats=repeats == "1"))
            yield line

    async def _write_line(self, line: str) -> None:
        self._send(protocol.LINE, line.encode(errors="replace"))
        await self._writer.drain()

    def host(self, home: Home) -> AbstractAsyncContextManager[Host]:
        return self._hosts.of(home)

    async def until_signal(self, work: Coroutine[Any, Any, None]) -> None:
        await work  # At a signal the caller hangs up, which cancels the call.
