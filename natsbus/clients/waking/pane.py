"""A tmux pane, and whether keys sent to it would reach a given process."""

import re
from typing import NamedTuple

from natsbus.clients.waking.process import foreground_terminal, output_of
from natsbus.model.caller import Caller

# Four flags, each of which keeps keys from reaching this pane alone, and then the pane's terminal.
_STATE = "#{pane_in_mode}#{pane_dead}#{pane_synchronized}#{pane_input_off} #{pane_tty}"
_NO_FLAGS = "0000"
_INPUT_LINES = 12


class Pane(NamedTuple):
    socket: str
    id: str

    @classmethod
    def of(cls, caller: Caller) -> "Pane | None":
        """The pane that the caller's variables name, or None outside tmux."""
        server = caller.variable("TMUX")
        pane_id = caller.variable("TMUX_PANE") or ""
        if not server or not re.fullmatch(r"%\d+", pane_id):
            return None
        socket = server.rsplit(",", 2)[0]  # the variable ends with the server's pid and the session's number
        return cls(socket, pane_id)

    def reaches(self, pid: int) -> bool:
        """False in copy mode, and for a client that is suspended or only inherited the pane's variables."""
        terminal = foreground_terminal(pid)
        if not terminal:
            return False
        return self._tmux("display-message", "-p", _STATE) == f"{_NO_FLAGS} {terminal}"

    def last_lines(self) -> str:
        """The end of the screen, where a client has its input."""
        screen = self._tmux("capture-pane", "-p") or ""
        return "\n".join(screen.splitlines()[-_INPUT_LINES:])

    def send(self, *keys: str) -> bool:
        """Type into the pane. False if tmux failed."""
        return self._tmux("send-keys", *keys) is not None

    def _tmux(self, command: str, *arguments: str) -> str | None:
        return output_of("tmux", "-S", self.socket, command, "-t", self.id, *arguments)
