"""`natsbus mcp`, and the fallback server that serves a relay while there is no node."""

import asyncio
import gc
import logging
import os
import socket
import threading
from contextvars import copy_context
from functools import cache
from typing import Annotated

import typer

from natsbus.cli.common import As, callers_home
from natsbus.cli.output import invocation, remark
from natsbus.core.errors import BusError
from natsbus.core.terms import Terms
from natsbus.home.folder import Home
from natsbus.node import control

log = logging.getLogger(__name__)

TOOL_SETS = Terms("tool set", "bus chat legacy")


async def mcp(
    tools: Annotated[str, typer.Option(help=f"Any of {','.join(TOOL_SETS.words)}.")] = "bus",
    as_: As = None,
) -> None:
    """Serve the MCP tools on standard input and output. Starts the bus if it is down."""
    home = callers_home()
    tool_sets = {TOOL_SETS.parse(name) for name in tools.split(",")}
    if home.caller.variable("NATSBUS_JOB"):
        # A job's agent reads the project's files, and with their --as it would take a live session's mail.
        as_ = None
    lines = invocation().lines()

    # The node starts in a thread while fastmcp is imported. A first download of the server then delays no handshake.
    starter = threading.Thread(target=copy_context().run, args=(_start_bus, home), daemon=True)
    # A server that carries on for another leaves the bus down, or it would undo `natsbus down`.
    if not (invocation().in_node or invocation().attempt.repeats or home.caller.variable("NATSBUS_URL")):
        starter.start()

    async def started() -> None:
        while starter.is_alive():
            await asyncio.sleep(0.02)

    await asyncio.to_thread(loading_tools().join)
    from natsbus.mcp.server_session import ServerSession
    from natsbus.mcp.stdio import serve

    served = ServerSession(home, as_, started, invocation(), lines)
    if await invocation().until_signal(serve(served, tool_sets, lines, remark)):
        # A thread is blocked on standard input, and it would keep the process alive through an ordinary exit.
        os._exit(0)


@cache
def loading_tools() -> threading.Thread:
    """Start loading fastmcp, once. That takes seconds, during which the node has other work."""
    thread = threading.Thread(target=_load_tools, daemon=True)
    thread.start()
    return thread


def _load_tools() -> None:
    from natsbus.mcp.stdio import warm_up

    asyncio.run(warm_up())
    gc.freeze()  # Otherwise each full collection would walk through all that was imported.
    log.info("loaded fastmcp pid=%s", os.getpid())


def _start_bus(home: Home) -> None:
    try:
        control.up(home, remark)
    except (BusError, OSError) as error:
        remark(f"natsbus: {error}")


async def fallback_server() -> None:
    """Serve the relay whose socket is standard input, as the node would."""
    from natsbus.cli.served import plan
    from natsbus.ipc.server import SocketServer

    server = SocketServer(callers_home(), plan, in_node=False)
    await server.serve(*await asyncio.open_unix_connection(sock=socket.socket(fileno=0)))
    os._exit(0)  # The relay may be waiting, and the interpreter's teardown takes a while.
