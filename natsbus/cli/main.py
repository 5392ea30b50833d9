"""The table of commands. Only the one that is called gets imported, which keeps each start short."""

import io
import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from natsbus import __version__
from natsbus.errors import BusError
from natsbus.model.text import printable

# Help panel, then each command with the `module:attribute` that is its function or its group.
COMMANDS = {
    "Mail": {
        "send": "send:send",
        "inbox": "mail:inbox",
        "read": "mail:read",
        "reply": "mail:reply",
        "close": "mail:close",
        "thread": "mail:thread",
        "waits": "mail:waits",
        "expect": "mail:expect",
        "trace": "mail:trace",
        "search": "search:search",
        "tail": "tail:tail",
    },
    "Waking and clients": {
        "watch": "watch:watch",
        "mcp": "mcp:mcp",
        "setup": "setup:setup",
        "hook": "hook:hook",
    },
    "Channels": {
        "join": "channels:join",
        "leave": "channels:leave",
        "who": "channels:who",
    },
    "Jobs": {
        "dispatch": "dispatch:commands",
        "tasks": "tasks:tasks",
        "triage": "triage:commands",
    },
    "Files": {
        "reserve": "reservations:reserve",
        "release": "reservations:release",
        "reservations": "reservations:reservations",
    },
    "By project": {
        "check": "projects:check",
        "list": "projects:list_",
        "update-status": "projects:update_status",
    },
    "Roster": {
        "register": "roster:register",
        "unregister": "roster:unregister",
        "projects": "roster:projects",
        "whoami": "roster:whoami",
        "import": "importing:import_",
    },
    "Node": {
        "up": "node:up",
        "down": "node:down",
        "status": "status:status",
        "url": "node:url",
        "link": "link:commands",
        "service": "service:commands",
        "backup": "backup:backup",
        "restore": "backup:restore",
        "ui": "ui:ui",
        "doctor": "doctor:doctor",
        "demo": "demo:demo",
    },
    "": {
        "ack": "mail:close",
        "node": "node:node",
    },
}


def _version(asked: bool) -> None:
    if asked:
        print(f"natsbus {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Show the version.")] = False,
) -> None:
    """A message bus for coding agents. Start with `natsbus up`, or see it work with `natsbus demo`."""


def build(only: str | None = None) -> typer.Typer:
    known = any(only in commands for commands in COMMANDS.values())
    app = typer.Typer(
        callback=_root,
        no_args_is_help=True,
        add_completion=not known,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown" if sys.stdout.isatty() else None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for panel, commands in COMMANDS.items():
        for name, place in commands.items():
            if name == only or not known:
                module, attribute = place.split(":")
                command = getattr(import_module(f"natsbus.cli.{module}"), attribute)
                if isinstance(command, typer.Typer):
                    app.add_typer(command, name=name, rich_help_panel=panel)
                else:
                    app.command(name, rich_help_panel=panel, hidden=not panel)(command)
    return app


def run() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build(sys.argv[1] if len(sys.argv) > 1 else None)(prog_name="natsbus")
    except BusError as error:
        _fail(str(error), error.exit_code)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else f"{error}.", 1)
    except Exception as error:
        if os.environ.get("NATSBUS_DEBUG"):
            raise
        _fail(f"unexpected {error!r}. Run it again with NATSBUS_DEBUG=1 for a traceback to report.", 1)


def _fail(message: str, code: int) -> None:
    print(f"natsbus: {printable(message)}", file=sys.stderr)
    sys.exit(code)
