"""Waking through a hook that sleeps in the client's background, as Claude Code's `asyncRewake` hooks do."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import KW_ONLY, dataclass
from typing import IO, Any

from natsbus.bus.attempts import Attempt
from natsbus.bus.host import Host
from natsbus.clients.waking.pidfiles import GRACE_SEC, listener_file
from natsbus.errors import BusError
from natsbus.home import processes
from natsbus.home.folder import Home
from natsbus.home.pidfile import PidFile
from natsbus.model.address import Address
from natsbus.model.client_registry import Process


@dataclass
class Rewake:
    host: Host
    address: Address
    client: Process
    announce: Callable[[list[dict[str, Any]]], Awaitable[None]]
    _: KW_ONLY
    kind: str
    attempt: Attempt
    announced: bool = False

    async def listen(self) -> None:
        """Sleep until mail is due, and announce it.

        Every prompt and every stop starts a listener, and all but a client's first return at once.
        """
        own_pid = self.host.home.caller.pid
        file = _file(self.host.home, self.address, self.client.pid)
        # A frozen node still holds the lock on this listener's behalf.
        if self.attempt.repeats and file.recorded() == own_pid:
            file.path.unlink(missing_ok=True)
        lock = await asyncio.to_thread(_take, file, own_pid)
        if not lock:
            return

        # Only the listener that stays pays for this import.
        from natsbus.clients.waking.standby import one_wake, while_running

        with lock:
            try:
                waking = one_wake(self.host, self.address, self.kind, self._hand_over, self.attempt)
                await while_running(self.client, waking)
            except Exception:
                # A wake that is announced may be recorded already, so it must go out whatever fails afterwards.
                if not self.announced:
                    raise
            finally:
                if not processes.runs(self.client):
                    file.path.unlink(missing_ok=True)

    async def _hand_over(self, rows: list[dict[str, Any]]) -> None:
        if not processes.runs(self.client):
            raise BusError("The client has ended. The wake is kept for the next listener.")
        await self.announce(rows)
        self.announced = True


def _take(file: PidFile, pid: int) -> IO[str] | None:
    lock = file.acquire()
    if lock:
        file.write(pid)
    return lock


async def dismiss(home: Home, address: Address, client_pid: int) -> None:
    """End a client's listener, when its session ends."""
    file = _file(home, address, client_pid)
    await asyncio.to_thread(file.stop, GRACE_SEC)
    file.path.unlink(missing_ok=True)


def _file(home: Home, address: Address, client_pid: int) -> PidFile:
    """Each client has its own. If two share a session, the second one's listener stands by behind the first's."""
    return listener_file(home, f"{address.key}.{client_pid}")
