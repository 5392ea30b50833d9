"""The hooks that a client waits for. This keeps the listeners in step with the turn, and `answers.py` does the rest."""

import asyncio
import json

from natsbus.bus import health
from natsbus.bus.session import Session
from natsbus.clients.hooks import waker
from natsbus.clients.hooks.answers import Answer, Output, Show
from natsbus.clients.hooks.call import Call
from natsbus.clients.waking.codex import process as codex
from natsbus.errors import Unreachable
from natsbus.home import bookmarks, client_registry

_WORK_SEC = 5


async def answer(call: Call) -> None:
    """Print what the client should know, and keep the session's listeners in step with its turn."""
    if call.event == "session_end" and call.client.rewakes:
        from natsbus.clients.waking import rewake

        await rewake.dismiss(call.home, call.address, call.client_process().pid)

    await _note_in_home(call)

    # A compaction starts the session anew, and says nothing of whether it is idle.
    compacting = call.payload.get("source") == "compact"
    at_edge_of_turn = not compacting and call.event not in ("tool", "permission")
    daemon = call.codex_daemon if at_edge_of_turn else None
    uses_waker = at_edge_of_turn and not daemon and call.route in ("tmux", "queue")
    if daemon:
        await asyncio.to_thread(codex.attend, call.home, daemon)
    if uses_waker:
        await asyncio.to_thread(waker.disarm, call)

    has_spoken = False

    async def show(output: Output) -> None:
        nonlocal has_spoken
        call.invocation.write(f"{json.dumps(output)}\n")
        has_spoken = True
        await call.invocation.flush(earned=0)

    try:
        await _ask_bus(call, show)
    finally:
        turn_has_ended = call.event == "stop" and not has_spoken
        is_idle = turn_has_ended or (call.event in ("session_start", "interrupt") and not call.prompt_follows)
        # A waker that reads the screen can also notice a turn that is cut short without a hook.
        if uses_waker and (is_idle or (call.event == "prompt" and call.reads_screen)):
            await asyncio.to_thread(waker.arm, call)


async def _note_in_home(call: Call) -> None:
    """Record what must be known even if the bus is down."""
    if call.ends_client:
        await asyncio.to_thread(client_registry.vacate, call.home, call.address)
        bookmarks.remove(call.home, call.address)
    elif call.record and call.event in ("prompt", "session_end"):
        await asyncio.to_thread(client_registry.note_prompt, call.home, call.record)


async def _ask_bus(call: Call, show: Show) -> None:
    async with call.invocation.host(call.home) as host:
        await health.connect_at_once(host)  # nobody's prompt should wait for a server that is restarting
        try:
            async with asyncio.timeout(_WORK_SEC):
                session = Session(host, call.address, attempt=call.invocation.attempt)
                await session.ready()
                await Answer(call, session, show).give()
        except TimeoutError:
            raise Unreachable(f"The bus took over {_WORK_SEC} s to answer. Run `natsbus doctor`.") from None
