"""The workers of all hosts. Each node reports its own, so the list holds also while a host is away."""

import asyncio
import os
from contextlib import suppress

from pydantic import ValidationError

from natsbus.bus.host import Host
from natsbus.core.errors import Refused
from natsbus.core.text import printable
from natsbus.core.views import WorkerView
from natsbus.home import runs
from natsbus.home.runs import WORKER, Run
from natsbus.runners.git import worktrees


def view(host: Host, worker: Run) -> WorkerView:
    """This call blocks."""
    worktree = worker.worktree
    branch = None
    if worktree:
        with suppress(Refused):  # git may be missing.
            branch = worktrees.present_branch(host.home.caller, worktree)
    return WorkerView(
        address=str(host.site.here(worker.session)),
        host=host.site.host,
        client=worker.client,
        task_id=worker.task_id,
        running=not worker.order and runs.lives(host.home, worker),
        waiting=bool(worker.order),
        folder=printable(worker.folder),
        worktree=printable(worktree.root) if worktree and os.path.lexists(worktree.root) else None,
        branch=printable(branch) if branch else None,
        attach=printable(worker.window.attach) if worker.window else None,
    )


async def _here(host: Host) -> list[WorkerView]:
    return [await asyncio.to_thread(view, host, worker) for worker in runs.recorded(host.home, WORKER)]


async def elsewhere(host: Host) -> list[WorkerView]:
    """The other hosts' workers, as those last reported them."""
    found = []
    for name in sorted(await host.peers.contacts()):
        with suppress(ValidationError):  # A linked host may have written anything.
            found += [WorkerView.model_validate(fields | {"host": name}) for fields in await host.peers.workers(name)]
    return found


async def listing(host: Host) -> list[WorkerView]:
    return [*await _here(host), *await elsewhere(host)]


async def announce(host: Host) -> None:
    await host.peers.save_workers([worker.compact() for worker in await _here(host)])


class Announcer:
    """Announces this host's workers when they have changed, since that runs git."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._told: object = None

    async def tell_of(self, workers: list[Run]) -> None:
        states = [(worker, bool(worker.order) or runs.lives(self._host.home, worker)) for worker in workers]
        if (self._host.site, states) != self._told:
            await announce(self._host)
            self._told = self._host.site, states
