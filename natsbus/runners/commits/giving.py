"""Giving commits. A host is asked for what a task or a message names, and never for a commit or a folder as such."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from natsbus.bus.calls import Fields
from natsbus.bus.concurrency import to_its_end
from natsbus.bus.host import Host
from natsbus.core import ids, records
from natsbus.core.address import Address
from natsbus.core.errors import Refused
from natsbus.core.message import Envelope
from natsbus.home import runs
from natsbus.home.room import require_room
from natsbus.home.runs import JOB, WORKER, Run
from natsbus.runners.commits import clones, transfers
from natsbus.runners.git import branches, bundles, worktrees
from natsbus.runners.git.command import Git
from natsbus.store.objects import Objects

_STOP_SEC = 10
_POLL_SEC = 0.05


class Want(NamedTuple):
    """The base of a task, or what a message stands for: a result's commit, or the work so far on a delegation."""

    message_id: str = ""
    delegator: str = ""
    task_id: str = ""


class Found(NamedTuple):
    git: Git
    commit: str


async def find(host: Host, want: Want) -> Found | None:
    """None for a delegation on which no work was done."""
    home = host.home
    site = host.site
    if not want.message_id:
        delegator = Address.exact(want.delegator)
        task = await host.tasks.find(delegator, want.task_id) if site.holds(delegator) else None
        if task is None or not task.rounds:
            raise Refused("The task is not known here any more. Send it again.")
        return await asyncio.to_thread(_with_commit, host, clones.of_delegator(home, task), task.code.base)
    message = await host.mail.find(want.message_id)
    if message is None or not (site.holds(message.to) or site.holds(message.sender)):
        raise Refused(f"There is no message {want.message_id} of this host. Retention may have removed it.")
    delegator, executor = (message.answer_to, message.to) if message.delegation else (message.to, message.sender)
    task = await host.tasks.find(delegator, str(message.task_id))
    folders = clones.of_task(home, site, task, executor)
    if message.delegation:
        return await _work_so_far(host, message, folders)
    return await asyncio.to_thread(_with_commit, host, folders, message.commit)


def _with_commit(host: Host, folders: list[Path], commit: str) -> Found:
    for folder in folders if ids.is_commit(commit) else ():
        git = Git(host.home.caller, folder)
        if git.commit_of(commit):
            return Found(git, commit)
    raise Refused(f"No clone on {host.site.host} has the commit {commit[:12]} any more. Send the task again.")


async def _work_so_far(host: Host, delegation: Envelope, folders: list[Path]) -> Found | None:
    home = host.home
    mark = await host.mail.peek_mark(delegation.to, delegation.id)
    slug = mark.claimed_by or delegation.to.slug
    with suppress(TimeoutError):  # The dispatcher is about to stop the agent and commit its work.
        async with asyncio.timeout(_STOP_SEC):
            while home.dispatcher.held() and _is_open(runs.find(home, JOB, delegation.id)):
                await asyncio.sleep(_POLL_SEC)
    run = runs.find(home, JOB, delegation.id) or runs.find(home, WORKER, f"{delegation.to.agent}/{slug}")
    if run and run.worktree and run.checked_out:
        if commit := await to_its_end(worktrees.snapshot, home.caller, run.worktree):
            return Found(worktrees.shared_git(home.caller, run.worktree), commit)
    goes_on = delegation.options.branch.startswith("natsbus/job-")
    branch = delegation.options.branch if goes_on else f"natsbus/{slug}"
    for folder in folders if mark.read or mark.claimed_by else ():
        git = Git(home.caller, folder)
        if commit := await asyncio.to_thread(branches.tip, git, branch):
            return Found(git, commit)
    return None


def _is_open(job: Run | None) -> bool:
    return bool(job and job.worktree and not job.work)


async def offer(host: Host, by: Address, arguments: Fields) -> Fields:
    """Answer another host with the commit, and with the object that holds what it lacks. It is safe to repeat."""
    found = await find(host, records.load(Want, arguments["want"]))
    if found is None:
        return {}
    objects = Objects(host.store.connection)
    name = ids.digest(f"{host.site.host} {host.site.host_of(by)} {arguments['clone']} {found.commit}", 20)
    async with transfers.folder_for(host.home, name) as folder:
        stored = await objects.find(name)
        file = folder / "bundle"
        try:
            if stored is None and await to_its_end(bundles.pack, found.git, found.commit, arguments["has"], file):
                require_room(host.home, file.stat().st_size)
                stored = await objects.put(name, file)
        except bundles.Unrelated:
            return {"unrelated": True}
    return {"commit": found.commit, "object": stored and records.dump(stored)}
