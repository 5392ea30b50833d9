"""Reading, answering and closing mail, and waits."""

import asyncio
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated

import typer

from natsbus.api import Bus
from natsbus.bus.mail import reading
from natsbus.bus.session import check_wait
from natsbus.cli import render
from natsbus.cli.common import (
    AllSessions,
    As,
    Choices,
    Id,
    Json,
    Limit,
    Text,
    acting,
    as_observer,
    looking,
    sending,
    text_of,
)
from natsbus.cli.output import at_terminal, invocation, print_json, print_json_with_list, remark, say, table
from natsbus.core.errors import Misused
from natsbus.core.terms import OUTCOMES
from natsbus.core.times import duration
from natsbus.core.views import Listing, Message
from natsbus.home.attachments import attach


async def inbox(
    all_sessions: AllSessions = False,
    unread: Annotated[bool, typer.Option("--unread", "--unread-only", help="Only what is unread.")] = False,
    wait: Annotated[str, typer.Option(help="Block this long for unread mail, such as 30s.")] = "0",
    limit: Limit = None,
    as_: As = None,
    as_json: Json = False,
) -> None:
    """List open mail and waits."""
    wait_sec = check_wait(duration(wait))
    until = invocation().began + wait_sec

    async def look() -> Listing:
        left_sec = min(max(until - time.monotonic(), 0), wait_sec)
        async with looking(as_) as bus:
            return await bus.inbox(all_sessions=all_sessions, unread_only=unread, wait_sec=left_sec, limit=limit)

    found = await invocation().attempt.resume(look, until)
    await asyncio.to_thread(render.listing, found, as_json, "No open mail.")
    if found.waits and not as_json and at_terminal():
        say("\nYou wait for:")
        await asyncio.to_thread(render.waits, found.waits)


async def read(message_id: Id, as_: As = None, as_json: Json = False) -> None:
    """Show a whole message and mark it read. This claims a shared delegation."""
    async with acting(as_) as bus:
        message = await bus.read(message_id)
    await asyncio.to_thread(print_json if as_json else render.message, message)


async def reply(
    message_id: Id,
    text: Text,
    question: Annotated[bool, typer.Option("--question", help="Ask, and keep the message open.")] = False,
    result: Annotated[bool, typer.Option("--result", help="Answer, and file the message.")] = False,
    rework: Annotated[bool, typer.Option("--rework", help="Send a result back: its task goes on.")] = False,
    choices: Choices = None,
    hand_to: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Hand the task to that session, with the text as a note.")
    ] = None,
    context_file: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Attach a text file's content. Repeats.")
    ] = None,
    key: Annotated[str | None, typer.Option(help="Replies with the same key are stored once.")] = None,
    as_: As = None,
    as_json: Json = False,
) -> None:
    """Answer a message. With no flag, a reply to an open delegation is a question."""
    question = question or bool(choices)
    if question + result + rework + (hand_to is not None) > 1:
        raise Misused("Give --question or --result, not both, and neither with --hand-to or --rework.")
    summary = await text_of(text)
    files = [attach(path, str(path)) for path in context_file or ()]
    async with sending(as_, key) as bus:
        if result or rework:
            status = "rework" if rework else "done"
            sent = await bus.reply(message_id, summary, status=status, key=key, wait_sec=0, files=files)
        else:
            type_ = "question" if question else None
            sent = await bus.reply(
                message_id,
                summary,
                type=type_,
                hand_to=hand_to,
                key=key,
                wait_sec=0,
                choices=choices or (),
                files=files,
            )
    render.sent(sent, as_json)


async def close(
    identifier: Annotated[
        list[str] | None, typer.Argument(metavar="ID...", help="The ids of messages, or of tasks.")
    ] = None,
    outcome: Annotated[
        str, typer.Option(help=f"{', '.join(OUTCOMES.words)}.", autocompletion=lambda: OUTCOMES.words)
    ] = "done",
    note: Annotated[str, typer.Option(help="For a delegation, this is sent as the result.")] = "",
    task_id: Annotated[str | None, typer.Option(help="The wait to close, or that the message returns to.")] = None,
    notices: Annotated[bool, typer.Option("--notices", help="Close all mail that needs no action.")] = False,
    as_: As = None,
    as_json: Json = False,
) -> None:
    """Close messages or waits (also: ack)."""
    if not identifier and task_id is None and not notices:
        raise Misused("Give the ID of a message or a wait, or --notices.")
    note = await text_of(note)
    which = identifier[0] if identifier and len(identifier) == 1 else identifier or None
    async with acting(as_) as bus:
        closed = await bus.close(which, task_id=task_id, outcome=outcome, note=note, notices=notices)
    render.closed(closed, as_json)


def thread(
    thread_id: Annotated[str, typer.Argument(metavar="ID", help="A thread's id, or that of a message in it.")],
    as_: As = None,
    as_json: Json = False,
) -> None:
    """Show a thread in order."""

    async def show(bus: Bus) -> None:
        # Each entry is printed as it comes, because a whole thread may not fit in memory.
        entries = reading.thread_entries(bus.session, thread_id)
        if as_json:
            await _print_thread_json(entries)
        else:
            async for entry in entries:
                render.thread_entry(entry)
                del entry

    as_observer(as_, show)


async def _print_thread_json(entries: AsyncIterator[Message]) -> None:
    """The first entry names the thread, and until it has come an error leaves nothing half printed."""
    taken = [await anext(entries)]
    document: dict[str, object] = {"thread_id": taken[0].thread_id, "entries": []}

    async def every_entry() -> AsyncIterator[Message]:
        yield taken.pop()
        async for entry in entries:
            yield entry
            del entry

    await print_json_with_list(document, "entries", every_entry())


async def trace(message_id: Id, as_: As = None, as_json: Json = False) -> None:
    """Show where a message is: stored, queued, delivered, woken, read, closed."""
    async with looking(as_) as bus:
        found = await bus.trace(message_id)
    if as_json:
        print_json(found)
    else:
        table(("step", "host", "time"), ((step.step, step.host, step.at) for step in found.steps))
        remark(found.note)
