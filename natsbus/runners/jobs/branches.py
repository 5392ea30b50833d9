"""The branch of a job, which is what it delivers, and what its sender is told of it. The calls that run git block."""

import logging
from pathlib import Path

from natsbus.core import ids
from natsbus.core.code import Code
from natsbus.core.errors import Refused
from natsbus.core.text import cut, one_line
from natsbus.home import runs
from natsbus.home.folder import Home
from natsbus.home.runs import JOB, Run, Work, Worktree
from natsbus.runners import checkout
from natsbus.runners.finishing import results, review
from natsbus.runners.git import branches, worktrees
from natsbus.runners.git.command import Git
from natsbus.runners.git.start import Start
from natsbus.runners.jobs.files import DispatchFiles

log = logging.getLogger(__name__)


def plan(home: Home, job_id: str, project_folder: Path, code: Code, start: Start) -> Worktree:
    root = DispatchFiles(home).worktrees / job_id
    goes_on = code.branch.startswith("natsbus/job-")  # No message names another branch for a job to write to.
    branch = code.branch if goes_on else f"natsbus/{ids.job_slug(job_id)}"
    return worktrees.plan(home.caller, project_folder, root, branch, start, goes_on=goes_on)


def is_begun(home: Home, job_id: str) -> bool:
    run = runs.find(home, JOB, job_id)
    return bool(run and run.worktree)


def begin(home: Home, run: Run, project_folder: Path, code: Code, start: Start) -> Run:
    """Give the job a worktree, unless it has the one in which it was interrupted."""
    if run.worktree and run.checked_out:
        if not run.worktree.folder.is_dir():
            raise Refused(f"its worktree {run.worktree.root} has been deleted. Send the job again.")
        return run
    if run.worktree:
        worktrees.discard(home.caller, run.worktree)
    planned = plan(home, run.name, project_folder, code, start)
    if planned.continues:
        earlier_work = _take_over(home, planned)
        run = run._replace(before=earlier_work if code.rework else "")
    return checkout.check_out(home, run, planned)


def _take_over(home: Home, planned: Worktree) -> str:
    """Give the tip of an earlier job's branch. If that job's worktree was kept, it lets go of the branch."""
    git = worktrees.shared_git(home.caller, planned)
    kept = branches.checked_out_in(git, planned.branch)
    if kept and kept.parent == Path(planned.root).parent:
        Git(home.caller, kept).attempt("update-ref", "--no-deref", "HEAD", "HEAD")
    return branches.tip(git, planned.branch)


def finish(home: Home, job_id: str, summary: str) -> Work | None:
    """Commit what an ended job has left, and put its worktree away. None if it had none. It is safe to repeat."""
    run = runs.find(home, JOB, job_id)
    if run is None or run.worktree is None:
        return None
    review.discard_checkout(home, run)
    if not run.checked_out:
        worktrees.discard(home.caller, run.worktree)
    elif not run.work:
        message = f"Job {job_id}: {cut(one_line(summary), 60)}"
        work = checkout.put_away(home, results.own_part(home, run.worktree, run.finishing), commit_message=message)
        run = run._replace(work=work._replace(landed=run.finishing.landed))
        runs.save(home, run)
    if run.worktree and run.work and run.work.landed and results.drop_branch(home, run.worktree, run.work.landed):
        return run.work._replace(branch=None)
    return run.work


def forget(home: Home, job_id: str) -> None:
    """Call this once a job's end is stored. The record of a worktree that was kept stays, for `expire`."""
    run = runs.find(home, JOB, job_id)
    if run and not (run.work and run.work.kept):
        runs.forget(home, run)


def expire(home: Home, run: Run) -> None:
    """Forget a job's run, and remove a worktree that was kept only for files that git ignores. Its branch stays."""
    finish(home, run.name, "what it had left")
    if run.worktree:
        removal = worktrees.remove(home.caller, run.worktree, spare_ignored=False)
        if removal.kept_because:
            return
        if removal.deleted:
            log.info("the worktree of job %s was deleted, with %s", run.name, results.named(removal.deleted))
    runs.forget(home, run)
