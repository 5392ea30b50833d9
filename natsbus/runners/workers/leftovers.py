"""The processes of a worker, and those that work in its worktree. These calls block."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

from natsbus.core.caller import SPAWN_VARIABLE, Caller
from natsbus.home import processes
from natsbus.home.runs import Run, Window

_GRACE_SEC = 5
_PASSES = 3


def end(caller: Caller, worker: Run, window: Window) -> None:
    """End a worker's client and what it has started, also if the client itself has crashed."""
    for _ in range(_PASSES):  # A client may start a hook as it ends.
        _end_all(_own(caller, worker, window))


def _own(caller: Caller, worker: Run, window: Window) -> list[psutil.Process]:
    leader = processes.find(window.pid)

    def is_own(process: psutil.Process) -> bool:
        # Once the client has ended, its pid may come to name a stranger's terminal.
        in_terminal = leader in (None, window.process) and os.getsid(process.pid) == window.pid
        if in_terminal and leader:
            return True
        # One sign is too few: a shared daemon stems from the worker too, and the user's shell may be in its folder.
        in_worktree = worker.worktree is not None and _works_in(process, Path(worker.worktree.root))
        if in_terminal and in_worktree:
            return True
        return (in_terminal or in_worktree) and _is_of(process, worker)

    own = []
    for process in _others(caller):
        with suppress(psutil.Error, OSError):
            if is_own(process):
                own.append(process)
    return own


def _end_all(own: list[psutil.Process]) -> None:
    watched = [found for found in (processes.find(process.pid) for process in own) if found]
    for signal in (psutil.Process.terminate, psutil.Process.kill):
        for process in own:
            with suppress(psutil.Error):
                signal(process)
        if processes.wait_for_end(watched, _GRACE_SEC):
            return


def working_in(caller: Caller, folder: Path) -> str | None:
    """A process whose working directory is in the folder, in words."""
    for process in _others(caller):
        with suppress(psutil.Error):
            if _works_in(process, folder):
                return f"the process {process.pid} ({process.name()})"
    return None


def _others(caller: Caller) -> list[psutil.Process]:
    callers = {caller.pid, *(ancestor.pid for ancestor in processes.ancestors(caller))}
    found = []
    for pid in set(psutil.pids()) - callers:  # `process_iter` remembers processes, and so confuses two with one pid.
        with suppress(psutil.Error):
            found.append(psutil.Process(pid))
    return found


def _works_in(process: psutil.Process, folder: Path) -> bool:
    with suppress(psutil.Error):
        return Path(process.cwd()).is_relative_to(folder)
    return False


def _is_of(process: psutil.Process, worker: Run) -> bool:
    return process.environ().get(SPAWN_VARIABLE) == worker.task_id
