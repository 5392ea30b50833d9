"""`natsbus setup`."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from natsbus.cli.clients.mcp import TOOL_SETS
from natsbus.cli.common import Json
from natsbus.cli.output import print_json, remark, say
from natsbus.clients.makes import CLIENTS, DEFAULT_CLIENT, NAMES, Client
from natsbus.clients.setup import originals
from natsbus.clients.setup.options import Options, http_endpoint, is_user_folder, project_folder
from natsbus.clients.setup.plan import Change, apply, plan
from natsbus.core.address import Address
from natsbus.core.errors import Refused
from natsbus.home.folder import Home
from natsbus.home.surroundings import own_home


def setup(
    client: Annotated[
        str | None,
        typer.Argument(
            help=f"{', '.join(CLIENTS)}. By default, each one that is installed.", autocompletion=lambda: NAMES.words
        ),
    ] = None,
    everywhere: Annotated[bool, typer.Option("--global", "-global", help="For every project, not just this.")] = False,
    tools: Annotated[str | None, typer.Option(help=f"Any of {','.join(TOOL_SETS.words)}. By default, bus.")] = None,
    http: Annotated[bool, typer.Option("--http", help="Use the chat tools that the node serves over HTTP.")] = False,
    tmux: Annotated[
        bool | None,
        typer.Option("--tmux/--no-tmux", help="Wake an idle session by typing into its tmux pane. Gemini's default."),
    ] = None,
    no_allow: Annotated[bool, typer.Option("--no-allow", help="Let the client ask before it runs our tools.")] = False,
    as_: Annotated[str | None, typer.Option("--as", metavar="ADDRESS", help="Always be this session.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show a diff, and write nothing.")] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Take out what setup put in.")] = False,
    as_json: Json = False,
) -> None:
    """Connect an agent client: register the MCP server, the hooks and a skill. Safe to repeat."""
    home = own_home()
    clients = _clients(home, client, remove)
    project = None if everywhere else _project(home)
    if tmux and not any(one.has_hooks for one in clients):
        title = clients[0].title
        raise Refused(f"--tmux needs hooks to know when the client is idle, and {title} has none. Use `watch --exec`.")
    endpoint = None
    if http and not remove:
        endpoint = http_endpoint(home, dry_run=dry_run)
    options = Options(
        home,
        project,
        tools=_tools(tools, http),
        address=str(Address.parse(as_)) if as_ else None,
        http=endpoint,
        tmux=tmux,
        allow=not no_allow,
        script=_own_script(),
    )

    changes: dict[Client, list[Change]] = {}
    for one in clients:
        failed = [earlier for earlier, own in changes.items() if any(change.fault for change in own)]
        together = [other for other in clients if other not in failed]
        changes[one] = plan(one, options, remove=remove, together=together)
        if not dry_run:
            changes[one] = apply(changes[one], options, remove=remove)
            _tell_what_was_dropped(changes[one], home)

    if as_json:
        files = [_fields(one, change, dry_run) for one in clients for change in changes[one]]
        print_json({"dry_run": dry_run, "files": files})
    else:
        _report(changes, options, dry_run, remove)
    if endpoint and not dry_run:
        remark("The server's file now holds the bus's HTTP token: keep it out of git. The tools need `natsbus up`.")
    if any(change.fault for one in clients for change in changes[one]):
        raise typer.Exit(1)


def _clients(home: Home, typed: str | None, remove: bool) -> list[Client]:
    if typed:
        return [CLIENTS[NAMES.parse(typed)]]
    if remove:
        return list(CLIENTS.values())
    installed = [client for client in CLIENTS.values() if client.installed(home.caller)]
    return installed or [DEFAULT_CLIENT]


def _project(home: Home) -> Path:
    project = project_folder(home)
    if is_user_folder(home, project):
        raise Refused("This is your home folder, not a project. Change to a project, or pass --global.")
    return project


def _tools(typed: str | None, http: bool) -> str:
    if typed is None:
        return "chat" if http else "bus"
    distinct = dict.fromkeys(TOOL_SETS.parse(name) for name in typed.split(","))
    tools = ",".join(distinct)
    if http and tools != "chat":
        raise Refused("Only the chat tools are served over HTTP. Leave out --http or --tools.")
    return tools


def _own_script() -> Path | None:
    """The `natsbus` script that is running, or None under `python -m natsbus`."""
    script = Path(sys.argv[0]).absolute()
    return script if script.name == "natsbus" else None


def _tell_what_was_dropped(changes: list[Change], home: Home) -> None:
    for change in changes:
        if change.dropped:
            copy = originals.copy_path(home, change.path, change.before)
            remark(f"What you had added to natsbus's entries in {change.path} is gone: {', '.join(change.dropped)}.")
            remark(f"The file as it was is at {copy}.")


def _diff(change: Change) -> str:
    """The change's diff, with any HTTP token hidden."""
    return re.sub(r"Bearer [\w.~+/=-]+", "Bearer ***", change.diff())


def _fields(client: Client, change: Change, dry_run: bool) -> dict[str, str]:
    fields = {"client": client.name, "path": str(change.path), "action": change.action}
    if change.fault:
        fields["reason"] = change.fault
    if dry_run:
        fields["diff"] = _diff(change)
    return {key: value for key, value in fields.items() if value}


def _report(changes: dict[Client, list[Change]], options: Options, dry_run: bool, remove: bool) -> None:
    for client, own in changes.items():
        for change in own:
            _report_change(change, dry_run)
        if any(change.fault for change in own):
            remark(f"natsbus: none of {client.title}'s files was changed.")
            continue
        if remove or dry_run:
            continue
        if any(change.alters_file for change in own):
            say(f"{client.title} is set up. {client.next_step}")
            for note in _notes(client, options):
                say(f"  {note}")
        else:
            say(f"{client.title} was already set up.")

    all_unchanged = all(change.action == "unchanged" for own in changes.values() for change in own)
    if all_unchanged and (remove or dry_run):
        remark("Nothing to change.")


def _notes(client: Client, options: Options) -> Iterator[str]:
    """What the user has let natsbus do unasked, or what follows from not letting it."""
    can_allow = client.trust or client.rule
    if can_allow and options.allow:
        yield "natsbus's own tools now run without a prompt. Nothing else was allowed. `--no-allow` undoes that."
    elif can_allow:
        yield "natsbus's tools are not allowed in advance, so a woken session may stop at a permission prompt."
    if client.route == "tmux" and options.tmux is None:
        yield "In tmux it is woken by a fixed line, typed only into an empty input. `--no-tmux` turns that off."


def _report_change(change: Change, dry_run: bool) -> None:
    if change.fault:
        remark(f"natsbus: left {change.path} alone: {change.fault}. Correct that, and run this again.")
    elif change.alters_file and dry_run:
        say(_diff(change))
    elif change.alters_file:
        say(f"{change.action} {change.path}")
