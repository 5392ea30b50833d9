"""Reading an older tool's JSON files, which people also type and edit by hand."""

import json
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from natsbus.errors import Refused
from natsbus.model import times
from natsbus.model.message import MAX_PAYLOAD, TOO_LARGE
from natsbus.model.records import compact_json
from natsbus.model.text import quoted

Skip = Callable[[Path, str], None]
"""Told each file that cannot be read, and why."""


def find(folder: Path, name: str) -> Path | None:
    """In any letter case, as the Mac that it came from would."""
    return next((path for path in sorted(folder.iterdir()) if path.name.lower() == name.lower()), None)


def walk(folder: Path, skip: Skip) -> Iterator[Path]:
    """The files under a folder, less what editors and file managers leave there."""

    def failed(error: OSError) -> None:
        skip(Path(error.filename), f"{error.strerror}.")

    seen = set()
    for parent, folders, names in os.walk(folder, onerror=failed, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:  # a link back up
            folders.clear()
            continue
        seen.add(real)
        folders.sort()
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith(".") and name[-1] != "~")


def read_object(path: Path) -> dict[str, Any]:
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
    """An object whose keys may be in any case. What is never taken is the `rest`."""

    def __init__(self, document: dict[str, Any]) -> None:
        self.rest = {key: value for key, value in document.items() if value not in (None, "")}
        self._spelled = {key.strip().lower(): key for key in self.rest}

    def peek(self, key: str) -> Any:
        return self.rest.get(self._spelled.get(key, key))

    def take(self, key: str) -> Any:
        return self.rest.pop(self._spelled.get(key, key), None)

    def text(self, *keys: str) -> str:
        """The first of these that is there."""
        value = next((self.take(key) for key in keys if self.peek(key) is not None), "")
        return value.replace("\r\n", "\n") if isinstance(value, str) else compact_json(value)

    def word(self, *keys: str) -> str:
        return self.text(*keys).strip()

    def flag(self, key: str) -> bool:
        return self.word(key).lower() in ("true", "yes", "1")

    def known(self, key: str, parse: Callable[[Any], str | None]) -> str | None:
        """A value that natsbus has no use for stays in the rest."""
        with suppress(Refused):
            if self.peek(key) is not None and (value := parse(self.peek(key))):
                self.take(key)
                return value
        return None


def stamp(value: object) -> str:
    """A time as the bus writes it, from any common spelling."""
    text = re.sub(r"([+-]\d\d:?\d\d)Z$", r"\1", str(value).strip())  # Agent Inbox writes both an offset and a Z
    try:
        if re.fullmatch(r"\d{10}(\.\d+)?|\d{13}", text):
            return times.stamp(float(text) / (1000 if float(text) > 1e11 else 1))
        with suppress(ValueError):
            return times.stamp(times.unstamp(text))
        return times.stamp(times.moment(text, time.time()))
    except (Refused, ValueError, OverflowError):
        raise Refused(f"{quoted(value)} is not one clear date. Write it as 2026-01-31T17:00:00Z.") from None
