"""Telling this machine from others, so that a pid is looked up only where it means something."""

import os
import socket
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from natsbus.home.folder import Home, read_text, write_file


class Machine(NamedTuple):
    name: str
    """The host name. On a Mac it changes with the network."""
    id: str
    """Stays the same when the name changes. It is empty if unknown."""

    def same_as(self, other: "Machine") -> bool:
        """The name still counts, because two homes on one machine have different ids."""
        if self.id and self.id == other.id:
            return True
        return self.name == other.name


def this_machine(home: Home) -> Machine:
    name = socket.gethostname()
    try:
        token = _token(home)
    except OSError:  # The home cannot be written, as on a full disk.
        return Machine(name, "")
    return Machine(name, f"{token}-{zlib.crc32(_process_space()):x}")


def _token(home: Home) -> str:
    """A random token that the home keeps. A backup leaves it out, so a restored home gets its own."""
    path = home.node_dir / "machine"
    token = read_text(path)
    if token:
        return token
    with home.locked("machine"):
        token = read_text(path)
        if not token:
            token = os.urandom(6).hex()
            write_file(path, token)
    return token


def _process_space() -> bytes:
    """On Linux, what tells apart the machines and containers that mount the same home."""
    found = b""
    with suppress(OSError):
        found += Path("/etc/machine-id").read_bytes()
    with suppress(OSError):
        found += bytes(Path("/proc/self/ns/pid").readlink())
    return found
