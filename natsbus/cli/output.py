"""Printing: tables at a terminal, plain lines in a pipe, JSON for scripts. Other people's text stays text."""

import json
import textwrap
from collections.abc import AsyncIterator, Iterable, Sequence
from contextvars import ContextVar
from io import StringIO
from typing import TYPE_CHECKING

from natsbus.core.text import in_pieces, one_line, printable
from natsbus.ipc.invocation import Invocation

if TYPE_CHECKING:
    from natsbus.core.views import View

_STYLES = {
    **dict.fromkeys(("online", "yes", "result", "done"), "green"),
    **dict.fromkeys(("idle", "high", "asked"), "yellow"),
    **dict.fromkeys(("urgent", "failed", "expired"), "bold red"),
    **dict.fromkeys(("gone", "low", "no", "nothing", "read"), "dim"),
}


_invocation: ContextVar[Invocation] = ContextVar("invocation")


def speak_to(invocation: Invocation) -> None:
    """Make this the call that the present task runs. In the node, each caller has a task of its own."""
    _invocation.set(invocation)


def invocation() -> Invocation:
    return _invocation.get()


def at_terminal() -> bool:
    return invocation().columns is not None


def say(text: str, indent: str = "") -> None:
    write = invocation().write
    for piece in in_pieces(text):
        write(printable(textwrap.indent(piece, indent) if indent else piece))
    write("\n")


def remark(text: str | None) -> None:
    """For the reader, and out of a pipe's way."""
    if text:
        invocation().write_error(f"{printable(text)}\n")


def print_json(value: "View | dict[str, object]") -> None:
    document = value if isinstance(value, dict) else value.model_dump(mode="json", exclude_none=True)
    invocation().write(f"{json.dumps(document)}\n")


async def print_json_with_list(document: dict[str, object], key: str, items: "AsyncIterator[View]") -> None:
    """Print what `print_json` would if `items` stood under `key`, while holding only one of them at a time."""
    write = invocation().write
    write("{")
    for position, (name, value) in enumerate(document.items()):
        write(", " if position else "")
        write(f"{json.dumps(name)}: ")
        if name != key:
            write(json.dumps(value))
            continue
        write("[")
        separator = ""
        async for item in items:
            write(separator)
            write(json.dumps(item.model_dump(mode="json", exclude_none=True)))
            separator = ", "
            del item  # Otherwise it would stay in memory while the next is read.
            await invocation().drain()
        write("]")
    write("}\n")


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], empty: str | None = None) -> None:
    """The last column wraps. In a pipe each row is one line of tab-separated cells, with no header.

    Each row at a terminal takes over a millisecond, so a command that the node runs prints a long table in a thread.
    """
    cells = [["" if cell is None else one_line(str(cell)) for cell in row] for row in rows]
    if not cells:
        remark(empty)
    elif not at_terminal():
        invocation().write("".join("\t".join(row) + "\n" for row in cells))
    else:
        from rich import box
        from rich.console import Console
        from rich.table import Table
        from rich.text import Text

        used = [index for index in range(len(columns)) if any(row[index] for row in cells)]
        grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
        for index in used:
            grid.add_column(columns[index], no_wrap=index == 0, overflow="fold")
        for row in cells:
            grid.add_row(*(Text(row[index], _STYLES.get(row[index], "")) for index in used))
        variables = invocation().caller.variables
        width = None if variables.get("COLUMNS", "").isdigit() else invocation().columns
        drawn = StringIO()
        Console(file=drawn, force_terminal=True, width=width, _environ=variables).print(grid)
        invocation().write(drawn.getvalue())
