"""`natsbus demo`."""

import asyncio
from typing import Annotated

import typer

from natsbus.cli.common import until_stopped
from natsbus.cli.output import remark, say
from natsbus.demo import exchange
from natsbus.demo.stage import Stage
from natsbus.home.surroundings import this_process


def demo(
    two_hosts: Annotated[bool, typer.Option("--two-hosts", help="Play it across a link that fails.")] = False,
    night: Annotated[
        bool, typer.Option("--night", help="Play a night of ten tasks on two hosts. With --ui, show its page after.")
    ] = False,
    ui: Annotated[bool, typer.Option("--ui", help="Show a busy team on the page, until interrupted.")] = False,
) -> None:
    """Play a delegation, a question, its answer and the result on a throwaway bus."""
    stage = Stage(this_process(), say, remark)
    if night:
        until_stopped(_play_night(stage, ui=ui))
    elif ui:
        until_stopped(_show_team(stage))
    elif two_hosts:
        until_stopped(exchange.on_two_hosts(stage))
    else:
        until_stopped(exchange.on_one_host(stage))


async def _play_night(stage: Stage, *, ui: bool) -> None:
    from natsbus.cli.host.ui import show_page
    from natsbus.demo.night.story import played

    async with played(stage) as home:
        if ui:
            await asyncio.to_thread(show_page, home)
            remark("Ctrl-C ends it and deletes it all.")
            await asyncio.Event().wait()


async def _show_team(stage: Stage) -> None:
    from natsbus.cli.host.ui import show_page
    from natsbus.demo.team import keep_busy, staged

    async with staged(stage) as (home, team):
        await asyncio.to_thread(show_page, home)
        remark("The agents are scripted, and acknowledge what you write to them. Ctrl-C ends it and deletes it all.")
        await keep_busy(team)
