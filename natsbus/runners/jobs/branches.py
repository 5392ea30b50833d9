"""The branch of a job, which is what it delivers, and what its sender is told of it. The calls that run git block."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from natsbus.core import ids
from natsbus.core.errors import Refused
from natsbus.core.text import counted, cut, listed, one_line
from natsbus.home import runs
from natsbus.home.folder import Home
from natsbus.home.runs import JOB, Run, Work, Worktree
from natsbus.runners import checkout
from natsbus.runners.git import worktrees
from natsbus.runners.jobs.files import DispatchFiles

log = logging.getLogger(__name__)

_FILES_NAMED = 10
_FILES_LISTED = 200


def plan(home: Home, job_id: str, project_folder: Path) -> Worktree:
    root = DispatchFiles(home).worktrees / job_id
    return worktrees.plan(home.caller, project_folder, root, f"natsbus/{ids.job_slug(job_id)}")


def is_begun(home: Home, job_id: str) -> bool:
    run = runs.find(home, JOB, job_id)
    return bool(run and run.worktree)


def begin(home: Home, run: Run, project_folder: Path) -> Run:
    """Give the job a worktree, unless it has the one in which it was interrupted."""
    if run.worktree and run.checked_out:
        if not run.worktree.folder.is_dir():
            raise Refused(f"its worktree {run.worktree.root} has been deleted. Send the job again.")
        return run
    if run.worktree:
        worktrees.discard(home.caller, run.worktree)
    return checkout.check_out(home, run, plan(home, run.name, project_folder))


def finish(home: Home, job_id: str, summary: str) -> Work | None:
    """Commit what an ended job has left, and put its worktree away. None if it had none. It is safe to repeat."""
    run = runs.find(home, JOB, job_id)
    if run is None or run.worktree is None:
        return None
    if not run.checked_out:
        worktrees.discard(home.caller, run.worktree)
    elif not run.work:
        message = f"Job {job_id}: {cut(one_line(summary), 60)}"
        run = run._replace(work=checkout.put_away(home, run.worktree, commit_message=message))
        runs.save(home, run)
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
            log.info("the worktree of job %s was deleted, with %s", run.name, _named(removal.deleted))
    runs.forget(home, run)


def described(work: Work) -> str:
    if work.files is None:
        sentences = [f"Its work is not all on its branch {work.branch}." if work.branch else "Its branch is gone."]
    elif work.files:
        sentences = [f"Branch {work.branch} changes {counted(len(work.files), 'file')}: {_named(work.files)}."]
    elif work.branch:
        sentences = [f"Branch {work.branch} changes no file."]
    else:
        sentences = ["Its branch changed nothing, and is deleted."]
    if work.kept:
        sentences.append(f"The worktree {work.kept} is kept, because {work.kept_because}.")
    if work.only_ignored:
        sentences.append("They are deleted with it when retention removes this job.")
    if work.deleted:
        sentences.append(f"Not committed, and deleted with the worktree: {_named(work.deleted)}.")
    return " ".join(sentences)


def details(work: Work) -> dict[str, Any]:
    changed = list(work.files or ())[:_FILES_LISTED]
    return {"branch": work.branch, "commits": work.commits, "changed": changed, "worktree": work.kept}


def _named(files: Sequence[str]) -> str:
    return listed([cut(one_line(file), 100) for file in files], _FILES_NAMED)
