"""The first and the last step of a run in a worktree, for jobs and workers alike. These calls block."""

from contextlib import suppress

from natsbus.core.errors import Refused
from natsbus.home import runs
from natsbus.home.folder import Home
from natsbus.home.runs import Run, Work, Worktree
from natsbus.runners.git import worktrees
from natsbus.runners.git.worktrees import Removal


def check_out(home: Home, run: Run, planned: Worktree) -> Run:
    """Make a run's worktree. A kill leaves a record that is not `checked_out`, from which the rest can be undone."""
    run = run._replace(worktree=planned)
    runs.save(home, run)
    worktrees.make(home.caller, planned)
    run = run._replace(checked_out=True)
    runs.save(home, run)
    return run


def put_away(home: Home, worktree: Worktree, *, commit_message: str = "", keep_because: str = "") -> Work:
    """Remove a worktree unless something would be lost, and say what it has left. With a message, commit first.

    Whatever git refuses, the work stays in the worktree.
    """
    caller = home.caller
    work = Work(worktree.branch)
    refusal = ""
    if commit_message:
        try:
            worktrees.commit_all(caller, worktree, commit_message)
        except Refused as error:
            refusal = str(error).rstrip(".")
    with suppress(Refused):  # The repository may be gone.
        work = worktrees.changes(caller, worktree)
    if refusal:
        work = work._replace(files=None)
    keep_because = keep_because or refusal
    removal = Removal(keep_because) if keep_because else worktrees.remove(caller, worktree)
    if not worktrees.has_branch(caller, worktree, work.branch):
        work = work._replace(branch=None)
    if removal.kept_because:
        return work._replace(kept=worktree.root, kept_because=removal.kept_because, only_ignored=removal.only_ignored)
    return work._replace(deleted=removal.deleted)
