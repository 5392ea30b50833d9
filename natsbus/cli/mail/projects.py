"""Mail by project, across all of a project's sessions."""

from typing import Annotated

import typer

from natsbus.bus.host import Host
from natsbus.bus.overview import by_project
from natsbus.cli import render
from natsbus.cli.common import As, Id, Json, Limit, acting, on_host, text_of
from natsbus.cli.output import print_json, remark, say
from natsbus.core.task import ENDED
from natsbus.core.terms import LISTED, REPORTS
from natsbus.core.views import Listing
from natsbus.home.identity import identify

Project = Annotated[str | None, typer.Option("--project", "-p", help="The project or agent.")]

_HISTORY = 100
"""How many closed messages are listed when no limit is given."""


def _listing(address: str | None, project: str | None, everyone: bool, status: str, limit: int | None) -> Listing:
    async def look(host: Host) -> Listing:
        me = host.site.here(identify(host.home, address).address)
        agent = project or None
        if not agent and not everyone:
            agent = me.agent
        return await by_project(host, agent, status, me, limit)

    return on_host(look)


def check(
    project: Project = None,
    everyone: Annotated[bool, typer.Option("--all", "-a", help="In every project.")] = False,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print just the count.")] = False,
    as_: As = None,
    as_json: Json = False,
) -> None:
    """Show what is pending for this project."""
    limit = 1 if quiet else None  # the count is of all messages, whatever the limit
    found = _listing(as_, project, everyone, "pending", limit)
    if not quiet:
        render.listing(found, as_json, "Nothing is pending on this host.")
    elif as_json:
        print_json({"count": found.count})
    else:
        say(str(found.count))


def list_(
    project: Project = None,
    status: Annotated[
        str, typer.Option(help=f"{', '.join(LISTED.words)}.", autocompletion=lambda: LISTED.words)
    ] = "pending",
    limit: Limit = None,
    as_: As = None,
    as_json: Json = False,
) -> None:
    """List messages by status, in one project or in all."""
    closed = LISTED.parse(status) in ENDED
    if closed and not limit:
        limit = _HISTORY
    found = _listing(as_, project, everyone=True, status=status, limit=limit)
    render.listing(found, as_json, "No such messages.")


async def update_status(
    message_id: Id,
    status: Annotated[str, typer.Argument(help=f"{', '.join(REPORTS.words)}.")],
    note: Annotated[str, typer.Option(help="Shown on the sender's wait, or sent as the result.")] = "",
    as_: As = None,
    as_json: Json = False,
) -> None:
    """Report progress on a message. done, failed and declined close it, and send a delegation's result."""
    note = await text_of(note)
    async with acting(as_) as bus:
        updated = await bus.update_status(message_id, status, note)
    if as_json:
        print_json(updated)
    else:
        say(f"{updated.message_id} is {updated.status}")
        remark(updated.note)
