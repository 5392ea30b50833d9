"""Taking a worker's place among the others, and giving it up: its name, its worktree, and one of `max_spawned`.

These calls block. One lock covers the checks and the record, so two spawns at once cannot both take the last place.
"""

import os
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import IO, NamedTuple

from natsbus.core.address import Address
from natsbus.core.code import Code
from natsbus.core.errors import Refused
from natsbus.core.text import listed, quoted
from natsbus.home import checkouts, client_registry, runs, workspaces
from natsbus.home.folder import Home, write_file
from natsbus.home.runs import WORKER, Order, Run, Worktree
from natsbus.runners.git import branches, worktrees
from natsbus.runners.git.command import Git
from natsbus.runners.git.start import Start
from natsbus.runners.workers.spec import WorkerSpec

_WORKTREES = ".natsbus/worktrees"
"""It lies in the main checkout, because the clients then trust it as they trust the project."""
_EXCLUDED = f"/{_WORKTREES}/".encode()
_NAMED = 8


class Taken(Refused):
    """Another call has the worker, or other workers have all the places."""


class Request(NamedTuple):
    agent: str
    spec: WorkerSpec
    project: Path
    program: Path
    code: Code
    start: Start


class Names(NamedTuple):
    """The slugs of an agent that the bus knows."""

    live: set[str]
    with_mail: set[str]
    """Those with open mail or open waits, which a worker would inherit."""
    earlier: set[str]
    """Those that any session has had. Somebody may still write to that session."""


def take(home: Home, request: Request, names: Names, order: Order | None = None) -> tuple[Run, IO[str]]:
    """Record a new worker, and `hold` it. Its worktree is planned, and not yet made.

    With an `order` it is not even planned. If that is held, it needs one of the places only when it starts.
    """
    with home.locked("workers"):
        others = runs.recorded(home, WORKER)
        if not (order and order.is_held):
            _check_limit(home, others)
        taken = _taken_slugs(home, request.agent, others) | names.live
        slug = request.spec.slug or _free_slug(home, request, taken | names.with_mail | names.earlier)
        address = Address(request.agent, slug)
        if any(other.session == address for other in others):
            raise Refused(f"{address} is a worker already. Choose another --name, or run `natsbus dismiss {address}`.")
        if address.slug in taken:
            raise Refused(f"The name {address} is taken by another session or workspace. Choose another --name.")
        if address.slug in names.with_mail:
            raise Refused(f"{address} has open mail or waits, which are no new worker's. Choose another --name.")

        worker = Run(WORKER, str(address), str(request.project), client=request.spec.client)
        worker = worker._replace(model=request.spec.model, code=request.code)
        if order:
            worker = worker._replace(order=order, task_id=order.task_id)
        else:
            worker = _with_worktree(home, worker, request, others)
        folder = runs.worker_folder(home, worker)
        shutil.rmtree(folder, ignore_errors=True)  # A call that was killed may have left one without a record.
        folder.mkdir(mode=0o700, parents=True)
        lock = hold(home, worker)
        runs.save(home, worker)
        return worker, lock


def enter(home: Home, ordered: Run) -> IO[str]:
    """`hold` a worker that was ordered, if there is a place for it."""
    with home.locked("workers"):
        if runs.find(home, WORKER, ordered.name) != ordered:
            raise Taken(f"Another call has just dismissed {ordered.name}.")
        if ordered.order and ordered.order.is_held:
            _check_limit(home, _others(home, ordered))
        return hold(home, ordered)


def plan(home: Home, ordered: Run, request: Request) -> Run:
    with home.locked("workers"):
        worker = _with_worktree(home, ordered, request, _others(home, ordered))
        runs.save(home, worker)
        return worker


def _others(home: Home, worker: Run) -> list[Run]:
    return [other for other in runs.recorded(home, WORKER) if other.name != worker.name]


def _with_worktree(home: Home, worker: Run, request: Request, others: list[Run]) -> Run:
    if not request.spec.worktree:
        return worker
    worktree = _plan_worktree(home, request, worker.session.slug, others)
    return worker._replace(worktree=worktree, folder=str(worktree.folder))


def hold(home: Home, worker: Run) -> IO[str]:
    """Keep other calls away from a worker, until the result is closed."""
    lock = None
    with suppress(FileNotFoundError):
        lock = runs.busy_file(home, worker).acquire()
    if lock is None:
        raise Taken(f"Another call is spawning or dismissing {worker.name}. Try again when it has ended.")
    return lock


def hide(worktree: Worktree) -> None:
    """Keep a worktree out of the status of the checkout that it is to lie in."""
    ignore_file = Path(worktree.root).with_name(".gitignore")
    if not ignore_file.exists():
        ignore_file.parent.mkdir(parents=True, exist_ok=True)
        write_file(ignore_file, "*\n", 0o644)  # It hides itself too, so the checkout stays clean.
    # `git clean -x` deletes that file, and leaves the worktrees. It does not touch this one.
    exclude_file = Path(worktree.repository, "info", "exclude")
    exclude_file.parent.mkdir(exist_ok=True)
    with exclude_file.open("a+b") as excludes:
        excludes.seek(0)
        if _EXCLUDED not in excludes.read().splitlines():
            excludes.write(b"\n%s\n" % _EXCLUDED)


def follow(home: Home, worker: Run) -> Run:
    """The worker with its worktree where that is now. Its project may have been renamed, or moved to the caller's."""
    worktree = worker.worktree
    if worktree is None or os.path.lexists(worktree.root):
        return worker
    slug = Path(worktree.root).name
    old_checkout = Path(worktree.root).parents[2]
    roots = list(old_checkout.parent.glob(f"*/{_WORKTREES}/{slug}"))
    if home.caller.folder:
        roots.append(_root_of(home.caller.folder, slug))
    of_others = {Path(other.worktree.root) for other in runs.recorded(home, WORKER) if other.worktree}
    for root in roots:
        moved = None if root in of_others else worktrees.followed(home.caller, worktree, root.parents[2], root)
        if moved:
            return worker._replace(worktree=moved, folder=str(moved.folder))
    return worker


def give_up(home: Home, worker: Run) -> None:
    """Remove a worker's record. The last worktree takes the folder of worktrees with it."""
    with home.locked("workers"):
        runs.forget(home, worker)
        shutil.rmtree(runs.worker_folder(home, worker), ignore_errors=True)
        if not worker.worktree:
            return
        parent = Path(worker.worktree.root).parent
        in_use = {Path(other.worktree.root).parent for other in runs.recorded(home, WORKER) if other.worktree}
        with suppress(OSError):  # The first folder that is not empty ends it.
            if parent not in in_use and {path.name for path in parent.iterdir()} <= {".gitignore"}:
                (parent / ".gitignore").unlink(missing_ok=True)
                parent.rmdir()
                parent.parent.rmdir()


def _check_limit(home: Home, others: list[Run]) -> None:
    living = [other.name for other in others if runs.lives(home, other) or (other.order and not other.order.is_held)]
    limit = home.settings.max_spawned
    if len(living) >= limit:
        raise Taken(
            f"max_spawned is {limit}, and these workers are running: {listed(living, _NAMED) or 'none'}. "
            f"End one with `natsbus dismiss ADDRESS`, or raise max_spawned in {home.config_file}."
        )


def _taken_slugs(home: Home, agent: str, others: list[Run]) -> set[str]:
    """Those of workers, of running clients and of folders. Mail for a worker must reach nobody else."""
    registry = client_registry.read(home)
    addresses = [other.session for other in others]
    addresses += [Address.exact(record.address) for record in registry.records if registry.lives(record)]
    addresses += [workspace.address for workspace in workspaces.recorded(home, agent) if not workspace.gone]
    return {address.slug for address in addresses if address.agent == agent}


def _free_slug(home: Home, request: Request, taken: set[str]) -> str:
    """`codex-1`, `codex-2` and so on. A branch that an earlier worker has left keeps its number in use."""

    def is_free(slug: str) -> bool:
        if slug in taken:
            return False
        if not request.spec.worktree:
            return True
        has_branch = branches.tip(Git(home.caller, request.project), _branch_of(slug))
        return not has_branch and not os.path.lexists(_root_of(request.project, slug))

    return next(filter(is_free, (f"{request.spec.client}-{number}" for number in count(1))))


def _branch_of(slug: str) -> str:
    return f"natsbus/{slug}"


def _root_of(project: Path, slug: str) -> Path:
    """A worker's own workers get theirs beside its worktree, which can then be removed before them."""
    checkout = checkouts.root_of(project) or project
    if checkout.parent.match(_WORKTREES):
        return checkout.with_name(slug)
    origin = checkouts.origin_of(checkout)
    if origin and (origin / ".git").is_dir():  # A bare repository has no main checkout.
        checkout = origin
    return checkout / _WORKTREES / slug


def _plan_worktree(home: Home, request: Request, slug: str, others: list[Run]) -> Worktree:
    branch = request.spec.branch or _branch_of(slug)
    planned = worktrees.plan(home.caller, request.project, _root_of(request.project, slug), branch, request.start)
    for other in others:  # Its spawn may not have made them yet.
        theirs = other.worktree
        if theirs and (theirs.repository, theirs.branch) == (planned.repository, branch):
            raise Refused(f"The branch {quoted(branch)} is taken by {other.name}. Choose another name.")
        if theirs and theirs.root == planned.root:
            raise Refused(f"The folder {planned.root} is taken by {other.name}. Choose another --name.")
    return planned
