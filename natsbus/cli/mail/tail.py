"""`natsbus tail`."""

import textwrap
from datetime import datetime
from typing import Annotated

import typer

from natsbus.bus import health
from natsbus.bus.host import Host
from natsbus.cli.common import until_stopped
from natsbus.cli.output import print_json, remark, say
from natsbus.core.address import Address
from natsbus.core.errors import NotFound
from natsbus.core.message import Envelope
from natsbus.core.text import counted, one_line, printable, quoted
from natsbus.home.surroundings import own_home
from natsbus.search import Filter, traffic
from natsbus.search.index import MAX_LIMIT

_INDENT = "    "
"""Texts are indented, so that none of them can pass for a heading."""
_LINES = 12
_CHARACTERS = 1200
_COLOURS = ("cyan", "green", "magenta", "yellow", "blue", "bright_red")


def tail(
    agent: Annotated[str | None, typer.Option(metavar="ADDRESS", help="From or to this agent or session.")] = None,
    channel: Annotated[str | None, typer.Option(metavar="NAME", help="Only this channel.")] = None,
    thread: Annotated[str | None, typer.Option(metavar="ID", help="A thread, or a message in it.")] = None,
    last: Annotated[int, typer.Option("--last", "-n", min=0, max=MAX_LIMIT, help="Begin this many back.")] = 10,
    follow: Annotated[bool, typer.Option("--follow/--no-follow", "-f", help="Keep going.")] = True,
    full: Annotated[bool, typer.Option("--full", help="Do not cut long texts.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON object for each message.")] = False,
) -> None:
    """Show the traffic live, until interrupted. It marks nothing as read, and wakes nobody."""
    where = Filter.of(involving=agent, channel=channel, thread=thread)

    def show(message: Envelope) -> None:
        if as_json:
            print_json(message.fields())
        elif full:
            typer.echo(_heading(message))
            say(message.summary.rstrip(), _INDENT)
        else:
            typer.echo(f"{_heading(message)}\n{_short_text(message)}")

    async def run() -> None:
        async with Host.open(own_home()) as host:
            await _warn_of_typos(host, where, agent, thread)
            end = await health.last_sequence(host)
            if last:
                for preview in await traffic.recent(host, where, last, before=end + 1, length=_CHARACTERS):
                    shown = await host.mail.whole(preview) if full or as_json else preview
                    if shown:
                        show(shown)
                    del shown  # Otherwise it would stay in memory while the next is read.
            if follow:
                remark("Waiting for messages. Ctrl-C ends it.")
                async for message in traffic.follow(host, where, end, remark):
                    show(message)

    until_stopped(run())


async def _warn_of_typos(host: Host, where: Filter, agent: str | None, thread: str | None) -> None:
    """Warn of an agent or a thread that is unknown. That is no error, since either may yet appear."""
    try:
        if agent:
            await host.directory.require_agent(Address.parse(agent).agent)
    except NotFound as error:
        remark(f"warning: {error}")
    if thread and not await host.mail.thread(where.thread):
        remark(f"warning: there is no thread {quoted(thread)} yet.")


def _name(address: Address) -> str:
    """An address in its agent's colour, which is the same at every run."""
    colour = _COLOURS[sum(map(ord, address.agent)) % len(_COLOURS)]
    return typer.style(one_line(str(address)), colour, bold=True)


def _heading(message: Envelope) -> str:
    sender = _name(message.sender)
    if message.from_person:
        sender += " (a person)"
    when = typer.style(_when(message), dim=True)
    message_id = typer.style(message.id, dim=True)
    return f"{when}  {sender} → {_name(message.to)}  {_about(message)}  {message_id}"


def _when(message: Envelope) -> str:
    sent = datetime.fromisoformat(message.ts).astimezone()
    if sent.date() == datetime.now().date():
        return f"{sent:%T}"
    return f"{sent:%F %T}"


def _about(message: Envelope) -> str:
    """What kind of message it is, such as `urgent bug delegation with 1 file`."""
    words: list[str] = []
    if message.priority != "normal":
        words.append(message.priority)
    words.append(message.type)
    if message.delegation:
        words.append("delegation")
    elif message.task_id:
        words.append(f"on {message.task_id}")
    if message.file_count:
        words.append(f"with {counted(message.file_count, 'file')}")
    return one_line(" ".join(words))


def _short_text(message: Envelope) -> str:
    text = message.summary.rstrip()
    lines = text[:_CHARACTERS].split("\n")
    kept = "\n".join(lines[:_LINES])
    shown = printable(kept)
    if kept != text or message.left_out.characters:
        shown += f"\n… natsbus read {message.id}"
    return textwrap.indent(shown, _INDENT)
