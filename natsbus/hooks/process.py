"""Other processes, as `ps` shows them on Linux and macOS alike."""

import os
import subprocess
from pathlib import Path
from typing import NamedTuple

_SHELLS = ("sh", "dash", "bash", "zsh", "fish", "ksh")


class Process(NamedTuple):
    parent: int
    foreground: bool
    terminal: str
    program: str

    @classmethod
    def of(cls, pid: int) -> "Process | None":
        columns = [f"-o{column}=" for column in ("ppid", "pgid", "tpgid", "tty", "comm")]
        if not (line := output_of("ps", *columns, "-p", str(pid))):
            return None
        parent, group, terminal_group, terminal, program = line.split(maxsplit=4)
        return cls(int(parent), group == terminal_group, f"/dev/{terminal}", program)


def caller_pid() -> int:
    """The nearest ancestor that is not the shell through which a client runs its hooks."""
    pid = os.getppid()
    while (process := Process.of(pid)) and Path(process.program).name in _SHELLS and process.parent > 1:
        pid = process.parent
    return pid


def output_of(*command: str) -> str | None:
    """None if it failed."""
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=5, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace").strip()
