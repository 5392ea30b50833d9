"""Replacing a node or a dispatcher that an upgrade has outdated.

It shuts nothing down, and becomes the new program in the same process. So it keeps its pid, its lock and its children:
a login service goes on watching it, and running jobs notice nothing.
"""

import asyncio
import logging
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import IO

from natsbus.home.folder import Home, read_text, write_file
from natsbus.home.pidfile import PidFile
from natsbus.home.programs import own_module
from natsbus.ipc import protocol

log = logging.getLogger(__name__)

OUTDATED = "The node is of another version or installation of natsbus, so hooks and commands are slower."
REMEDY = "`natsbus up --renew` replaces it, and running jobs go on."
_LOCK_VARIABLE = "NATSBUS_NODE_LOCK"
_LOOK_SEC = 1
_TRY_AGAIN_SEC = 60
_END_SEC = 10


class Renewal:
    def __init__(self, home: Home, pid_file: PidFile, *command: str, **variables: str) -> None:
        """`command` is the one of natsbus that this process is to become, with these variables besides its own."""
        self.note = ""
        """What the program before this one has left for it."""
        self._pid = home.caller.pid
        self._pid_file = pid_file
        self._command = own_module("natsbus", *command)
        self._variables = {**home.caller.variables, "NATSBUS_HOME": str(home.path), **variables}
        self._installation = protocol.installation()
        self._lock: IO[str] | None = None

    def take_lock(self) -> IO[str] | None:
        """The pid file's lock, which a process that renews itself has never let go. None if another has it."""
        pid, *descriptors = self._variables.pop(_LOCK_VARIABLE, "").split(" ")
        if pid == str(self._pid):  # Its children inherit the variable too.
            lock, *notes = map(int, descriptors)
            os.set_inheritable(lock, False)
            self._lock = os.fdopen(lock, "a+")
            for descriptor in notes:
                with os.fdopen(descriptor) as file:
                    self.note = file.read()
        else:
            self._lock = self._pid_file.acquire()
        if self._lock:
            write_file(_record(self._pid_file), f"{self._pid} {self._installation}")
            self._pid_file.write(self._pid)
        return self._lock

    async def upgraded(self) -> None:
        """Return once natsbus has been upgraded, and the new code can be imported."""
        while True:
            await asyncio.sleep(_LOOK_SEC)
            if protocol.installation() in (self._installation, ""):
                continue
            if await self._new_code_imports():
                return
            log.warning("natsbus was upgraded, and the new version cannot be imported")
            await asyncio.sleep(_TRY_AGAIN_SEC)

    def renew(self, note: str = "") -> None:
        """Become the new program. Call it holding the lock."""
        log.info("natsbus was upgraded, so this process starts anew")
        with tempfile.TemporaryFile("w+", dir=self._pid_file.path.parent) as file:
            file.write(note)
            file.seek(0)
            descriptors = [kept.fileno() for kept in (self._lock, file) if kept]
            for descriptor in descriptors:
                os.set_inheritable(descriptor, True)
            inherited = " ".join(map(str, [self._pid, *descriptors]))
            os.execve(self._command[0], self._command, self._variables | {_LOCK_VARIABLE: inherited})

    async def _new_code_imports(self) -> bool:
        trial = await asyncio.create_subprocess_exec(
            *own_module("natsbus", "node", "--check"),
            env=self._variables,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        return await trial.wait() == 0


def _record(pid_file: PidFile) -> Path:
    """It holds the process's pid, and the installation of natsbus that it runs."""
    return pid_file.path.with_name("installation")


def is_outdated(pid_file: PidFile) -> bool:
    """Whether a running node or dispatcher is of another installation than the one on the disk here."""
    pid = pid_file.pid()
    return pid is not None and read_text(_record(pid_file)) != f"{pid} {protocol.installation()}"


def warnings(home: Home) -> list[str]:
    return [f"{OUTDATED} {REMEDY}"] if is_outdated(home.node) else []


def end_outdated_node(home: Home) -> None:
    """Any signal that it could handle would make it stop the server and the jobs too. The next node adopts those."""
    with home.locked("up"):
        if not is_outdated(home.node):
            return
        home.node.signal(signal.SIGKILL)
        give_up = time.monotonic() + _END_SEC
        while home.node.held() and time.monotonic() < give_up:
            time.sleep(0.01)
        if not home.node.held():
            home.node.write(None)
