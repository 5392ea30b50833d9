"""The tmux pane that a caller is in."""

import re
import shlex
from typing import NamedTuple

from natsbus.core.caller import Caller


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

    @property
    def attach(self) -> str:
        return shlex.join(["tmux", "-S", self.socket, "attach", "-t", self.id])
