"""A further task for a worker that has its worktree already. What the task starts from is merged into that."""

import asyncio
from contextlib import suppress
from pathlib import Path

from natsbus.bus.concurrency import to_its_end
from natsbus.bus.host import Host
from natsbus.bus.mail import answering
from natsbus.bus.session import Session
from natsbus.core.errors import Refused, StoreFull, Unreadable
from natsbus.core.message import Envelope
from natsbus.home import runs
from natsbus.home.folder import Home
from natsbus.home.runs import WORKER, Run
from natsbus.runners.commits import starts
from natsbus.runners.git import worktrees
from natsbus.runners.git.command import Git
from natsbus.runners.git.start import Start
from natsbus.runners.jobs import admission, config
from natsbus.runners.workers import places

_POLL_SEC = 0.3


async def join(host: Host, delegation: Envelope) -> str:
    """Return when the task may be shown, with what its reader has to know beyond its text."""
    executor = delegation.to._replace(host="")
    worker = None
    try:
        while not (await host.mail.peek_mark(delegation.to, delegation.id)).outcome:
            worker = runs.worker_at(host.home, executor)
            if worker is None or not (worker.worktree or worker.order):
                raise Refused(f"{delegation.to} has no worktree. Send it as a job, or spawn a worker.")
            with suppress(places.Taken):
                if worker.worktree and await _try(host, delegation, worker):
                    break
            await asyncio.sleep(_POLL_SEC)
    except (Unreadable, StoreFull):
        raise
    except Refused as error:
        if not delegation.options.base_named:
            return (
                f"The commits of the earlier work are not in your worktree. {error}"
                if worker and worker.worktree
                else ""
            )
        await answering.fail(Session(host, executor), delegation, f"it cannot start from its base. {error}")
    return ""


async def _try(host: Host, delegation: Envelope, worker: Run) -> bool:
    """Nothing is merged under a worker that is busy with another task."""
    if not host.site.holds(delegation.sender):
        admission.check(config.load(host.home), host.site, delegation.to.agent, delegation.sender, None)
    start = await starts.of(host, delegation, Path(worker.folder), in_worktree=False)
    if not (start.has_earlier_work or start.base_named):
        return True
    inbox = await host.inboxes.catch_up()
    others = [entry for entry in inbox.open.values() if entry.delegation and entry.box == delegation.to]
    if any(entry.seq < delegation.seq or not entry.in_transit for entry in others):
        return False
    await to_its_end(_merge, host.home, worker, start)
    return True


def _merge(home: Home, worker: Run, start: Start) -> None:
    """Only an earlier executor's work on this task counts as a change of the worker's."""
    with places.hold(home, worker):
        if runs.find(home, WORKER, worker.name) != worker or not worker.worktree:
            raise places.Taken("The worker has just changed.")
        git = Git(home.caller, worker.worktree.root)
        worktrees.commit_all(home.caller, worker.worktree, "What was left before the next task")
        before, _ = start._replace(earlier=("HEAD", *start.earlier), work="").commits(git)
        last, _ = Start(earlier=tuple(filter(None, (before, start.work)))).commits(git)
        git.unattended().run("merge", "--quiet", "--ff-only", last)
        runs.save(home, worker._replace(before=before))
