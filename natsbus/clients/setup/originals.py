"""What `--remove` needs in order to give a file its original bytes.

Taking natsbus out of a file nearly always gives the original. It does not where the file had an empty table that
`setup` filled, or a rule that `setup` would have added. Only then is a record kept, and only of the lines that differ.
"""

import json
from difflib import SequenceMatcher
from pathlib import Path
from typing import NamedTuple

from natsbus.core.ids import digest
from natsbus.home.folder import Home, write_file


class Original(NamedTuple):
    stripped: str
    """The digest of the text that taking natsbus out would give."""
    patches: list[tuple[int, int, list[str]]]
    """The ranges of that text's lines, each with the lines that the original has there."""


def difference(stripped: str, original: str) -> Original | None:
    if stripped == original:
        return None
    lines = original.splitlines(keepends=True)
    matcher = SequenceMatcher(None, stripped.splitlines(keepends=True), lines)
    patches = [
        (start, end, lines[first:last]) for tag, start, end, first, last in matcher.get_opcodes() if tag != "equal"
    ]
    return Original(digest(stripped, 20), patches)


def keep(home: Home, path: Path, original: Original) -> None:
    home.create()
    write_file(_record(home, path), json.dumps(original))


def forget(home: Home, path: Path) -> None:
    _record(home, path).unlink(missing_ok=True)


def restored(home: Home, path: Path, stripped: str) -> str:
    """The original text, or `stripped` itself if there is no record or the user has changed the file since."""
    lines = stripped.splitlines(keepends=True)
    try:
        original = Original(*json.loads(_record(home, path).read_text()))
        if original.stripped == digest(stripped, 20):
            for start, end, replacement in reversed(original.patches):
                lines[start:end] = replacement
        return "".join(lines)
    except (OSError, ValueError, TypeError):
        return stripped


def copy_path(home: Home, path: Path, text: str) -> Path:
    """Where a file's text is kept when something that the user has added to natsbus's entries has to go."""
    return home.path / "setup" / f"{digest(text, 10)}-{path.name}"


def _record(home: Home, path: Path) -> Path:
    return home.path / "setup" / f"{digest(str(path), 20)}.json"
