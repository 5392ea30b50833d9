"""The worktree and the branch of a job. The branch is what the job delivers, and the worktree goes when it ends.

Each worktree has a record beside it, which is written before git is run. So whoever comes after a crash can go on.
"""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from natsbus.bus.concurrency import to_its_end
from natsbus.core import ids
from natsbus.core.errors import Refused
from natsbus.core.text import counted, cut, listed, one_line
from natsbus.home import worktrees
from natsbus.home.folder import Home, read_text, write_file
from natsbus.home.worktrees import Removal, Worktree
from natsbus.runners.jobs.files import DispatchFiles
from natsbus.runners.jobs.job import Job

log = logging.getLogger(__name__)

_FILES_NAMED = 10
_FILES_LISTED = 200


class Work(NamedTuple):
    """What a job has left in its repository."""

    branch: str | None
    """None if the branch was deleted, since it held nothing."""
    commits: int | None
    files: list[str] | None
    """None if the branch lacks some of the work, or git could not tell."""
    kept: str | None = None
    """The worktree's folder, if it was not removed."""
    kept_because: str = ""
    deleted: Sequence[str] = ()
    """The caches and links that went with the worktree."""

    def described(self) -> str:
        sentences = []
        if self.files is None:
            sentences.append(f"Its work is not all on its branch {self.branch}.")
        elif self.files:
            sentences.append(f"Branch {self.branch} changes {counted(len(self.files), 'file')}: {_named(self.files)}.")
        elif self.branch:
            sentences.append(f"Branch {self.branch} changes no file.")
        else:
            sentences.append("Its branch changed nothing, and is deleted.")
        if self.kept:
            sentences.append(f"The worktree {self.kept} is kept, because {self.kept_because}.")
        if self.deleted:
            sentences.append(f"Not committed, and deleted with the worktree: {_named(self.deleted)}.")
        return " ".join(sentences)

    def details(self) -> dict[str, Any]:
        changed = (self.files or [])[:_FILES_LISTED]
        return {"branch": self.branch, "commits": self.commits, "changed": changed, "worktree": self.kept}


def _named(files: Sequence[str]) -> str:
    return listed([cut(one_line(file), 100) for file in files], _FILES_NAMED)


class _Record(NamedTuple):
    worktree: Worktree
    made: bool = False
    work: Work | None = None
    """Once this is known the job has ended, and nothing more is committed for it."""


class Branches:
    def __init__(self, home: Home) -> None:
        self._caller = home.caller
        self._folder = DispatchFiles(home).worktrees

    def check(self, project_folder: Path) -> None:
        """Refuse a folder of which no worktree can be made."""
        self._plan("0" * 10, project_folder)

    def job_ids(self) -> list[str]:
        return [path.stem for path in self._folder.glob("*.json") if ids.is_id(path.stem)]

    def has(self, job_id: str) -> bool:
        return self._file(job_id).exists()

    async def open(self, job: Job, project_folder: Path) -> Worktree:
        """Make the job's worktree, or find the one in which it was interrupted."""
        return await to_its_end(self._open, job.id, project_folder)

    async def close(self, job: Job) -> Work | None:
        """Commit what an ended job has left, and remove its worktree. None if it had none. It is safe to repeat."""
        if not self.has(job.id):
            return None
        message = f"Job {job.id}: {cut(one_line(job.summary), 60)}"
        return await to_its_end(self._close, job.id, message)

    def expire(self, job_id: str) -> None:
        """Remove a worktree that was kept only for files that git ignores. Its branch stays. This call blocks."""
        self._close(job_id, f"Job {job_id}")
        record = self._read(job_id)
        removal = worktrees.remove(self._caller, record.worktree, spare_ignored=False) if record else Removal()
        if removal.kept_because:
            return
        if removal.deleted:
            log.info("the worktree of job %s was deleted, with %s", job_id, _named(removal.deleted))
        self._file(job_id).unlink(missing_ok=True)

    def _plan(self, job_id: str, project_folder: Path) -> Worktree:
        branch = f"natsbus/{ids.job_slug(job_id)}"
        return worktrees.plan(self._caller, project_folder, self._folder / job_id, branch)

    def _open(self, job_id: str, project_folder: Path) -> Worktree:
        record = self._read(job_id)
        if record and record.made:
            if not record.worktree.folder.is_dir():
                raise Refused(f"its worktree {record.worktree.root} has been deleted. Send the job again.")
            return record.worktree
        if record:
            worktrees.discard(self._caller, record.worktree)
        worktree = self._plan(job_id, project_folder)
        self._write(job_id, _Record(worktree))
        worktrees.make(self._caller, worktree)
        self._write(job_id, _Record(worktree, made=True))
        return worktree

    def _close(self, job_id: str, message: str) -> Work | None:
        record = self._read(job_id)
        if record is None:
            return None
        if not record.made:
            worktrees.discard(self._caller, record.worktree)
            self._file(job_id).unlink()
            return None
        if record.work:
            return record.work
        work = self._put_away(record.worktree, message)
        self._write(job_id, record._replace(work=work))
        return work

    def _put_away(self, worktree: Worktree, message: str) -> Work:
        """Whatever git refuses, the work stays in the worktree and the result says so."""
        caller = self._caller
        refusal = None
        try:
            worktrees.commit_all(caller, worktree, message)
        except Refused as error:
            refusal = Removal(str(error).rstrip("."))
        try:
            changes = worktrees.changes(caller, worktree)
        except Refused as error:
            return Work(worktree.branch, None, None, worktree.root, str(error).rstrip("."))
        removal = refusal or worktrees.remove(caller, worktree)
        branch = changes.branch if worktrees.has_branch(caller, worktree, changes.branch) else None
        files = None if changes.uncommitted or refusal else changes.files
        if not removal.kept_because:
            return Work(branch, changes.commits, files, deleted=removal.deleted)
        why = removal.kept_because
        if removal.only_ignored:
            why += ". They are deleted with it when retention removes this job"
        return Work(branch or worktree.branch, changes.commits, files, worktree.root, why)

    def _file(self, job_id: str) -> Path:
        return self._folder / f"{job_id}.json"

    def _read(self, job_id: str) -> _Record | None:
        text = read_text(self._file(job_id))
        if not text:
            return None
        fields = json.loads(text)
        work = Work(**fields["work"]) if fields["work"] else None
        return _Record(Worktree(**fields["worktree"]), fields["made"], work)

    def _write(self, job_id: str, record: _Record) -> None:
        work = record.work._asdict() if record.work else None
        fields = {"worktree": record.worktree._asdict(), "made": record.made, "work": work}
        write_file(self._file(job_id), json.dumps(fields))
