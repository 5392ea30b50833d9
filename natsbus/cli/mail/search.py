"""`natsbus search`."""

from datetime import datetime
from typing import Annotated

import typer

from natsbus.bus.host import Host
from natsbus.cli.common import As, Json, on_host
from natsbus.cli.output import print_json, remark, table
from natsbus.home.identity import identify
from natsbus.search import Filter
from natsbus.search.index import MAX_LIMIT
from natsbus.search.results import Found, Hit, find


def search(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[WORDS]", help="Words to look for, or a message's id. Punctuation is just text."),
    ] = None,
    sender: Annotated[str | None, typer.Option("--from", metavar="ADDRESS", help="An agent or a session.")] = None,
    to: Annotated[str | None, typer.Option(metavar="ADDRESS", help="An agent or a session.")] = None,
    channel: Annotated[str | None, typer.Option(metavar="NAME", help="Only this channel.")] = None,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help="A date, or a time ago such as 2d.")] = None,
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="A date, or a time ago.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=MAX_LIMIT, help="Show at most this many.")] = 20,
    as_: As = None,
    as_json: Json = False,
) -> None:
    """Search open and closed mail and channels, newest first.

    Case and accents are ignored. If no message has every word, those with the most words are shown.
    Leave the words out to search by sender, recipient, channel or date alone.
    """
    query = " ".join(words or [])
    where = Filter.of(sender=sender, to=to, channel=channel, since=since, until=until)

    async def look(host: Host) -> Found:
        viewer = host.site.here(identify(host.home, as_).address)
        return await find(host, viewer, query, where, limit)

    found = on_host(look)
    if as_json:
        print_json(found)
        return
    rows = [_cells(hit) for hit in found.messages]
    table(("id", "date", "from", "to", "text"), rows, "No message matches.")
    remark(found.note)


def _cells(hit: Hit) -> tuple[str, ...]:
    sent = datetime.fromisoformat(hit.ts).astimezone()
    sender = hit.reply_to
    if hit.from_person:
        sender += " (a person)"
    text = " ".join(hit.summary.split()) if hit.summary else f"({hit.note})"
    return hit.id, f"{sent:%F %H:%M}", sender, hit.to or "you", text
