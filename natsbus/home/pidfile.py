"""Pid files that cannot lie: a pid counts only while its process holds the lock on the file."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from natsbus.home.locks import try_lock, wait_for_lock


class PidFile:
    def __init__(self, path: Path) -> None:
        self.path = path

    def acquire(self) -> IO[str] | None:
        """Lock the file and give it, or give None if its process lives. The lock lasts until all copies are closed."""
        file = self.path.open("a+")
        # `held` in another process also has the lock for an instant.
        if not wait_for_lock(file, timeout_sec=0.05):
            file.close()
            return None
        file.truncate(0)  # The last holder's pid may belong to a stranger by now.
        return file

    def write(self, pid: int | None) -> None:
        self.path.write_text(f"{pid}\n" if pid else "")

    def recorded(self) -> int | None:
        """The pid in the file, whether or not that process still lives."""
        with suppress(FileNotFoundError, ValueError):
            return int(self.path.read_text())
        return None

    def held(self) -> bool:
        """Whether a living process has the lock."""
        try:
            with self.path.open() as file:
                return not try_lock(file, shared=True)
        except FileNotFoundError:
            return False

    def pid(self) -> int | None:
        """The pid of the living process, if there is one."""
        if not self.held():
            return None
        return self.recorded()

    def signal(self, number: int) -> None:
        pid = self.pid()
        if pid:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def stop(self, grace_sec: float = 10) -> bool:
        """End the process, by force after `grace_sec`, and wait for it. Tells whether one was running."""
        was_running = self.held()
        for number in (signal.SIGTERM, signal.SIGKILL):
            self.signal(number)
            # A stopped process acts on the signal only once it runs again.
            self.signal(signal.SIGCONT)
            give_up = time.monotonic() + grace_sec
            while self.held() and time.monotonic() < give_up:
                time.sleep(0.01)
        if self.path.exists() and not self.held():
            self.write(None)
        return was_running
