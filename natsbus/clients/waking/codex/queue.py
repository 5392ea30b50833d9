"""`codex queue` itself, and the route of a Codex that runs without the daemon and so is its own terminal."""

import asyncio

import psutil

from natsbus.clients.waking.route import LINE, Route
from natsbus.core.client_registry import Process
from natsbus.core.errors import BusError
from natsbus.home import processes, programs

_QUEUE_SEC = 30


class Queue(Route):
    kind = "queue"

    def __init__(self, codex: Process, thread_id: str) -> None:
        self._codex = codex
        self._thread_id = thread_id

    async def give_line(self) -> None:
        try:
            await asyncio.to_thread(self._run)
        except (psutil.Error, OSError, programs.ProgramFailed) as error:
            raise BusError(f"`codex queue` failed, and the wake is kept for the next listener: {error}") from None

    def _run(self) -> None:
        """Use the program and the variables of the Codex that has the thread. The PATH may have another, or none."""
        codex = psutil.Process(self._codex.pid)
        if not processes.runs(self._codex):
            raise psutil.NoSuchProcess(self._codex.pid)
        command = [codex.exe(), "queue", "--thread", self._thread_id, "--message", LINE]
        programs.output_of(command, codex.environ(), _QUEUE_SEC)
