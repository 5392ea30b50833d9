"""Serving one client over standard input and output."""

import asyncio
import os
import signal
import sys
from collections.abc import Collection

from natsbus.errors import BusError
from natsbus.mcp import bus_tools, legacy_tools
from natsbus.mcp.caller import Caller
from natsbus.mcp.tool import server

_SETS = {"bus": bus_tools.tools, "legacy": legacy_tools.tools}


async def serve(caller: Caller, tool_sets: Collection[str]) -> None:
    tools = [tool for name, make in _SETS.items() if name in tool_sets for tool in make(caller)]
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    arriving = asyncio.create_task(_arrive(caller))
    serving = asyncio.create_task(
        server(tools, bus_tools.INSTRUCTIONS).run_stdio_async(show_banner=False, log_level="ERROR")
    )
    serving.add_done_callback(lambda _: stop.set())
    await stop.wait()
    arriving.cancel()
    await caller.close()
    if not serving.done():
        os._exit(0)  # a thread is blocked on standard input, and would keep the process alive
    serving.result()


async def _arrive(caller: Caller) -> None:
    """Be online before the first call."""
    try:
        await caller.bus()
    except (BusError, OSError) as error:
        print(f"natsbus: {error}", file=sys.stderr)
