"""What a caller and the node say to each other on the socket.

A frame is one byte for its kind, four for the length of its payload, and the payload. The node serves only callers
of its own installation. But a relay that outlives an upgrade talks to a newer fallback server, so keep its frames
and its command working.
"""

import os

from natsbus import __file__ as _package_file

SOCKET_NAME = "socket"
FALLBACK_COMMAND = "stand-in"
HEADER_BYTES = 5
MAX_FRAME_BYTES = 32 * 1024 * 1024
"""The longest line of MCP. A message of 4 MiB can take six times that as JSON."""
MAX_TEXT_BYTES = 1024 * 1024
"""A command with more input than this runs in its own process, where it holds up nobody."""

# From the caller.
REQUEST = b"Q"
INPUT = b"I"
PRINTED = b"D"
PING = b"?"
MOVING = b"M"
"""The caller goes on without this node, so its session has not ended."""

# From the node.
OUTPUT = b"O"
ERRORS = b"E"
READ = b"R"
"""Asks for standard input."""
READ_HOOK = b"H"
FLUSH = b"F"
"""Asks to hear when all so far is printed. Its payload, if any, is the exit code that the call has earned by that."""
EXIT = b"X"
DECLINED = b"B"
"""The node will not run the call, and has done nothing of it."""
PONG = b"!"

# Either way.
LINE = b"L"
"""A line of MCP. From the caller it comes after two words: its key, and 1 if it is a repeat."""

_LONGEST_SOCKET_PATH = 100


def frame(kind: bytes, payload: bytes = b"") -> bytes:
    return kind + len(payload).to_bytes(HEADER_BYTES - 1) + payload


def encode(text: str) -> bytes:
    """Arguments and variables can hold bytes that are not UTF-8, and these must arrive as they are."""
    return text.encode("utf-8", "surrogatepass")


def decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


def installation() -> str:
    """A text that differs between two installations of natsbus, and changes when one is upgraded."""
    try:
        found = os.stat(_package_file)
    except FileNotFoundError:  # An upgrade is under way.
        return ""
    return f"{found.st_dev} {found.st_ino} {found.st_mtime_ns}"


def surroundings(variables: dict[str, str]) -> str:
    """What a caller must share with the node, for a pid, a path and a time of day to mean the same to both."""
    shared = [variables.get("TZ", "")]
    for space in ("pid", "mnt"):
        try:
            shared.append(os.readlink(f"/proc/self/ns/{space}"))
        except OSError:  # Only Linux has these.
            break
    return " ".join(shared)


class ShortPath:
    """A name for the socket in `folder` that the system takes, which allows about 100 bytes.

    If the whole path is longer, the process changes to the folder for the moment.
    """

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._way_back: int | None = None

    def __enter__(self) -> str:
        path = f"{self._folder}/{SOCKET_NAME}"
        if len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH:
            return path
        self._way_back = os.open(".", os.O_RDONLY)
        os.chdir(self._folder)
        return SOCKET_NAME

    def __exit__(self, *_: object) -> None:
        if self._way_back is not None:
            os.fchdir(self._way_back)
            os.close(self._way_back)
