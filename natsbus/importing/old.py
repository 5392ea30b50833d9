"""What both older formats are read into."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from natsbus.core import times
from natsbus.core.address import Address
from natsbus.core.errors import Refused
from natsbus.core.message import Envelope
from natsbus.core.task import Task
from natsbus.importing.files import Fields, stamp


class OldMessage(NamedTuple):
    path: Path
    message: Envelope
    """It has the older tool's ids. An address has a host only if the file named one."""
    outcome: str = ""
    """Empty while it is open."""
    status: str = ""
    note: str = ""
    in_transit: bool = False
    """The older tool had yet to take it to its recipient's host."""


Reader = Callable[[Path, tuple[str, ...], Fields], OldMessage | Task]
"""Given a file, the folders between the home and it, and its fields."""


class Format(NamedTuple):
    """How to read the home of one older tool."""

    tool: str
    readers: dict[str, Reader]
    """The folders of the home that are imported, each with what reads its files."""
    roster_file: str
    read_roster: Callable[[dict[str, Any]], dict[str, Any]]
    """Turns the roster file's content into the form of `AGENT_MAP.json`."""
    logs: tuple[str, ...] = ()
    """Patterns for the files in those folders that only list what was sent."""


def address(typed: str, field: str) -> Address:
    if not typed:
        raise Refused(f"It has no `{field}`.")
    return Address.parse("-".join(typed.split()))


def sent_at(path: Path, typed: str) -> str:
    """A message that does not say when it was sent takes the time of its file."""
    if typed:
        return stamp(typed)
    return times.stamp(path.stat().st_mtime)


def details(own: dict[str, Any], old_id: str, fields: Fields) -> dict[str, Any]:
    """A message's details, with every field that was not taken. So call it after all other fields are read."""
    return own | {"imported": {"id": old_id, **fields.rest}}
