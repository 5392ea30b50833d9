"""Waking by typing into the client's tmux pane."""

import asyncio
from typing import NamedTuple

from natsbus.clients.waking.pane import Pane
from natsbus.clients.waking.standby import LINE, NotNow
from natsbus.clients.waking.waker import Route
from natsbus.home import processes
from natsbus.model.client_registry import Process

_BEFORE_ENTER_SEC = 0.4  # a client takes an Enter that comes sooner for a pasted newline


class Signs(NamedTuple):
    """The texts by which a client's screen shows what it is doing."""

    empty_input: str
    busy: str


class Tmux(Route):
    kind = "tmux"

    def __init__(self, pane: Pane, client: Process, signs: Signs | None) -> None:
        """With `signs`, it types only into an idle and empty input. That spares a draft, and answers no dialog."""
        self._pane = pane
        self._client = client
        self._signs = signs

    def _reaches_client(self) -> bool:
        return processes.runs(self._client) and self._pane.reaches(self._client.pid)

    def is_open(self) -> bool:
        if not self._reaches_client():
            return False
        if self._signs is None:
            return True
        screen = self._pane.last_lines()
        return self._signs.empty_input in screen and self._signs.busy not in screen

    async def give_line(self) -> None:
        if not (self.is_open() and self._pane.send("-l", "--", LINE)):
            raise NotNow
        await asyncio.sleep(_BEFORE_ENTER_SEC)
        if not (self._reaches_client() and self._pane.send("Enter")):
            raise NotNow
