"""The calls that the node runs for thin clients. The node knows no face, so it is given this one."""

from collections.abc import Awaitable
from functools import cache
from typing import Any

import typer

from natsbus.bus import attempts
from natsbus.cli import output
from natsbus.cli.main import command_named, parser_of, report
from natsbus.clients.hooks.main import run_hook
from natsbus.ipc import unreadable
from natsbus.ipc.call import COMMANDS
from natsbus.ipc.invocation import HandBack, Invocation


async def serve(invocation: Invocation) -> int:
    """Run one call, and give its exit code."""
    name, *arguments = invocation.arguments
    if name == "hook":
        return await run_hook(invocation)
    if name == unreadable.CALL:
        return await unreadable.answer(invocation)
    if name not in COMMANDS and name != "mcp":
        raise HandBack
    output.speak_to(invocation)
    try:
        await _parsed(name, arguments)
    except typer.Exit as ending:
        return ending.exit_code
    except typer.BadParameter:
        raise HandBack from None
    except Exception as error:
        attempts.move_if_denied(error)
        return report(error)
    return 0


def _parsed(name: str, arguments: list[str]) -> Awaitable[None]:
    """The command's work. Help and mistakes are left to the caller's own process, where typer prints them."""
    parser = _parser(name)
    try:
        with parser.make_context(name, arguments, help_option_names=[]) as context:
            work: Awaitable[None] = parser.invoke(context)
    except Exception:
        raise HandBack from None
    return work


@cache
def _parser(name: str) -> Any:
    app = typer.Typer(add_completion=False)
    app.command(name, cls=parser_of(name))(command_named(name))
    return typer.main.get_command(app)


def prepare() -> None:
    """Do the imports that would otherwise delay the first callers."""
    for name in COMMANDS:
        _parser(name)
