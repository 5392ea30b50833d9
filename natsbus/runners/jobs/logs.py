"""A log that keeps only its end."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from natsbus.core import times
from natsbus.home.folder import write_file


class BoundedLog:
    def __init__(self, path: Path, limit: int) -> None:
        """The log lives in two files. Once it has filled up, they hold between half of `limit` bytes and all of it."""
        self.path = path
        self._older = path.with_name(f"{path.name}.1")
        self._half = limit // 2

    def write(self, data: bytes) -> None:
        data = data[-self._half :]
        with suppress(FileNotFoundError):
            if self.path.stat().st_size + len(data) > self._half:
                self.path.replace(self._older)
        with open(self.path, "ab", opener=_open_private) as file:
            file.write(data)

    def try_write(self, data: bytes) -> None:
        with suppress(OSError):  # A full disk loses the log, but the job goes on.
            self.write(data)

    def say(self, text: str) -> None:
        """Add a line of the dispatcher's own, among those of a job's programs."""
        line = f"--- {times.stamp(time.time())} {text}\n"
        self.try_write(line.encode(errors="replace"))

    def read(self) -> str:
        data = b""
        for path in (self._older, self.path):
            with suppress(FileNotFoundError):
                data += path.read_bytes()
        return data.decode(errors="replace")

    def keep_lines(self, wanted: Callable[[bytes], bool]) -> None:
        """Drop the other lines. The caller keeps writers out meanwhile."""
        for path in (self._older, self.path):
            if not path.exists():
                continue
            lines = path.read_bytes().splitlines(keepends=True)
            kept = list(filter(wanted, lines))
            if kept != lines:
                write_file(path, b"".join(kept))


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
