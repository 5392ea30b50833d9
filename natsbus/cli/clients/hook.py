"""`natsbus hook`, for the list of commands. `natsbus.__main__` sends real calls straight to the hooks."""

from typing import Annotated

import typer

from natsbus.clients.hooks.main import run_directly
from natsbus.ipc.call import Call


def hook(event: Annotated[str, typer.Argument(help="session-start, prompt, stop or session-end.")]) -> None:
    """Answer an agent client's hook. `natsbus setup` registers these."""
    run_directly(Call(["hook", event]))
