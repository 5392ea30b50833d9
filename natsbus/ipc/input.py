"""Standard input. It is read once and kept, since a call may start in the node and end in the caller's process."""

import os
import sys

_FIRST_BYTE_SEC = 3
_QUIET_SEC = 0.05
HOOK_BYTES = 32 * 1024 * 1024


class Input:
    def __init__(self) -> None:
        self._data: bytes | None = None

    def whole(self, limit: int) -> bytes:
        """All of it, or one byte more than `limit`."""
        if self._data is None:
            self._data = sys.stdin.buffer.read(limit + 1)
        return self._data

    def put_back(self) -> None:
        """Make what has been read the standard input again, for the program that takes over this process."""
        if self._data is not None:
            import tempfile

            with tempfile.TemporaryFile() as file:
                file.write(self._data)
                file.seek(0)
                os.dup2(file.fileno(), 0)

    def of_hook(self) -> bytes:
        """A client's JSON object. It may come late and in pieces, through a pipe that is never closed."""
        if self._data is None:
            self._data = b"" if os.isatty(0) else _json_object()
        return self._data


def _json_object() -> bytes:
    import select

    data = bytearray()
    patience_sec: float = _FIRST_BYTE_SEC
    while len(data) <= HOOK_BYTES:
        readable, _, _ = select.select([0], [], [], patience_sec)
        if readable:
            chunk = os.read(0, 1 << 20)
            if not chunk:
                break
            data += chunk
            patience_sec = _QUIET_SEC
        elif patience_sec == _FIRST_BYTE_SEC or _is_whole(data):
            break
        else:
            patience_sec = _FIRST_BYTE_SEC
    return bytes(data)


def _is_whole(data: bytearray) -> bool:
    import json

    try:
        json.loads(data)
    except (ValueError, RecursionError):
        return False
    return True
