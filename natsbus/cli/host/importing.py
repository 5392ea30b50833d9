"""`natsbus import`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from natsbus.cli.common import Json, on_host
from natsbus.cli.output import print_json, remark, say
from natsbus.core.text import counted, one_line
from natsbus.importing.importer import Importer, Report

_LINE_EVERY = 1000


def import_(
    path: Annotated[Path, typer.Argument(help="Such as ~/.agent-team-os or ~/.agent-inbox.")], as_json: Json = False
) -> None:
    """Bring in the home of agent-bus-mcp or Agent Inbox. It changes nothing there, and is safe to repeat."""
    with _progress() as progress:
        report = on_host(lambda host: Importer(host, host.home.caller.path(path)).run(progress))
    if as_json:
        print_json({"imported": report.open + report.filed, **asdict(report)})
    else:
        _show(report)
    if report.skipped:
        remark(f"natsbus: skipped {counted(len(report.skipped), 'file')}. Correct each, and import again.")
        raise typer.Exit(1)


def _show(report: Report) -> None:
    messages = counted(report.open + report.filed, "message")
    summary = (
        f"Imported from {report.tool}: {messages} ({report.open} open, {report.filed} filed), "
        f"{counted(report.waits, 'wait')}, {counted(report.rules, 'roster rule')}."
    )
    if report.known:
        summary += f" Here already: {report.known}."
    say(summary)
    for warning in report.warnings:
        remark(f"warning: {warning}")
    if report.left_out:
        remark(one_line(f"Not imported, as natsbus has no place for them: {', '.join(report.left_out)}"))
    for skipped in report.skipped:
        remark(one_line(f"skipped {skipped['path']}: {skipped['reason']}"))


def _log_progress(done: int, total: int) -> None:
    if done == total or done % _LINE_EVERY == 0:
        remark(f"{done} of {total}")


@contextmanager
def _progress() -> Iterator[Callable[[int, int], None]]:
    """Show progress as a bar at a terminal, and as an occasional line in a log."""
    if not sys.stderr.isatty():
        yield _log_progress
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Importing", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
