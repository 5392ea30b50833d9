"""The table of commands. Only the one that is called gets imported, which keeps each start short."""

import asyncio
import inspect
import io
import sys
from collections.abc import Callable, Coroutine
from functools import wraps
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from natsbus import __version__
from natsbus.cli.free_text import TakesText, TakesTextAndBranch
from natsbus.cli.output import invocation, remark, speak_to
from natsbus.core.errors import BusError
from natsbus.ipc.call import Call
from natsbus.ipc.local_call import LocalCall

# The headings of `natsbus --help`, the everyday ones first. Each command names the `module:attribute` under
# `natsbus.cli` that is its function, or its group of subcommands.
COMMANDS = {
    "Every day": {
        "up": "host.node:up",
        "setup": "clients.setup:setup",
        "status": "host.status:status",
        "ui": "host.ui:ui",
        "send": "mail.send:send",
        "inbox": "mail.inbox:inbox",
        "read": "mail.inbox:read",
        "reply": "mail.inbox:reply",
        "close": "mail.inbox:close",
        "tasks": "jobs.tasks:tasks",
        "report": "jobs.report:report",
        "wait": "mail.waits:wait",
        "spawn": "clients.workers:spawn",
    },
    "Mail": {
        "thread": "mail.inbox:thread",
        "watch": "clients.watch:watch",
        "search": "mail.search:search",
        "tail": "mail.tail:tail",
        "trace": "mail.inbox:trace",
    },
    "Tasks, workers and jobs": {
        "waits": "mail.waits:waits",
        "cancel": "mail.waits:cancel",
        "land": "jobs.land:land",
        "retry": "mail.retry:retry",
        "expect": "mail.waits:expect",
        "workers": "clients.workers:workers",
        "dismiss": "clients.workers:dismiss",
        "dispatch": "jobs.dispatch:commands",
        "projects": "host.projects:commands",
    },
    "Channels and files": {
        "join": "mail.channels:join",
        "leave": "mail.channels:leave",
        "who": "mail.channels:who",
        "reserve": "mail.reservations:reserve",
        "release": "mail.reservations:release",
        "reservations": "mail.reservations:reservations",
    },
    "Agent clients": {
        "doctor": "clients.doctor:doctor",
        "whoami": "host.roster:whoami",
        "forget": "host.status:forget",
        "mcp": "clients.mcp:mcp",
        "hook": "clients.hook:hook",
    },
    "This host": {
        "down": "host.node:down",
        "notify": "host.notify:commands",
        "demo": "host.demo:demo",
        "service": "host.login_service:commands",
        "url": "host.node:url",
    },
    "Links and data": {
        "link": "host.link:commands",
        "webhook": "host.webhook:commands",
        "backup": "host.backup:backup",
        "restore": "host.backup:restore",
        "import": "host.importing:import_",
    },
    "As Agent Inbox spells them": {
        "check": "mail.projects:check",
        "list": "mail.projects:list_",
        "update-status": "mail.projects:update_status",
        "register": "host.roster:register",
        "unregister": "host.roster:unregister",
        "triage": "jobs.triage:commands",
    },
}

# Commands that work, and that the help does not list.
UNLISTED = {
    "ack": "mail.inbox:close",
    "sender": "host.notify:sender",
    "node": "host.node:node",
    "stand-in": "clients.mcp:fallback_server",
}

# Commands that have free text as an argument. The value of an option, such as `--note`, needs no such care.
_TAKE_TEXT = ("send", "reply", "expect", "search")

_PLACES = {name: place for commands in (*COMMANDS.values(), UNLISTED) for name, place in commands.items()}
_HEADINGS = {name: heading for heading, commands in COMMANDS.items() for name in commands}
_HELP_MARGINS = 6  # the columns that the help spends on its indent and on the gap after a name


class _UnderHeadings(TyperGroup):
    """Lists the commands as the table has them. Typer itself shows headings only at a terminal."""

    def list_commands(self, ctx: Any) -> list[str]:
        return [name for name in _PLACES if name in self.commands]

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        name_width = max(len(name) for name in self.commands)
        help_width = formatter.width - name_width - _HELP_MARGINS
        for heading, names in COMMANDS.items():
            rows = [
                (name.ljust(name_width), self.commands[name].get_short_help_str(help_width))
                for name in names
                if name in self.commands
            ]
            with formatter.section(heading):
                formatter.write_dl(rows)


def _version(asked: bool) -> None:
    if asked:
        print(f"natsbus {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Show the version.")] = False,
) -> None:
    """A message bus for coding agents. Start with `natsbus up`, or see it work with `natsbus demo`."""


def build(only: str | None = None) -> typer.Typer:
    """The program with the one command that `only` names. If that is no command, it gets them all."""
    known = only in _PLACES
    app = typer.Typer(
        cls=_UnderHeadings,
        callback=_root,
        no_args_is_help=True,
        add_completion=not known,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown" if sys.stdout.isatty() else None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in _PLACES:
        if name == only or not known:
            _add_command(app, name)
    return app


def command_named(name: str) -> Any:
    """A command's function, or its group of subcommands."""
    module, attribute = _PLACES[name].split(":")
    return getattr(import_module(f"natsbus.cli.{module}"), attribute)


def parser_of(name: str) -> type[TakesText] | None:
    if name == "spawn":
        return TakesTextAndBranch
    return TakesText if name in _TAKE_TEXT else None


def _add_command(app: typer.Typer, name: str) -> None:
    command = command_named(name)
    heading = _HEADINGS.get(name)
    if isinstance(command, typer.Typer):
        app.add_typer(command, name=name, rich_help_panel=heading)
        return
    if inspect.iscoroutinefunction(command):
        command = _blocking(command)
    app.command(name, cls=parser_of(name), rich_help_panel=heading, hidden=name in UNLISTED)(command)


def _blocking(command: Callable[..., Coroutine[Any, Any, None]]) -> Callable[..., None]:
    @wraps(command)
    def run_to_its_end(**arguments: Any) -> None:
        asyncio.run(command(**arguments))

    return run_to_its_end


def run(call: Call) -> None:
    """Run the command line in this process."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    speak_to(LocalCall(call))
    first_word = call.arguments[0] if call.arguments else None
    try:
        build(first_word)(prog_name="natsbus")
    except Exception as error:
        sys.exit(report(error))


def report(error: Exception) -> int:
    """Print an error as one line, and give its exit code."""
    if isinstance(error, BusError):
        remark(f"natsbus: {error}")
        return error.exit_code
    if isinstance(error, OSError):
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        remark(f"natsbus: {cause}.")
    elif invocation().caller.variable("NATSBUS_DEBUG"):
        raise error
    else:
        remark(f"natsbus: unexpected {error!r}. Run it again with NATSBUS_DEBUG=1 for a traceback to report.")
    return 1
