"""The delegator's commands: listing tasks, waiting for them, and cancelling them."""

import asyncio
import math
import time
from collections.abc import Sequence
from functools import partial
from typing import Annotated, NoReturn

import typer

from natsbus.api import Bus
from natsbus.bus.mail import awaiting
from natsbus.bus.tasks import views
from natsbus.cli import render
from natsbus.cli.common import AllSessions, As, Json, Text, acting, looking, text_of
from natsbus.cli.output import invocation, print_json, print_json_with_list, remark, say
from natsbus.core.errors import Unreachable
from natsbus.core.times import duration
from natsbus.core.views import Sent

EXIT_CODES = {"done": 0, "failed": 4, "timeout": 5, "attention": 6}


async def waits(
    closed: Annotated[bool, typer.Option("--include-closed", "--closed", help="Ended waits too.")] = False,
    all_sessions: AllSessions = False,
    as_: As = None,
    as_json: Json = False,
) -> None:
    """List what you have delegated and wait for."""
    async with looking(as_) as bus:
        found = await bus.waits(include_closed=closed, all_sessions=all_sessions)
    if as_json:
        print_json(found)
    else:
        await asyncio.to_thread(render.waits, found.waits, "No waits.")
        render.warnings(found.warnings)


async def wait(
    tasks: Annotated[list[str], typer.Argument(metavar="TASK...", help="The ids of tasks that you have delegated.")],
    any_one: Annotated[bool, typer.Option("--any", help="Return as soon as one has ended.")] = False,
    timeout: Annotated[str | None, typer.Option(metavar="DURATION", help="Give up after this, such as 10m.")] = None,
    as_: As = None,
    as_json: Json = False,
) -> None:
    """Wait for tasks, and print their results.

    It exits 0 if all are done, 4 if one failed, was declined or was cancelled, 5 at the timeout, and 6 at a question
    or a stall.
    """
    seconds = None if timeout is None else duration(timeout)
    await wait_and_exit(as_, tasks, any_one=any_one, timeout=seconds, as_json=as_json)


async def wait_and_exit(
    address: str | None,
    tasks: Sequence[str],
    *,
    any_one: bool,
    timeout: float | None,
    as_json: bool,
    sent: Sent | None = None,
) -> NoReturn:
    """`sent` is the send that has just started the tasks. Standard output is kept for their results."""
    if sent and not as_json:
        render.sent(sent, as_json=False, out=remark)

    began = time.monotonic() if sent else invocation().began
    until = math.inf if timeout is None else began + timeout

    async def connect_and_wait() -> str:
        async with looking(address) as bus:
            return await wait_and_print(bus)

    async def wait_and_print(bus: Bus) -> str:
        left_sec = None if timeout is None else max(until - time.monotonic(), 0)
        render.warnings(views.unwatched(bus.session.host))  # It comes first, since the wait may then never end.
        waited = await awaiting.wait_for(bus.session, tasks, any_one=any_one, timeout=left_sec)
        whole = partial(awaiting.whole_row, bus.session.host)
        if as_json:
            receipt = sent.model_dump(mode="json", exclude_none=True) if sent else {}
            document = receipt | waited.model_dump(mode="json", exclude_none=True, exclude={"note"})
            await print_json_with_list(document, "messages", (await whole(row) for row in waited.messages))
        else:
            await render.waited(waited, whole)
        return waited.outcome

    try:
        outcome = await invocation().attempt.resume(connect_and_wait, until)
    except Unreachable as error:
        raise Unreachable(f"{error} The tasks stand. Wait again with: natsbus wait {' '.join(tasks)}") from None
    raise typer.Exit(EXIT_CODES[outcome])


async def cancel(
    identifier: Annotated[str, typer.Argument(metavar="ID", help="A task's id, or that of a message of it.")],
    note: Annotated[str, typer.Option(help="What the executor is told.")] = "",
    as_: As = None,
    as_json: Json = False,
) -> None:
    """Withdraw a task, stop its job, and tell an executor that has begun."""
    why = await text_of(note)
    async with acting(as_) as bus:
        render.closed(await bus.cancel(identifier, why), as_json)


async def expect(
    text: Text,
    to: Annotated[str | None, typer.Option("--to", "--delegated-to", help="Who does the work.")] = None,
    by: Annotated[str | None, typer.Option("--by", "--deadline", help="2h, or a date.")] = None,
    task_id: Annotated[str | None, typer.Option(help="Name the wait yourself.")] = None,
    as_: As = None,
    as_json: Json = False,
) -> None:
    """Register a wait for work handed over outside the bus."""
    description = await text_of(text)
    async with acting(as_) as bus:
        expected = await bus.expect(description, delegated_to=to, deadline=by, task_id=task_id)
    if as_json:
        print_json(expected)
    else:
        say(f"waiting for {expected.task_id}. Tell the executor:\n{expected.prompt_line}")
