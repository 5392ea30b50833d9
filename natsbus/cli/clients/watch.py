"""`natsbus watch`."""

import json
import math
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any

import typer

from natsbus.bus.host import Host
from natsbus.bus.mail.rows import wake_lines
from natsbus.cli.common import As, callers_home, stoppable
from natsbus.cli.output import invocation, remark
from natsbus.clients.waking.command import WakeCommand
from natsbus.clients.waking.route import LINE
from natsbus.clients.waking.watch import Watch, route_of_watch
from natsbus.core.address import Address
from natsbus.core.errors import Misused
from natsbus.core.times import duration


async def watch(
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
    home = callers_home()
    until = invocation().began + duration(wait) if wait else math.inf
    # --agent also takes a session's address, which has a slash.
    handle = None
    if agent and "/" not in agent and not as_:
        handle = agent
    if swarm and not handle:
        raise Misused("--swarm goes with --agent HANDLE.")

    hand_over: Callable[[Address, list[dict[str, Any]]], Awaitable[None]]
    kind: str | None
    if command is not None:
        kind = "exec"
        hand_over = WakeCommand(home.caller, command).run
    else:
        kind = await route_of_watch(home, follow)
        hand_over = _print_fixed_line

    async with invocation().host(home) as host:
        if kind not in ("exec", "inject"):
            hand_over = partial(_print, host, as_json=as_json, last=not follow)
        listening = Watch(
            host=host,
            attempt=invocation().attempt,
            address=as_ or agent,
            handle=handle,
            swarm=swarm,
            kind=kind,
            everything=everything,
            mentions_only=mentions,
            follow=follow,
            hand_over=hand_over,
            on_replaced=lambda address: remark(f"Another listener has taken over {address}."),
        )
        await stoppable(invocation().attempt.resume(partial(listening.run, until), until))


async def _reader(host: Host, address: Address, rows: list[dict[str, Any]]) -> str:
    """What shows the rest of a long text. A session with an MCP server is a model's, which has a tool for that."""
    presence = await host.presences.get(address) if any(row.get("cut") for row in rows) else None
    return "bus_read" if presence and presence.servers else "natsbus read"


async def _print_fixed_line(address: Address, rows: list[dict[str, Any]]) -> None:
    """Gemini CLI gives the model this output as the user's own words. Its prompt hook then names the mail."""
    invocation().write(f"{LINE}\n")
    await invocation().flush(earned=0)


async def _print(host: Host, address: Address, rows: list[dict[str, Any]], *, as_json: bool, last: bool) -> None:
    lines = map(json.dumps, rows) if as_json else await wake_lines(host, rows, await _reader(host, address, rows))
    invocation().write("\n".join(lines) + "\n")
    await invocation().flush(earned=0 if last else None)
