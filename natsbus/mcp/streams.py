"""This process's standard input and output, as the lines of one MCP client."""

import asyncio
import fcntl
import os
import select
import stat
import termios
from collections.abc import AsyncIterator
from contextlib import suppress
from weakref import WeakValueDictionary

from natsbus.ipc import jsonrpc
from natsbus.mcp import answers
from natsbus.mcp.answers import Answer


class StandardStreams:
    def __init__(self) -> None:
        self._input = os.fdopen(os.dup(0), "rb")
        self._output = os.fdopen(os.dup(1), "wb")
        # Nothing else in this process or its children may take the client's lines, or print among them.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._batches = jsonrpc.Batches()
        self._turn_to_write = asyncio.Lock()
        self._unwritten_bytes = 0
        self._answers: WeakValueDictionary[jsonrpc.Identifier, Answer] = WeakValueDictionary()
        """The answers that a call or a chat handle still cares about."""

    async def incoming(self) -> AsyncIterator[str]:
        while line := await asyncio.to_thread(self._input.readline):
            for single in self._batches.split(line):
                self._note(jsonrpc.parse(single))
                yield single.decode(errors="replace")
            await self.flush()

    def _note(self, message: dict[str, object]) -> None:
        cancelled = jsonrpc.cancelled_by(message)
        if cancelled is not None:
            self._batches.answer(cancelled)
            if cancelled in self._answers:
                self._answers[cancelled].abandoned.set()
        elif "method" in message:
            answer = Answer(is_waiting=self._has_unread_output)
            self._answers[jsonrpc.identifier_of(message)] = answer
            answers.begin(answer)

    async def write(self, line: str) -> None:
        data = line.encode(errors="replace")
        message = jsonrpc.parse(data)
        identifier = jsonrpc.answered_by(message)
        self._batches.answer(identifier, data)
        if "result" in message and identifier in self._answers:
            self._answers[identifier].is_sent = True
        await self.flush()

    async def flush(self, *, is_last: bool = False) -> None:
        output = self._batches.take_output(is_last=is_last)
        if not output:
            return
        # If the write fails or is cancelled, its bytes stay counted, so that no answer passes for received.
        self._unwritten_bytes += len(output)
        with suppress(ConnectionError):  # The client is gone, and the end of its input will end the server.
            async with self._turn_to_write:
                await asyncio.to_thread(self._print, output)
            self._unwritten_bytes -= len(output)

    def _print(self, output: bytes) -> None:
        self._output.write(output)
        self._output.flush()

    def _has_unread_output(self) -> bool:
        if self._batches.holds_answers or self._unwritten_bytes:
            return True
        return _has_unread(self._output.fileno())


def _has_unread(descriptor: int) -> bool:
    """Whether the reader of a pipe or a socket may have left some of what was written to it."""
    status = os.fstat(descriptor)
    if stat.S_ISFIFO(status.st_mode):
        # macOS gives the count as the pipe's size, and Linux on request.
        return status.st_size > 0 or _counts_bytes(descriptor, termios.FIONREAD)
    if stat.S_ISSOCK(status.st_mode):
        # A socket becomes readable when its other end closes, which also discards what was unread.
        closed, _, _ = select.select([descriptor], [], [], 0)
        return bool(closed) or _counts_bytes(descriptor, termios.TIOCOUTQ)
    return False


def _counts_bytes(descriptor: int, request: int) -> bool:
    with suppress(OSError):  # macOS keeps no count for a socket.
        return any(fcntl.ioctl(descriptor, request, bytes(4)))
    return False
