"""Telling this machine from others, so that a pid is looked up only where it means something."""

import os
import socket
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from natsbus.home.folder import Home, kept_token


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
        home.create()
        # A backup leaves the token out, so a restored home gets its own.
        token = kept_token(home.node_dir / "machine", os.urandom(6).hex())
    except OSError:  # The home cannot be written, as on a full disk.
        return Machine(name, "")
    return Machine(name, f"{token}-{zlib.crc32(_process_space()):x}")


def _process_space() -> bytes:
    """On Linux, what tells apart the machines and containers that mount the same home."""
    found = b""
    with suppress(OSError):
        found += Path("/etc/machine-id").read_bytes()
    with suppress(OSError):
        found += bytes(Path("/proc/self/ns/pid").readlink())
    return found
