"""A call that runs in the caller's own process."""

import asyncio
import signal
import sys
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any

from natsbus.bus.attempts import Attempt
from natsbus.bus.host import Host
from natsbus.home.folder import Home
from natsbus.home.surroundings import this_process
from natsbus.ipc.call import Call
from natsbus.ipc.connection import terminal_columns
from natsbus.ipc.invocation import Invocation


class LocalCall(Invocation):
    def __init__(self, call: Call) -> None:
        """`call` has what an attempt in the node has left: its key, and any input that it has read."""
        self.arguments = call.arguments
        self.caller = this_process()
        self.columns = terminal_columns()
        self.began = call.began
        self._input = call.input
        self.attempt = Attempt(call.key, repeats=True) if call.repeats else Attempt()

    def write(self, text: str) -> None:
        print(text, end="", flush=text.endswith("\n"))

    def write_error(self, text: str) -> None:
        print(text, end="", file=sys.stderr, flush=True)

    async def drain(self) -> None:
        pass

    async def flush(self, earned: int | None = None) -> None:
        print(end="", flush=True)

    async def read_input(self, limit: int) -> bytes:
        # The event loop's own handler would wait for the read to end, so Ctrl-C would do nothing.
        handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            return self._input.whole(limit)
        finally:
            signal.signal(signal.SIGINT, handler)

    async def read_hook_input(self) -> bytes:
        return self._input.of_hook()

    def lines(self) -> None:
        return None

    @asynccontextmanager
    async def host(self, home: Home) -> AsyncIterator[Host]:
        host = Host(home)
        try:
            yield host
        finally:
            await host.close()

    async def until_signal(self, work: Coroutine[Any, Any, None]) -> int | None:
        return await until_signal(work)


async def until_signal(work: Coroutine[Any, Any, None]) -> int | None:
    """Run work until it ends or a signal cancels it. Gives the signal's number, if one came."""
    task = asyncio.create_task(work)
    received = None

    def stop(number: int) -> None:
        nonlocal received
        received = number
        task.cancel()

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stop, number)
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()
    return received
