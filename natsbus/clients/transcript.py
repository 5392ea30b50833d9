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
            return self._client.failure_in(_parsed(self._new_lines_with(self._client.failure_words)), now)
        return None

    def has_dropped_input(self) -> bool:
        """Whether the client has taken an input out of the conversation since the session's last hook."""
        with suppress(OSError, ValueError):
            words = self._client.dropping_words
            return bool(words and self._new_lines_with(words))
        return False

    def _new_lines_with(self, words: tuple[bytes, ...]) -> list[bytes]:
        """Most lines are long and tell nothing, so only those with one of the words are looked at."""
        start, text = self._read()
        if not any(word in text for word in words) or (known := self._known_length()) is None:
            return []
        lines = text[max(known - start, 0) :].splitlines()
        return [line for line in lines if any(word in line for word in words)]

    def _read(self) -> tuple[int, bytes]:
        """The whole lines that are new, and where they start."""
        facts = self._path.stat()
        if not stat.S_ISREG(facts.st_mode) or facts.st_size == self._size:
            return 0, b""
        if facts.st_size < self._size:  # It has been written anew.
            self._read_to = 0
        self.changed_at = facts.st_mtime
        self._size = facts.st_size
        start = max(self._read_to, self._size - _MOST_BYTES)
        with self._path.open("rb") as file:
            file.seek(start)
            text = file.read(self._size - start)
        text = text[: text.rfind(b"\n") + 1]
        self._read_to = start + len(text)
        return start, text


def _parsed(lines: list[bytes]) -> Iterator[dict[str, Any]]:
    for line in lines:
        with suppress(ValueError):  # The first may have been cut.
            yield json.loads(line)
