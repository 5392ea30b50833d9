"""The calls that the node runs for thin clients. The node knows no face, so it is given this one."""

from functools import cache, partial
from typing import Any

import typer

from natsbus.cli import output
from natsbus.cli.main import command_named, parser_of, report
from natsbus.clients.hooks.call import parse_flags
from natsbus.clients.hooks.main import run_hook
from natsbus.home.folder import Home
from natsbus.ipc.call import COMMANDS
from natsbus.ipc.invocation import Invocation
from natsbus.ipc.server import Plan

_NEED_OWN_PROCESS = {
    ("send", "context_file"),  # Only the caller can open a file such as /dev/fd/63.
    ("reply", "context_file"),
    ("send", "wait"),  # A repeat would print its receipt twice.
    ("watch", "command"),  # The program gets the caller's folder and streams.
}


def plan(invocation: Invocation) -> Plan | None:
    try:
        return _plan(invocation)
    except Exception:  # Help and mistakes are left to the caller's own process, where typer prints them.
        return None


def _plan(invocation: Invocation) -> Plan | None:
    name, *arguments = invocation.arguments
    if name == "hook":
        flags, _ = parse_flags(arguments)
        return Plan(Home(invocation.caller, flags.get("--home")), partial(run_hook, invocation))
    if name not in COMMANDS and name != "mcp":
        return None
    context = _parser(name).make_context(name, arguments, help_option_names=[])
    given = {(name, option) for option, value in context.params.items() if value not in (None, (), [])}
    if given & _NEED_OWN_PROCESS:
        return None
    return Plan(Home(invocation.caller), partial(_run, invocation, context))


async def _run(invocation: Invocation, context: Any) -> int:
    output.speak_to(invocation)
    try:
        await context.command.invoke(context)
    except typer.Exit as ending:
        return ending.exit_code
    except Exception as error:
        return report(error)
    return 0


@cache
def _parser(name: str) -> Any:
    app = typer.Typer(add_completion=False)
    app.command(name, cls=parser_of(name))(command_named(name))
    return typer.main.get_command(app)


def prepare() -> None:
    """Do the imports that would otherwise delay the first callers."""
    for name in COMMANDS:
        _parser(name)
