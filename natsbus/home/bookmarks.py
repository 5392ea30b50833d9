"""How far a session in mid-turn has looked at the mail. It spares the hook after each tool call nearly all requests.

A bookmark exists only while its session is working. It is a mere shortcut, so it is never synced, and one that is
missing or damaged costs a full look.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from natsbus.core import records
from natsbus.core.address import Address
from natsbus.home.folder import Home


class Bookmark(NamedTuple):
    cursors: dict[str, int]
    """For each filter of subjects, the place in the stream up to which nothing has to interrupt the turn."""
    made: float
    """When the last full look was made."""


def _file(home: Home, session: Address) -> Path:
    return home.node_dir / "bookmarks" / session.key


def read(home: Home, session: Address) -> Bookmark | None:
    try:
        return records.load(Bookmark, json.loads(_file(home, session).read_bytes()))
    except (OSError, ValueError, TypeError, AttributeError):
        return None


def write(home: Home, session: Address, bookmark: Bookmark) -> None:
    file = _file(home, session)
    with suppress(OSError):
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file.write_text(json.dumps(records.dump(bookmark)))


def touch(home: Home, session: Address) -> None:
    """Note a sign that the turn goes on."""
    file = _file(home, session)
    with suppress(OSError):
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file.touch()


def renew(home: Home, session: Address) -> None:
    """Like `touch`, but only during a turn."""
    with suppress(OSError):
        os.utime(_file(home, session))


def touched(home: Home, session: Address) -> float:
    """When the turn last showed that it goes on, or zero if there is no turn."""
    try:
        return _file(home, session).stat().st_mtime
    except OSError:
        return 0


def sessions_in_turn(home: Home) -> list[Address]:
    return [Address(*file.name.split(".")) for file in (home.node_dir / "bookmarks").glob("*.*")]


def _length_file(home: Home, session: Address) -> Path:
    return home.node_dir / "transcripts" / session.key


def note_length(home: Home, session: Address, transcript: str) -> None:
    """Note how long the transcript is at a sign of life. A failure that it holds so far is over."""
    file = _length_file(home, session)
    with suppress(OSError, ValueError):
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file.write_text(str(Path(transcript).stat().st_size if Path(transcript).exists() else 0))


def noted_length(home: Home, session: Address) -> int | None:
    try:
        return int(_length_file(home, session).read_bytes())
    except (OSError, ValueError):
        return None


def remove(home: Home, session: Address) -> None:
    with suppress(OSError):
        _file(home, session).unlink()
