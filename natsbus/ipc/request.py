"""The first frame of a connection: what is called, and by whom."""

from pathlib import Path
from typing import NamedTuple

from natsbus.core.caller import Caller
from natsbus.ipc import protocol


class Request(NamedTuple):
    installation: str
    surroundings: str
    key: str
    repeats: bool
    caller: Caller
    columns: int | None
    arguments: list[str]

    @classmethod
    def parse(cls, payload: bytes) -> "Request":
        """Read what `connection.py` writes. Raises `ValueError` for anything else."""
        fields = protocol.decode(payload).split("\0")
        installation, surroundings, key, repeats, pid, parent_pid, folder, columns, count, *rest = fields
        arguments = rest[: int(count)]
        variables = dict(pair.split("=", 1) for pair in rest[int(count) :])
        if not arguments or not key.isalnum() or int(pid) < 1:
            raise ValueError("The request has no command, no key or no pid.")
        caller = Caller(Path(folder) if folder else None, variables, int(pid), int(parent_pid))
        return cls(installation, surroundings, key, bool(repeats), caller, int(columns) if columns else None, arguments)
