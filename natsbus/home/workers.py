"""The records of this host's spawned clients. Each has a folder, which lasts from `spawn` to `dismiss`.

They are files and not records of the bus, because pids, panes and paths mean something only here.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from natsbus.core import records
from natsbus.core.address import Address
from natsbus.core.client_registry import Process
from natsbus.home import processes
from natsbus.home.folder import Home, write_file
from natsbus.home.pidfile import PidFile
from natsbus.home.worktrees import Worktree


class Window(NamedTuple):
    socket: str
    pane: str
    pid: int
    started: float
    attach: str
    """The command that shows it."""

    @property
    def process(self) -> Process:
        """It begins as natsbus's launcher, and becomes the client."""
        return Process(self.pid, self.started)


class Worker(NamedTuple):
    address: str
    """Without a host."""
    client: str
    folder: str
    task_id: str = ""
    worktree: Worktree | None = None
    window: Window | None = None
    delegated: bool = False
    """Whether its task is known to be stored. Without that, its `spawn` is still running or was cut short."""

    @property
    def session(self) -> Address:
        return Address.exact(self.address)


def folder_of(home: Home, worker: Worker) -> Path:
    return home.node_dir / "workers" / worker.session.key


def busy_file(home: Home, worker: Worker) -> PidFile:
    """It is locked while the worker is being spawned or dismissed."""
    return PidFile(folder_of(home, worker) / "busy.lock")


def save(home: Home, worker: Worker) -> None:
    write_file(folder_of(home, worker) / "worker.json", json.dumps(records.dump(worker)))


def recorded(home: Home) -> list[Worker]:
    found = []
    for file in sorted(home.node_dir.glob("workers/*/worker.json")):
        with suppress(OSError, ValueError, TypeError, AttributeError):  # It may be dismissed at this moment.
            found.append(records.load(Worker, json.loads(file.read_bytes()), worktree=Worktree, window=Window))
    return found


def find(home: Home, address: str) -> Worker | None:
    return next((worker for worker in recorded(home) if worker.address == address), None)


def lives(home: Home, worker: Worker) -> bool:
    """Whether its client runs, or may be about to."""
    if worker.window and processes.runs(worker.window.process):
        return True
    return busy_file(home, worker).held()
