"""How far each job and each spawned worker of this host has come, so that whoever follows a crash can go on.

A run's record is a file, because pids, panes and paths mean something only here, and because an agent may finish while
the server is down. It lasts until the run has ended and its worktree is gone.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from natsbus.core import records
from natsbus.core.address import Address
from natsbus.core.client_registry import Process
from natsbus.core.code import Code
from natsbus.core.finishing import Finishing, Plan
from natsbus.home import processes
from natsbus.home.folder import Home, write_file
from natsbus.home.pidfile import PidFile

JOB = "job"
WORKER = "worker"
LAND = "land"
FINISHING = "finishing"
"""The steps that follow the `done` of a worker or an ordinary session. Such a run is named by its delegation."""


class Worktree(NamedTuple):
    repository: str
    """The git folder that all the worktrees share."""
    root: str
    branch: str
    base: str
    """The commit that the branch began at."""
    inside: str = ""
    """Where the source folder lies in its checkout, if it is not the top."""
    source: str = ""
    """The checkout that it was made from."""
    continues: bool = False
    """Whether its branch was there before it, with earlier work of the same task."""
    repository_inode: int = 0
    """It tells the repository from another that has taken its place. Zero if it is not known."""
    carried: str = ""
    """The work of an earlier executor, at which the branch begins in place of `base`."""

    @property
    def folder(self) -> Path:
        """This worktree's counterpart of the source folder. The work is done there."""
        return Path(self.root, self.inside)


class Work(NamedTuple):
    """What a run has left in its repository."""

    branch: str | None = None
    """None if the branch is deleted, as one that holds nothing is."""
    commits: int | None = None
    files: Sequence[str] | None = None
    """None if the branch lacks some of the work, or git could not tell."""
    kept: str | None = None
    """The worktree's folder, if it was not removed."""
    kept_because: str = ""
    only_ignored: bool = False
    """Whether it was kept only for files that git ignores."""
    deleted: Sequence[str] = ()
    """The caches and links that went with the worktree."""
    base: str = ""
    commit: str = ""
    landed: str = ""
    """The branch that it has landed on."""


class Conclusion(NamedTuple):
    status: str
    headline: str
    report: str = ""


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


class Order(NamedTuple):
    """What the node needs to start a worker later."""

    task_id: str = ""
    message_id: str = ""
    is_held: bool = False
    """Whether its task comes after others."""
    delegator: str = ""
    at: float = 0
    project: str = ""
    worktree: bool = False
    branch: str = ""


class Run(NamedTuple):
    runner: str
    name: str
    """A job's id, or a worker's address without a host."""
    folder: str = ""
    """Where the work is done."""

    # The steps, in their order.
    worktree: Worktree | None = None
    """It is recorded before git makes it."""
    checked_out: bool = False
    before: str = ""
    """What the work is compared with: a folder's fingerprint, or the commit that a worker's last task has left."""
    attempt: int = 1
    agents_note: str | None = None
    """What this attempt's agent printed, once it has finished."""
    finishing: Finishing = Finishing()
    ending: Conclusion | None = None
    work: Work | None = None
    """Once this is known, nothing more is committed for the run."""

    # Only a worker has these.
    client: str = ""
    model: str = ""
    order: Order | None = None
    """It stands until the node has started the client."""
    task_id: str = ""
    code: Code = Code()
    """The options of its spawn, which need no further leave."""
    window: Window | None = None
    delegated: bool = False
    """Whether its task is known to be stored. Without that, its `spawn` is still running or was cut short."""

    # Only the steps that follow a session's `done` have these.
    executor: str = ""
    """Its address, without a host."""
    plan: Plan = Plan()

    @property
    def session(self) -> Address:
        """A worker's address."""
        return Address.exact(self.name)

    @property
    def gets_worktree(self) -> bool:
        """Whether a worker has one, or will when it starts."""
        return bool(self.worktree or (self.order and self.order.worktree))


def _file(home: Home, runner: str, name: str) -> Path:
    return home.path / "runs" / runner / f"{name.replace('/', '.')}.json"


def save(home: Home, run: Run) -> None:
    write_file(_file(home, run.runner, run.name), json.dumps(records.dump(run)))


def forget(home: Home, run: Run) -> None:
    _file(home, run.runner, run.name).unlink(missing_ok=True)


def load(fields: dict[str, object]) -> Run:
    present = {key: value for key, value in fields.items() if value is not None}
    nested = {"worktree": Worktree, "finishing": Finishing, "plan": Plan, "ending": Conclusion, "work": Work}
    return records.load(Run, present, code=Code, window=Window, order=Order, **nested)


def _read(file: Path) -> Run | None:
    try:
        return load(json.loads(file.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError, AttributeError):
        return None


def find(home: Home, runner: str, name: str) -> Run | None:
    return _read(_file(home, runner, name))


def worker_at(home: Home, session: Address) -> Run | None:
    """The address's host is not looked at."""
    return find(home, WORKER, str(session._replace(host="")))


def recorded(home: Home, runner: str) -> list[Run]:
    files = sorted(home.path.glob(f"runs/{runner}/*.json"))
    return [run for run in map(_read, files) if run]


def worker_folder(home: Home, worker: Run) -> Path:
    """It holds the files that the worker's client is started with."""
    return home.node_dir / "workers" / worker.session.key


def busy_file(home: Home, worker: Run) -> PidFile:
    """It is locked while the worker is being spawned or dismissed."""
    return PidFile(worker_folder(home, worker) / "busy.lock")


def lives(home: Home, worker: Run) -> bool:
    """Whether a worker's client runs, or may be about to."""
    if worker.window and processes.runs(worker.window.process):
        return True
    return busy_file(home, worker).held()
