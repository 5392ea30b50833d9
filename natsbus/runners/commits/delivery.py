"""The delegator's side: a result's branch in its clone. Nothing there is overwritten, and no checkout moves."""

import asyncio
from pathlib import Path

from natsbus.bus.concurrency import to_its_end
from natsbus.bus.host import Host
from natsbus.core.code import Code
from natsbus.core.errors import Refused, StoreFull, Unreadable
from natsbus.core.message import Envelope
from natsbus.core.text import quoted
from natsbus.home.runs import Work, Worktree
from natsbus.runners.commits import clones, fetching, transfers
from natsbus.runners.git import branches, bundles, worktrees
from natsbus.runners.git.command import Git


async def from_another_host(host: Host, result: Envelope) -> str:
    """Gives what the result's reader has to know beyond its text, if anything. It is safe to repeat."""
    task = await host.tasks.find(result.to, str(result.task_id))
    own_round = task.round(result.round or "") if task else None
    source = host.site.host_of(result.sender)
    if task is None or own_round is None or host.site.host_of(own_round.box) != source or not result.commit:
        return ""
    details = result.details or {}
    branch = str(details.get("landed") or details.get("branch") or "")
    try:
        for folder in await asyncio.to_thread(clones.of_delegator, host.home, task):
            git = Git(host.home.caller, folder)
            try:
                await fetching.result(host, result, git)
            except bundles.Unrelated:
                continue
            return await to_its_end(put_on_branch, git, source, branch, task.code, result.commit)
    except (Unreadable, StoreFull):
        raise
    except Refused as error:
        return f"Its commits are only on {source}. {error}"
    return f"Its commits are only on {source}, since no clone here has history in common with them."


async def from_this_host(host: Host, delegation: Envelope, worktree: Worktree | None, work: Work) -> str:
    """For a delegator on this host that has a clone of its own. Call it before the result is stored."""
    task = await host.judge.record_of(delegation) if host.site.holds(delegation.answer_to) else None
    branch = work.landed or work.branch
    if not (task and task.code.clone and worktree and work.commits and branch):
        return ""
    clone = Git(host.home.caller, task.code.clone)
    if clones.are_one(Path(task.code.clone), Path(worktree.source)):
        return ""
    try:
        async with transfers.folder_for(host.home, (clone.folder, work.commit)) as folder:
            source = worktrees.shared_git(host.home.caller, worktree)
            await to_its_end(bundles.copy, source, clone, work.commit, folder / "bundle")
        return await to_its_end(put_on_branch, clone, host.site.host, branch, task.code, work.commit)
    except bundles.Unrelated:
        return ""
    except Refused as error:
        return f"Its commits are only in {worktree.source}. {error}"


def put_on_branch(git: Git, source: str, branch: str, code: Code, commit: str) -> str:
    """Outside `natsbus/`, only a name that the delegator has chosen is used."""
    names = [branch] if branch.startswith("natsbus/") or branch in (code.onto, code.own_branch) else []
    for name in (*names, f"natsbus/{source}/{branch}", f"natsbus/{source}-{commit[:12]}"):
        if _follows(git, name, commit):
            return "" if name == branch else f"In {git.folder}, the branch {quoted(branch)} is {quoted(name)}."
    raise Refused(f"No branch could be made for the commit {commit} in {git.folder}.")


def _follows(git: Git, branch: str, commit: str) -> bool:
    """Have a branch hold the commit, if it is new or natsbus's own and can be fast-forwarded."""
    try:
        branches.check_name(branch)
        while True:
            tip = branches.tip(git, branch)
            if tip and not branches.made_here(git, branch):
                return False
            if branches.contains(git, tip, commit):
                return True
            if tip and not branches.contains(git, commit, tip):
                return False
            branches.require_free(git, branch)
            if branches.move(git.unattended(), branch, tip, commit):
                return True
    except Refused:
        return False
