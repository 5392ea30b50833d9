"""`natsbus land`."""

from typing import Annotated

import typer

from natsbus.cli.common import As, Json, looking, stoppable
from natsbus.cli.mail.waits import EXIT_CODES
from natsbus.cli.output import print_json, say


async def land(
    tasks: Annotated[list[str], typer.Argument(metavar="TASK...", help="The ids of tasks that are done.")],
    onto: Annotated[str | None, typer.Option(metavar="BRANCH", help="The current branch by default.")] = None,
    as_: As = None,
    as_json: Json = False,
) -> None:
    """Merge finished tasks into a branch here, each only if its test passes on the merged result.

    It exits 0 if all have landed, and 4 if one has not.
    """

    async def run() -> None:
        async with looking(as_) as bus:
            landed = await bus.land(tasks, onto=onto)
        if as_json:
            print_json(landed)
        else:
            for one in landed.tasks:
                outcome = f"has landed on {one.landed}" if one.landed else "has not landed"
                say(f"{one.task_id} {outcome}: {one.note}")
        raise typer.Exit(EXIT_CODES[landed.outcome])

    await stoppable(run())
