"""What each stream is known to hold, kept outside the server's files so that a loss shows.

A receipt is the highest sequence that any process has been told of. Each process leaves it itself, because mail does
not pass through the node. A count says how much the stream held when the node last looked. Neither is synced, and an
older one is still true.
"""

import os
import shutil
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple


class Count(NamedTuple):
    items: int
    """Its messages, or the keys of a bucket."""
    last_seq: int
    newest: int = 0
    """In a bucket, the sequence of the newest write that has not been deleted."""


class Note:
    """A few numbers in an open file. They are written twice, so that a damaged file is not believed."""

    def __init__(self, descriptor: int, size: int) -> None:
        self._descriptor = descriptor
        self._numbers = struct.Struct(f"<{size}Q")

    def read(self) -> tuple[int, ...]:
        size = self._numbers.size
        data = os.pread(self._descriptor, 2 * size, 0)
        if len(data) < 2 * size or data[:size] != data[size:]:
            return ()
        return self._numbers.unpack_from(data)

    def write(self, *numbers: int) -> None:
        os.pwrite(self._descriptor, 2 * self._numbers.pack(*numbers), 0)


def secret_in(store: Path) -> str:
    """The secret of the store that last ran here, if any has."""
    folder = next(store.glob("receipts-*"), Path())
    return folder.name.removeprefix("receipts-")


class Receipts:
    def __init__(self, store: Path, secret: str) -> None:
        """The folder is named after the store's secret, so a late receipt misses a store that was replaced."""
        self._folder = store / f"receipts-{secret}"

    def begin(self) -> None:
        """Make the folder, and remove those of other stores."""
        for other in self._folder.parent.glob("receipts-*"):
            if other != self._folder:
                shutil.rmtree(other, ignore_errors=True)
        self._folder.mkdir(exist_ok=True)

    @contextmanager
    def _open(self, name: str, size: int) -> Iterator[Note]:
        descriptor = os.open(f"{self._folder}/{name}", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            yield Note(descriptor, size)
        finally:
            os.close(descriptor)

    def leave(self, stream: str, seq: int) -> None:
        """Of two processes at once, the one with the lower sequence may win. A receipt never claims too much."""
        with suppress(OSError), self._open(stream, 1) as note:
            if note.read() < (seq,):
                note.write(seq)

    def last_seq(self, stream: str) -> int:
        with suppress(OSError), self._open(stream, 1) as note:
            return max(note.read(), default=0)
        return 0

    @contextmanager
    def counting(self, stream: str) -> Iterator[Note]:
        """Open this before asking the server. If a deletion voids the count meanwhile, the new one is void too."""
        with self._open(f"{stream}.count", len(Count._fields)) as note:
            yield note

    def count(self, stream: str) -> Count | None:
        with suppress(OSError), self.counting(stream) as note:
            if numbers := note.read():
                return Count(*numbers)
        return None

    def void_count(self, stream: str) -> None:
        with suppress(OSError):
            (self._folder / f"{stream}.count").unlink()
