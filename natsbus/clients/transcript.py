"""The file in which a client records a conversation, as one JSON object to a line."""

import json
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from natsbus.clients.makes import Client
from natsbus.core.setback import Setback

_MOST_BYTES = 1_000_000
"""A failure is the last thing that a turn writes, so of more than this only the end is read."""


class Transcript:
    def __init__(self, path: str, client: Client, known_length: Callable[[], int | None]) -> None:
        """`known_length` says how long the file was at the session's last hook."""
        self._known_length = known_length
        self.changed_at = 0.0
        self._path = Path(path)
        self._client = client
        self._size = 0
        self._read_to = 0

    def new_failure(self, now: float) -> Setback | None:
        """The last failure among the lines that are new, and that came after the session's last hook.

        A file that is missing or of another shape shows none.
        """
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            if lines := self._new_lines():
                return self._client.failure_in(self._telling(lines), now)
        return None

    def has_dropped_input(self) -> bool:
        """Whether the client has taken an input out of the conversation since the session's last hook."""
        words = self._client.dropping_words
        with suppress(OSError, ValueError):
            return bool(words) and any(word in line for line in self._new_lines() for word in words)
        return False

    def _new_lines(self) -> list[bytes]:
        facts = self._path.stat()
        if not stat.S_ISREG(facts.st_mode):
            return []
        self.changed_at = facts.st_mtime
        if facts.st_size == self._size or (known := self._known_length()) is None:
            return []
        if facts.st_size < self._size:  # It has been written anew.
            self._read_to = 0
        self._size = facts.st_size
        start = min(max(self._read_to, known, self._size - _MOST_BYTES), self._size)
        with self._path.open("rb") as file:
            file.seek(start)
            *lines, unfinished = file.read(self._size - start).split(b"\n")
        self._read_to = self._size - len(unfinished)
        return lines

    def _telling(self, lines: list[bytes]) -> Iterator[dict[str, Any]]:
        """Most lines are long and tell of no failure, so they are not parsed."""
        for line in lines:
            if any(word in line for word in self._client.failure_words):
                with suppress(ValueError):
                    yield json.loads(line)
