"""A call that runs here for a caller at the other end of a socket."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from typing import Any

from natsbus.bus.attempts import Attempt
from natsbus.bus.host import Host
from natsbus.home.folder import Home
from natsbus.ipc import jsonrpc, protocol
from natsbus.ipc.hosts import Hosts
from natsbus.ipc.invocation import Invocation, Lines
from natsbus.ipc.request import Request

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
        self._reader = reader
        self._writer = writer
        self._hosts = hosts
        self._inbox: asyncio.Queue[bytes] = asyncio.Queue()
        self._waiting_bytes = 0
        self._unsent = bytearray()
        self._in_conversation = False
        self._tool_calls: dict[str, Attempt] = {}
        """The unanswered ones, by their id."""

    async def serve(self, run: Callable[[], Awaitable[int]]) -> None:
        """Run the call to its end, or until its caller goes."""
        work = asyncio.create_task(self._run(run))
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

    async def _run(self, run: Callable[[], Awaitable[int]]) -> None:
        code = await run()
        self._send(protocol.EXIT, b"%d" % code)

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
        self._unsent += protocol.frame(kind, payload)
        self._pass_on()

    def _pass_on(self) -> None:
        # A call that is cancelled because its caller moves must not answer. The next attempt does that.
        if not (self.has_moved or self._writer.is_closing()):
            self._writer.write(bytes(self._unsent))
        self._unsent.clear()

    def write(self, text: str) -> None:
        self._unsent += protocol.frame(protocol.OUTPUT, protocol.encode(text))

    def write_error(self, text: str) -> None:
        self._unsent += protocol.frame(protocol.ERRORS, protocol.encode(text))
        if self._in_conversation:
            self._pass_on()

    async def drain(self) -> None:
        self._pass_on()
        await self._writer.drain()

    async def flush(self, earned: int | None = None) -> None:
        self._send(protocol.FLUSH, b"" if earned is None else b"%d" % earned)
        await self._receive()

    async def read_input(self, limit: int) -> bytes:
        self._send(protocol.READ, b"%d" % limit)
        return await self._receive()

    async def read_hook_input(self) -> bytes:
        self._send(protocol.READ_HOOK)
        return await self._receive()

    def lines(self) -> Lines:
        self._in_conversation = True
        self._send(protocol.LINE)  # The empty line tells the relay that it is served.
        return Lines(self._incoming_lines(), self._write_line, self._attempt_of)

    async def _incoming_lines(self) -> AsyncIterator[str]:
        while True:
            key, repeats, line = (await self._receive()).split(b" ", 2)
            message = jsonrpc.parse(line)
            if message.get("method") == "tools/call":
                attempt = replace(self.attempt, key=key.decode(), repeats=repeats == b"1")
                self._tool_calls[str(jsonrpc.identifier_of(message))] = attempt
            self._tool_calls.pop(str(jsonrpc.cancelled_by(message)), None)
            del message  # It may be large, and the next line may be long in coming.
            yield line.decode(errors="replace")

    def _attempt_of(self, request_id: str) -> Attempt:
        return self._tool_calls.get(request_id) or Attempt()

    async def _write_line(self, line: str) -> None:
        data = line.encode(errors="replace")
        self._tool_calls.pop(str(jsonrpc.answered_by(jsonrpc.parse(data))), None)
        self._send(protocol.LINE, data)
        await self._writer.drain()

    def host(self, home: Home) -> AbstractAsyncContextManager[Host]:
        return self._hosts.of(home)

    async def until_signal(self, work: Coroutine[Any, Any, None]) -> None:
        await work  # At a signal the caller hangs up, which cancels the call.
