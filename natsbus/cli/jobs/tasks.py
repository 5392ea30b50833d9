"""`natsbus tasks`: the jobs of all hosts."""

import sys
import time
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Annotated

import typer

from natsbus.bus.host import Host
from natsbus.cli.common import Json, on_host, until_stopped
from natsbus.cli.output import print_json, remark, say
from natsbus.home.surroundings import own_home
from natsbus.jobs import following, overview
from natsbus.jobs.job import Job
from natsbus.model.address import name
from natsbus.model.text import cut, one_line
from natsbus.model.times import age

if TYPE_CHECKING:
    from rich.console import RenderableType

_EMPTY = 'No jobs. Send one: natsbus send --to PROJECT --type bug "what is wrong"'
_COLOURS = {"done": "green", "failed": "red", "refused": "red", "pending": "bright_black"}


def tasks(
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep showing progress as it happens.")] = False,
    project: Annotated[str | None, typer.Option("--project", "-p", help="Only this project's jobs.")] = None,
    limit: Annotated[int, typer.Option(min=0, help="How many ended jobs to show.")] = 10,
    as_json: Json = False,
) -> None:
    """Show the progress of jobs on all hosts."""
    wanted = name(project, "project") if project else "*"
    pattern = f"*.{wanted}.*"
    if follow:
        until_stopped(_follow(pattern, limit, as_json))
        return
    jobs = following.recent(on_host(lambda host: overview.every_job(host, pattern)), limit)
    if as_json:
        print_json({"count": len(jobs), "tasks": [job.model_dump() for job in jobs]})
    else:
        show(jobs, _EMPTY)


def show(jobs: list[Job], empty: str) -> None:
    """Show jobs as bars at a terminal, and as lines in a pipe."""
    if not jobs:
        remark(empty)
    elif sys.stdout.isatty():
        from rich.console import Console

        Console().print(_bars(jobs))
    else:
        say("\n".join(map(_line, jobs)))


def _line(job: Job) -> str:
    cells = (job.id, f"{job.project}@{job.host}", job.status, f"{job.progress}%", job.summary, _headline(job))
    return "\t".join(map(one_line, cells))


def _headline(job: Job) -> str:
    first_line = job.note.partition("\n")[0]
    return cut(first_line, 300)


def _bars(jobs: list[Job]) -> "RenderableType":
    from rich.console import Group
    from rich.text import Text

    if not jobs:
        return Text(_EMPTY, "dim")
    return Group(*map(_bar, jobs))


def _bar(job: Job) -> "RenderableType":
    from rich.console import Group
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    colour = _COLOURS.get(job.status, "cyan")
    until = job.updated if job.ended else time.time()
    grid = Table.grid(padding=(0, 1))
    grid.add_row(
        Text(job.id, "bold"),
        ProgressBar(100, job.progress, 16, complete_style=colour, finished_style=colour),
        Text(one_line(f"{job.progress:3}% {job.status:18}"), colour),
        Text(one_line(f"{job.project}@{job.host}  {job.model}  {age(until - job.created)}")),
    )
    lines = [Text(f"  {one_line(job.summary)}", no_wrap=True, overflow="ellipsis")]
    if job.note:
        lines.append(Text(f"  {one_line(_headline(job))}", "dim"))
    return Group(grid, *lines)


async def _follow(pattern: str, limit: int, as_json: bool) -> None:
    async with Host.open(own_home()) as host:
        changes = following.changes(host, pattern)
        if sys.stdout.isatty() and not as_json:
            await _redraw_bars(changes, limit)
        else:
            await _print_changes(changes, limit, as_json)


async def _redraw_bars(changes: AsyncIterator[list[Job]], limit: int) -> None:
    from rich.live import Live

    with Live(auto_refresh=False) as live:
        async for jobs in changes:
            recent = following.recent(jobs, limit)
            running_first = sorted(recent, key=lambda job: (job.ended, job.status == "pending"))
            live.update(_bars(running_first), refresh=True)


async def _print_changes(changes: AsyncIterator[list[Job]], limit: int, as_json: bool) -> None:
    """Print the recent jobs, and from then on each job whose line changes."""
    known_lines: dict[str, str] | None = None
    async for jobs in changes:
        if known_lines is None:
            changed = following.recent(jobs, limit)
        else:
            changed = [job for job in jobs if known_lines.get(job.key) != _line(job)]
        for job in changed:
            if as_json:
                print_json(job.model_dump())
            else:
                say(_line(job))
        known_lines = {job.key: _line(job) for job in jobs}
