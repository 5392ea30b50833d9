"""Reading an older tool's JSON files, which people also type and edit by hand."""

import json
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from natsbus.core import times
from natsbus.core.errors import Refused
from natsbus.core.message import MAX_PAYLOAD, TOO_LARGE
from natsbus.core.records import compact_json
from natsbus.core.text import quoted

Skip = Callable[[Path, str], None]
"""Told each file that cannot be read, and why."""


def find(folder: Path, name: str) -> Path | None:
    """Find a name in any letter case, as the Mac that the folder may come from would."""
    return next((path for path in sorted(folder.iterdir()) if path.name.lower() == name.lower()), None)


def walk(folder: Path, skip: Skip) -> Iterator[Path]:
    """The files under a folder, less what editors and file managers leave there."""

    def failed(error: OSError) -> None:
        skip(Path(error.filename), f"{error.strerror}.")

    seen = set()
    for parent, folders, names in os.walk(folder, onerror=failed, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:  # A link has led back to a folder that was read already.
            folders.clear()
            continue
        seen.add(real)
        folders.sort()
        for name in sorted(names):
            if not name.startswith(".") and not name.endswith("~"):
                yield Path(parent, name)


def all_but(folder: Path, paths: set[Path]) -> list[str]:
    """Name what else is in a folder. A subfolder that has none of these paths is named as a whole."""
    partly_read = {parent for path in paths for parent in path.parents}
    names = []
    for parent, folders, files in os.walk(folder, followlinks=True):
        for name in [*folders, *files]:
            path = Path(parent, name)
            if path in paths or path in partly_read or name == ".DS_Store":
                continue
            if name in files:
                names.append(str(path.relative_to(folder)))
            elif any(inner_files for _, _, inner_files in os.walk(path)):
                names.append(f"{path.relative_to(folder)}/")
        folders[:] = [name for name in folders if Path(parent, name) in partly_read]
    return sorted(names)


def read_object(path: Path) -> dict[str, Any]:
    """Read a file that holds one JSON object, or raise `Refused` with the reason."""
    try:
        if not path.is_file():
            raise Refused("It is not a regular file.")
        if path.stat().st_size > 2 * MAX_PAYLOAD:
            raise Refused(TOO_LARGE)
        document = json.loads(path.read_bytes(), strict=False)
    except OSError as error:
        raise Refused(f"{error.strerror}.") from None
    except UnicodeDecodeError:
        raise Refused("It is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise Refused(f"It is not valid JSON: {error}.") from None
    if not isinstance(document, dict):
        raise Refused("It holds no JSON object.")
    return document


class Fields:
    """A JSON object whose keys may be in any case. Every method but `peek` takes its field out of `rest`."""

    def __init__(self, document: dict[str, Any]) -> None:
        self.rest = {key: value for key, value in document.items() if value not in (None, "")}
        self._spelled = {key.strip().lower(): key for key in self.rest}

    def peek(self, key: str) -> Any:
        return self.rest.get(self._spelled.get(key, key))

    def take(self, key: str) -> Any:
        return self.rest.pop(self._spelled.get(key, key), None)

    def text(self, *keys: str) -> str:
        """Take the first of these fields that is there. A value that is no text is given as JSON."""
        for key in keys:
            value = self.take(key)
            if isinstance(value, str):
                return value.replace("\r\n", "\n")
            if value is not None:
                return compact_json(value)
        return ""

    def word(self, *keys: str) -> str:
        return self.text(*keys).strip()

    def flag(self, key: str) -> bool:
        return self.word(key).lower() in ("true", "yes", "1")

    def known(self, key: str, parse: Callable[[Any], str | None]) -> str | None:
        """Take a field if `parse` makes sense of it. A value that natsbus has no use for stays in `rest`."""
        typed = self.peek(key)
        if typed is None:
            return None
        try:
            value = parse(typed)
        except Refused:
            return None
        if not value:
            return None
        self.take(key)
        return value


def stamp(value: object) -> str:
    """A time as the bus writes it, from any common spelling."""
    text = re.sub(r"([+-]\d\d:?\d\d)Z$", r"\1", str(value).strip())  # Agent Inbox writes both an offset and a Z.
    try:
        if re.fullmatch(r"\d{10}(\.\d+)?|\d{13}", text):
            seconds = float(text)
            if seconds > 1e11:  # A number this large counts milliseconds.
                seconds /= 1000
            return times.stamp(seconds)
        with suppress(ValueError):
            return times.stamp(times.unstamp(text))
        return times.stamp(times.moment(text, time.time()))
    except (Refused, ValueError, OverflowError):
        raise Refused(f"{quoted(value)} is not one clear date. Write it as 2026-01-31T17:00:00Z.") from None
