"""Waking by typing into the client's tmux pane."""

import asyncio
import time

from natsbus.clients.makes import Client
from natsbus.clients.makes.client import LimitDialog
from natsbus.clients.waking.route import LINE, CannotWake, Route
from natsbus.clients.waking.tty import output_of, tty_of
from natsbus.core.caller import Caller
from natsbus.core.client_registry import Process, StoredRoute
from natsbus.core.setback import Setback
from natsbus.home import processes

# Four flags, each of which keeps keys from reaching this pane alone, and then the pane's terminal.
_STATE = "#{pane_in_mode}#{pane_dead}#{pane_synchronized}#{pane_input_off} #{pane_tty}"
_NO_FLAGS = "0000"
_INPUT_LINES = 12
_DIALOG_SEC = 2
_BEFORE_ENTER_SEC = 0.4  # a client takes an Enter that comes sooner for a pasted newline


class Tmux(Route):
    kind = "tmux"

    def __init__(self, node: Caller, process: Process, stored: StoredRoute, client: Client) -> None:
        self._variables = {**node.variables, "PATH": stored.search_path}
        self._process = process
        self._stored = stored
        self._client = client

    async def is_open(self) -> bool:
        return await asyncio.to_thread(lambda: self._takes_line() or self._limit_dialog() is not None)

    async def limit(self) -> Setback | None:
        """The usage limit at whose dialog the client stands."""
        dialog = await asyncio.to_thread(self._limit_dialog)
        return dialog.limit if dialog else None

    async def give_line(self) -> None:
        # A thread cannot be cancelled, so a node that stops leaves no line without its Enter.
        if not await asyncio.to_thread(self._type):
            raise CannotWake

    def _type(self) -> bool:
        if dialog := self._limit_dialog():  # The wake stays due, and is typed once the dialog has gone.
            self._tmux("send-keys", dialog.stop_key)
            time.sleep(_DIALOG_SEC)
            return False
        if not self._takes_line() or self._tmux("send-keys", "-l", "--", LINE) is None:
            return False
        time.sleep(_BEFORE_ENTER_SEC)
        return self._reaches_client() and self._tmux("send-keys", "Enter") is not None

    def _takes_line(self) -> bool:
        """Typing only into an idle and empty input spares a draft, and answers no dialog."""
        if not self._reaches_client():
            return False
        if not self._stored.reads_screen:
            return True
        last_lines = "\n".join(self._screen().splitlines()[-_INPUT_LINES:])
        return self._client.empty_input in last_lines and self._client.busy_sign not in last_lines

    def _limit_dialog(self) -> LimitDialog | None:
        dialog = self._client.limit_dialog(self._screen(), time.time()) if self._stored.reads_screen else None
        return dialog if dialog and self._reaches_client() else None

    def _screen(self) -> str:
        return self._tmux("capture-pane", "-p") or ""

    def _reaches_client(self) -> bool:
        """False in copy mode, and for a client that is suspended or only inherited the pane's variables."""
        tty = tty_of(self._process.pid, self._variables)
        if not (tty and tty.in_foreground and processes.runs(self._process)):
            return False
        return self._tmux("display-message", "-p", _STATE) == f"{_NO_FLAGS} {tty.device}"

    def _tmux(self, command: str, *arguments: str) -> str | None:
        stored = self._stored
        return output_of(["tmux", "-S", stored.socket, command, "-t", stored.pane, *arguments], self._variables)
