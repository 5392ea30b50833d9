"""The hooks that a client waits for. This keeps its record in step with the turn, and `answers.py` does the rest."""

import asyncio
import json
import time

from natsbus.bus import health
from natsbus.bus.session import Session
from natsbus.bus.tasks import usage
from natsbus.clients.hooks.answers import Answer, Output, Show
from natsbus.clients.hooks.call import NODES_ROUTES, Call
from natsbus.clients.usage import formats
from natsbus.clients.waking.pane import Pane
from natsbus.core.client_registry import StoredRoute
from natsbus.core.errors import Unreachable
from natsbus.home import bookmarks, client_registry

_WORK_SEC = 5


async def answer(call: Call) -> None:
    """Print what the client should know, and keep its route open only between turns."""
    if call.event in ("prompt", "session_end"):
        await asyncio.to_thread(_note_in_home, call)

    has_spoken = False

    async def show(output: Output) -> None:
        nonlocal has_spoken
        call.invocation.write(f"{json.dumps(output)}\n")
        has_spoken = True
        await call.invocation.flush(earned=0)

    try:
        await _ask_bus(call, show)
    finally:
        # A compaction starts the session anew, and says nothing of whether it is idle.
        if call.event in ("session_start", "stop", "failure", "interrupt") and call.payload.get("source") != "compact":
            is_held = call.event == "stop" and has_spoken
            await asyncio.to_thread(_set_route, call, idle=not (is_held or call.prompt_follows))


def _note_in_home(call: Call) -> None:
    """Record what must be known even if the bus is down."""
    record = call.record
    if record and not call.ends_client:
        client_registry.note_prompt(call.home, record)
    _set_route(call, idle=False)
    if record and record.listener and call.event == "session_end":
        client_registry.set_listener(call.home, record, None)
    if call.ends_client:
        client_registry.vacate(call.home, call.address)
        bookmarks.remove(call.home, call.address)


def _set_route(call: Call, *, idle: bool) -> None:
    """Ask the node to wake the client, or take that back. Codex's daemon is watched without being asked for."""
    kind = call.route
    if not (call.record and kind and kind in NODES_ROUTES) or call.in_daemon:
        return
    caller = call.home.caller
    route = StoredRoute(kind, time.time(), client_registry.server_of(caller), in_turn=not idle)
    pane = Pane.of(caller)
    if pane and kind == "tmux":
        reads_screen = "--tmux-if-empty" in call.flags and bool(call.client.empty_input)
        route = route._replace(
            socket=pane.socket, pane=pane.id, search_path=caller.search_path, reads_screen=reads_screen
        )
    # The route stays through a turn, closed, since the turn may end without a hook.
    has_turns = call.event != "session_end" and not call.prompt_follows
    client_registry.set_route(call.home, call.record, route if has_turns else None)


async def _ask_bus(call: Call, show: Show) -> None:
    async with call.invocation.host(call.home) as host:
        await health.connect_at_once(host)  # nobody's prompt should wait for a server that is restarting
        try:
            async with asyncio.timeout(_WORK_SEC):
                session = Session(host, call.address, attempt=call.invocation.attempt)
                await session.ready()
                await Answer(call, session, show).give()
                if "model_messages" in call.payload:
                    await usage.count(host, session.me, formats.in_messages(call.payload["model_messages"]))
        except TimeoutError:
            raise Unreachable(f"The bus took over {_WORK_SEC} s to answer. Run `natsbus doctor`.") from None
