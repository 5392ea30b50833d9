"""Serving one client that speaks MCP in lines, on standard input and output or through the relay."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection
from typing import Any, cast

from fastmcp import FastMCP
from mcp.server.stdio import stdio_server

from natsbus.core.errors import BusError
from natsbus.ipc.invocation import Lines
from natsbus.mcp import bus_tools, channel_tools, chat_tools, legacy_tools
from natsbus.mcp.chat_handles import Handles
from natsbus.mcp.server_session import ServerSession
from natsbus.mcp.streams import StandardStreams
from natsbus.mcp.tool import server


async def serve(
    served: ServerSession, tool_sets: Collection[str], lines: Lines | None, remark: Callable[[str], None]
) -> None:
    """Serve the named sets of tools (`bus`, `legacy`, `chat`) until the client leaves."""
    handles = Handles(served.host)
    mcp_server = _server_with(served, handles, tool_sets)
    arriving = None
    # The chat tools do not use the server's own session, because each call names its handle.
    if "bus" in tool_sets or "legacy" in tool_sets:
        arriving = asyncio.create_task(_arrive(served, remark))
    try:
        if lines:
            await _run_on(mcp_server, lines)
        else:
            streams = StandardStreams()
            # The MCP library fails if a signal cancels it in the middle of a line, so it is left to the exit.
            await asyncio.shield(_run_on(mcp_server, Lines(streams.incoming(), streams.write)))
            await streams.flush(is_last=True)
    finally:
        if arriving:
            arriving.cancel()
        await handles.confirm_all()
        await served.close()


async def warm_up() -> None:
    """fastmcp does a quarter of its imports only when its first server starts."""
    async with server([], "")._lifespan_manager():
        pass


class _AsFile:
    """Lines in the shape of the files that the MCP library reads and writes."""

    def __init__(self, lines: Lines) -> None:
        self._incoming = lines.incoming
        self.write = lines.write

    def __aiter__(self) -> AsyncIterator[str]:
        return self._incoming

    async def flush(self) -> None:
        pass


async def _run_on(mcp_server: FastMCP, lines: Lines) -> None:
    """What `run_stdio_async` does. fastmcp has no public way to give that other streams."""
    file = cast(Any, _AsFile(lines))
    protocol = mcp_server._mcp_server
    async with mcp_server._lifespan_manager(), stdio_server(file, file) as (incoming, outgoing):
        await protocol.run(incoming, outgoing, protocol.create_initialization_options())


def _server_with(served: ServerSession, handles: Handles, tool_sets: Collection[str]) -> FastMCP:
    tools = []
    instructions = []
    if "bus" in tool_sets:
        tools += bus_tools.tools(served) + channel_tools.tools(served)
        instructions.append(bus_tools.INSTRUCTIONS)
    if "legacy" in tool_sets:
        tools += legacy_tools.tools(served)
    if "chat" in tool_sets:
        tools += chat_tools.tools(handles)
        instructions.append(chat_tools.INSTRUCTIONS)
    return server(tools, " ".join(instructions))


async def _arrive(served: ServerSession, remark: Callable[[str], None]) -> None:
    """Be online before the first call."""
    try:
        await served.bus()
    except (BusError, OSError) as error:
        remark(f"natsbus: {error}")
