"""`natsbus watch`."""

import asyncio
import json
from typing import Annotated, Any

import typer

from natsbus.bus import handles
from natsbus.bus.host import Host
from natsbus.bus.listening import Listener
from natsbus.bus.presence import running
from natsbus.bus.rows import wake_line
from natsbus.bus.session import Session
from natsbus.cli.common import As, until_stopped
from natsbus.cli.output import remark
from natsbus.cli.watch_exec import run_with_wake, split_command
from natsbus.home.folder import Home, variable
from natsbus.home.identity import identify
from natsbus.model.times import duration


def watch(
    agent: Annotated[str | None, typer.Option("--agent", "-agent", help="Listen for this chat handle.")] = None,
    swarm: Annotated[str | None, typer.Option("--swarm", "-swarm", help="The handle's swarm.")] = None,
    mentions: Annotated[
        bool, typer.Option("--mentions", "-mentions", help="In channels, only mentions and replies wake.")
    ] = False,
    everything: Annotated[bool, typer.Option("--all", "-all", help="Notices wake too.")] = False,
    wait: Annotated[
        str | None, typer.Option("--wait", "-wait", help="Give up silently after this long, such as 10m.")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", "-follow", help="Keep going after a wake.")] = False,
    command: Annotated[
        str | None, typer.Option("--exec", help="Run this at each wake, with the wake as JSON on standard input.")
    ] = None,
    as_: As = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON object for each message.")] = False,
) -> None:
    """Sleep until mail should wake this session, print a line for each message, and exit."""
    home, timeout = Home(), duration(wait) if wait else None
    handle = agent if agent and "/" not in agent and not as_ else None
    if swarm and not handle:
        raise typer.BadParameter("--swarm goes with --agent HANDLE.")

    arguments = split_command(command) if command is not None else None

    async def listen() -> None:
        async with Host.open(home) as host:
            if handle:
                session = Session(host, await handles.address_of(host, handle, swarm))
                await handles.arrive(session)
            else:
                session = Session(host, identify(home, as_ or agent).address)

            async def hand_over(rows: list[dict[str, Any]]) -> None:
                if arguments:
                    await run_with_wake(arguments, str(session.me), rows)
                else:
                    print("\n".join(map(json.dumps if as_json else wake_line, rows)), flush=True)

            kind = "exec" if arguments else "watch"
            listener = Listener(session, hand_over, kind=kind, everything=everything, mentions_only=mentions)
            listening = asyncio.create_task(listener.run(timeout, follow=follow))
            guard = asyncio.create_task(_end_with_client(listening))
            try:
                await listening
            finally:
                guard.cancel()
            if listener.replaced:
                remark(f"Another listener has taken over {session.me}.")

    until_stopped(listen())


async def _end_with_client(listening: asyncio.Task[bool]) -> None:
    """A background command outlives a killed Claude Code, and would take wakes that nobody sees."""
    pid = variable("CLAUDE_PID") or ""
    if pid.isdigit() and running(int(pid)):
        while running(int(pid)):
            await asyncio.sleep(1)
        listening.cancel()
