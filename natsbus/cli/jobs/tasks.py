"""`natsbus tasks`: the tasks of all hosts."""

import sys
import time
from collections.abc import AsyncIterator
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from natsbus.bus.host import Host
from natsbus.cli.common import Json, on_host, until_stopped
from natsbus.cli.output import print_json, remark, say
from natsbus.core.address import name
from natsbus.core.text import counted, cut, one_line
from natsbus.core.times import age
from natsbus.core.views import TaskList, TaskRow
from natsbus.home.surroundings import own_home
from natsbus.runners.jobs import following, overview

if TYPE_CHECKING:
    from rich.console import RenderableType

_EMPTY = 'No tasks. Send one: natsbus send --to PROJECT --type bug "what is wrong"'
_COLOURS = {"done": "green", "failed": "red", "declined": "red", "stalled": "yellow"}
_COLOURS |= dict.fromkeys(("held", "sent", "cancelled"), "bright_black")


def tasks(
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep showing progress as it happens.")] = False,
    jobs: Annotated[bool, typer.Option("--jobs", help="Only jobs.")] = False,
    project: Annotated[str | None, typer.Option("--project", "-p", help="Only what was sent to this project.")] = None,
    limit: Annotated[int, typer.Option(min=0, help="How many ended tasks to show.")] = 10,
    as_json: Json = False,
) -> None:
    """Show the tasks of all hosts, with jobs among them."""
    project = project and name(project, "project")
    if follow:
        until_stopped(_follow(limit, jobs, project, as_json))
        return
    recent = on_host(partial(overview.latest, ended_limit=limit, only_jobs=jobs, project=project))
    if as_json:
        print_json(recent.model_dump())
        return
    if recent.tasks or not recent.left_out:
        show(recent.tasks, _EMPTY)
    if recent.left_out:
        remark(_left_out(recent.left_out))


def _left_out(count: int) -> str:
    return f"Not shown: {counted(count, 'task')} that ended earlier. Raise --limit."


def show(rows: list[TaskRow], empty: str) -> None:
    """Show tasks as bars at a terminal, and as lines in a pipe."""
    if not rows:
        remark(empty)
    elif sys.stdout.isatty():
        from rich.console import Console

        Console().print(_bars(rows))
    else:
        say("\n".join(map(_line, rows)))


def _line(row: TaskRow) -> str:
    cells = (row.id or row.task_id, _place(row), row.status, f"{row.progress}%", row.summary, _headline(row))
    return "\t".join(map(one_line, (*cells, row.reason or "", row.step or "")))


def _place(row: TaskRow) -> str:
    return f"{row.project}@{row.host}" if row.job else row.executor


def _headline(row: TaskRow) -> str:
    first_line = row.note.partition("\n")[0]
    return cut(first_line, 300)


def _state(row: TaskRow) -> str:
    detail = row.reason or row.step
    return f"{row.status} ({detail})" if detail and detail != row.status else row.status


def _bars(rows: list[TaskRow], left_out: int = 0) -> "RenderableType":
    from rich.console import Group
    from rich.text import Text

    if left_out:
        return Group(*map(_bar, rows), Text(_left_out(left_out), "dim"))
    return Group(*map(_bar, rows)) if rows else Text(_EMPTY, "dim")


def _bar(row: TaskRow) -> "RenderableType":
    from rich.console import Group
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    colour = _COLOURS.get(row.status, "cyan")
    until = row.updated if row.ended else time.time()
    grid = Table.grid(padding=(0, 1))
    grid.add_row(
        Text(one_line(row.id or row.task_id), "bold"),
        ProgressBar(100, row.progress, 16, complete_style=colour, finished_style=colour),
        Text(one_line(f"{row.progress:3}% {_state(row):18}"), colour),
        Text(one_line("  ".join(filter(None, (_place(row), row.model, age(until - row.created)))))),
    )
    lines = [Text(f"  {one_line(row.summary)}", no_wrap=True, overflow="ellipsis")]
    if row.note:
        lines.append(Text(f"  {one_line(_headline(row))}", "dim"))
    return Group(grid, *lines)


async def _follow(limit: int, only_jobs: bool, project: str | None, as_json: bool) -> None:
    async with Host.open(own_home()) as host:
        latest = partial(overview.latest, host, limit, only_jobs=only_jobs, project=project)
        if sys.stdout.isatty() and not as_json:
            await _redraw_bars(following.changes(host, latest))
            return
        # Any number may end between two looks, so from here on nothing is left out.
        since_now = partial(overview.every_task, host, only_jobs=only_jobs, project=project, since=host.clock.now())
        earlier = await since_now()
        first = (await latest()).tasks
        _print(first, as_json)
        await _print_changes(following.changes(host, since_now), [*earlier, *first], as_json)


async def _redraw_bars(changes: AsyncIterator[TaskList]) -> None:
    from rich.live import Live

    with Live(auto_refresh=False) as live:
        async for recent in changes:
            running_first = sorted(recent.tasks, key=lambda row: (row.ended, not row.progress))
            live.update(_bars(running_first, recent.left_out), refresh=True)


async def _print_changes(changes: AsyncIterator[list[TaskRow]], known: list[TaskRow], as_json: bool) -> None:
    """Print each task whose line changes."""
    lines = {row.key: _line(row) for row in known}
    async for rows in changes:
        _print([row for row in rows if lines.get(row.key) != _line(row)], as_json)
        lines |= {row.key: _line(row) for row in rows}


def _print(rows: list[TaskRow], as_json: bool) -> None:
    for row in rows:
        if as_json:
            print_json(row.model_dump())
        else:
            say(_line(row))
