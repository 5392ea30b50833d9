"""`natsbus retry`."""

from typing import Annotated

import typer

from natsbus.cli import render
from natsbus.cli.common import As, Json, acting
from natsbus.cli.output import print_json, remark, say


async def retry(
    tasks: Annotated[list[str] | None, typer.Argument(metavar="[TASK...]", help="The ids of your tasks.")] = None,
    failed: Annotated[
        bool, typer.Option("--failed", help="All of yours that failed, were declined or were cancelled.")
    ] = False,
    model: Annotated[str | None, typer.Option(metavar="A,B", help="Other models, in order of preference.")] = None,
    to: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Another executor.")] = None,
    as_: As = None,
    as_json: Json = False,
) -> None:
    """Send tasks again that are not done, and those that were cancelled for coming after them."""
    async with acting(as_) as bus:
        retried = await bus.retry(tasks or (), failed=failed, model=model, to=to)
    if as_json:
        print_json(retried)
    elif not retried.sent:
        say("No task of yours has failed.")
    else:
        for sent in retried.sent:
            render.sent(sent, as_json=False)
        for task_id, why in retried.refused.items():
            remark(f"natsbus: {task_id} was not sent again. {why}")
    if retried.refused:
        raise typer.Exit(1)
