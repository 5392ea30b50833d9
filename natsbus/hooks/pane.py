"""A tmux pane, and whether keys sent to it would reach a given process."""

import re
import subprocess
from typing import NamedTuple

from natsbus.home.folder import variable

_STATE = "#{pane_in_mode}#{pane_dead}#{pane_synchronized}#{pane_input_off} #{pane_tty}"


class Process(NamedTuple):
    parent: int
    foreground: bool
    terminal: str
    program: str

    @classmethod
    def of(cls, pid: int) -> "Process | None":
        columns = [f"-o{column}=" for column in ("ppid", "pgid", "tpgid", "tty", "comm")]
        if not (line := _run("ps", *columns, "-p", str(pid))):
            return None
        parent, group, terminal_group, terminal, program = line.split(maxsplit=4)
        return cls(int(parent), group == terminal_group, f"/dev/{terminal}", program)


class Pane(NamedTuple):
    socket: str
    id: str

    @classmethod
    def own(cls) -> "Pane | None":
        server, pane = variable("TMUX"), variable("TMUX_PANE") or ""
        return cls(server.rsplit(",", 2)[0], pane) if server and re.fullmatch(r"%\d+", pane) else None

    def reaches(self, pid: int) -> bool:
        """False in copy mode, and for a client that is suspended or only inherited the pane's variables."""
        process = Process.of(pid)
        if not (process and process.foreground):
            return False
        return self._tmux("display-message", "-p", _STATE) == f"0000 {process.terminal}"

    def send(self, *keys: str) -> bool:
        return self._tmux("send-keys", *keys) is not None

    def _tmux(self, command: str, *arguments: str) -> str | None:
        return _run("tmux", "-S", self.socket, command, "-t", self.id, *arguments)


def _run(*command: str) -> str | None:
    """The output, or None if it failed."""
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=5, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace").strip()
