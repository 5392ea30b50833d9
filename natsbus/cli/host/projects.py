"""`natsbus projects`. It works with the bus down."""

from typing import Annotated

import typer

from natsbus.cli.common import Json
from natsbus.cli.host.roster import Name
from natsbus.cli.output import print_json, remark, say, table
from natsbus.core import address
from natsbus.core.caller import SPAWN_VARIABLE
from natsbus.core.errors import Misused, NotFound, Refused
from natsbus.core.text import quoted, suggestion
from natsbus.home import projects, workspaces
from natsbus.home.projects import Commands
from natsbus.home.surroundings import own_home
from natsbus.runners.jobs import words

commands = typer.Typer(help="List the projects, or set how one is prepared and tested.")

_UNSANDBOXED = (
    "These commands run code that agents and allowed senders have written, as you and outside any client's sandbox."
)


@commands.callback(invoke_without_command=True)
def show(context: typer.Context, as_json: Json = False) -> None:
    if context.invoked_subcommand:
        return
    home = own_home()
    known = projects.all_commands(home)
    folders = [(rule.agent, rule.pattern) for rule in home.roster().rules]
    folders += [(name, "") for name in known.keys() - dict(folders).keys() if any(known[name])]
    rows = [(name, path, known.get(name, Commands())) for name, path in sorted(folders)]
    if as_json:
        print_json({"projects": [{"name": name, "path": path, **_given(own)} for name, path, own in rows]})
        return
    extra = Commands._fields if any(any(own) for _, _, own in rows) else ()
    cells = [(name, path, *own[: len(extra)]) for name, path, own in rows]
    table(("project", "folder", *extra), cells, "No projects. Add one with: natsbus register NAME PATH")


@commands.command("set")
def set_(
    name: Name,
    prepare: Annotated[
        str | None, typer.Option(metavar="COMMAND", help='Runs in each new worktree. "" removes it.')
    ] = None,
    test: Annotated[
        str | None, typer.Option(metavar="COMMAND", help='Must pass on what a job or a worker changes. "" removes it.')
    ] = None,
    as_json: Json = False,
) -> None:
    """Set a project's commands on this host. They run outside any client's sandbox."""
    home = own_home()
    project = address.name(name, "project")
    changes = {key: value for key, value in (("prepare", prepare), ("test", test)) if value is not None}
    if not changes:
        raise Misused("Give --prepare, --test or both. `natsbus projects` shows what is set.")
    if home.caller.variable("NATSBUS_JOB") or home.caller.variable(SPAWN_VARIABLE):
        raise Refused("Only the owner sets a project's commands, and no job or worker. Ask the owner.")
    known = home.agents() | {one.address.agent for one in workspaces.recorded(home)} | set(projects.all_commands(home))
    if project not in known:
        hint = suggestion(project, known)
        raise NotFound(f"There is no project {quoted(name)} here.{hint} Add it: natsbus register {project} PATH")
    for command in filter(str.strip, changes.values()):
        if operators := words.SHELL_OPERATORS.intersection(words.split(command)):
            raise Refused(f"No shell runs the command, so {min(operators)} cannot work. Use a script, or sh -c '…'.")
    projects.set_commands(home, project, changes)
    own = projects.commands(home, project)
    if as_json:
        print_json({"name": project, **_given(own)})
    else:
        say("\n".join(f"{project}: {key} is {command or 'not set'}" for key, command in own._asdict().items()))
    remark(_UNSANDBOXED if any(own) else "")


def _given(own: Commands) -> dict[str, str]:
    return {key: command for key, command in own._asdict().items() if command}
