"""What a job or a worker has left in its repository, and what its result says of that. The calls that run git block."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from natsbus.core.errors import Refused
from natsbus.core.finishing import Finishing
from natsbus.core.message import Envelope
from natsbus.core.task import Status
from natsbus.core.text import counted, cut, listed, one_line, printable
from natsbus.home import runs
from natsbus.home.folder import Home
from natsbus.home.runs import WORKER, Run, Work, Worktree
from natsbus.runners.finishing import ignored
from natsbus.runners.git import branches, merges, worktrees
from natsbus.runners.git.command import Git
from natsbus.runners.workers import places

_FILES_NAMED = 10
_FILES_LISTED = 200


def title(delegation: Envelope) -> str:
    """The subject of a task's commits."""
    first_line = delegation.summary.strip().partition("\n")[0]
    return f"{cut(one_line(first_line), 60)} ({delegation.task_id})"


def own_part(home: Home, worktree: Worktree, state: Finishing) -> Worktree:
    """The worktree with a base from which on its branch has only this task's work.

    What a step has left half done there, a merge or a test, is undone.
    """
    with suppress(OSError):  # The files then keep the worktree.
        ignored.bring_back(worktree)
    if state.conflicts and worktree.folder.is_dir():
        merges.give_up(Git(home.caller, worktree.root))
    if not state.tip:
        return worktree
    git = worktrees.shared_git(home.caller, worktree)
    head = branches.tip(git, worktree.branch) or state.merged
    return worktree._replace(base=merges.own_base(git, worktree.base, head, state.tip))


def drop_branch(home: Home, worktree: Worktree, landed: str) -> bool:
    """Delete the branch of work that has landed, unless it has more by now or is checked out. True if it is gone."""
    return branches.drop_if_in(worktrees.shared_git(home.caller, worktree), worktree.branch, landed)


def settle_worker(home: Home, run: Run, delegation: Envelope, *, is_last: bool) -> Run:
    """Note what a worker's task has left, and where its next one starts. It is safe to repeat."""
    state = run.finishing
    worktree = run.worktree
    git = Git(home.caller, run.folder)
    if not Path(run.folder).is_dir():
        return run
    if worktree and not run.work:
        with suppress(Refused):  # The result goes out, whatever git says.
            run = run._replace(work=_workers_work(home, worktree, state, delegation))
            runs.save(home, run)
    if state.status == Status.DONE:
        _start_anew(home, run, (state.merged or state.commit) if worktree else worktrees.fingerprint(git))
    if worktree and run.work and is_last:
        git.attempt("update-ref", "--no-deref", "HEAD", "HEAD")  # git deletes no branch that is checked out.
        if drop_branch(home, worktree, state.landed):
            return run._replace(work=run.work._replace(branch=None))
    return run


def _workers_work(home: Home, worktree: Worktree, state: Finishing, delegation: Envelope) -> Work:
    own = own_part(home, worktree, state)
    if state.status != Status.DONE:  # A worker that gives up leaves its work so far, as a job does.
        with suppress(Refused):
            worktrees.commit_all(home.caller, worktree, title(delegation))
    return worktrees.changes(home.caller, own)._replace(landed=state.landed)


def _start_anew(home: Home, run: Run, before: str) -> None:
    """What the worker has done so far is no change of its next task, and what has landed is no work to keep."""
    worker = runs.find(home, WORKER, run.executor)
    if worker is None:
        return
    with places.hold(home, worker):
        if worker.worktree and run.finishing.landed:
            worker = worker._replace(worktree=worker.worktree._replace(base=before))
        runs.save(home, worker._replace(before=before))


def described(work: Work) -> str:
    files = f"{counted(len(work.files or ()), 'file')}: {named(work.files or ())}"
    if work.files is None:
        sentences = [f"Its work is not all on its branch {work.branch}." if work.branch else "Its branch is gone."]
    elif work.landed:
        sentences = [f"It changes {files}."]
    elif work.files:
        sentences = [f"Branch {work.branch} changes {files}."]
    elif work.branch:
        sentences = [f"Branch {work.branch} changes no file."]
    else:
        sentences = ["Its branch is empty, and is deleted."]
    if work.kept:
        sentences.append(f"The worktree {work.kept} is kept, because {work.kept_because}.")
    if work.only_ignored:
        sentences.append("They are deleted with it when retention removes this job.")
    if work.deleted:
        sentences.append(f"Not committed, and deleted with the worktree: {named(work.deleted)}.")
    return " ".join(sentences)


def details(work: Work) -> dict[str, Any]:
    found = {
        "base": work.base or None,
        "commit": work.commit or None,
        "branch": work.branch,
        "commits": work.commits,
        "changed": [printable(file) for file in (work.files or ())[:_FILES_LISTED]],
        "worktree": work.kept,
    }
    return found | {"landed": work.landed} if work.landed else found


def named(files: Sequence[str]) -> str:
    return listed([cut(one_line(file), 100) for file in files], _FILES_NAMED)
