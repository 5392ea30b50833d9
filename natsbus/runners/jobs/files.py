"""What the dispatcher keeps in the home."""

import os
import shutil
from pathlib import Path

from natsbus.core import ids
from natsbus.home.folder import Home
from natsbus.home.pidfile import PidFile
from natsbus.runners.jobs.logs import BoundedLog

JOB_LOG_BYTES = 1024 * 1024


class DispatchFiles:
    def __init__(self, home: Home) -> None:
        folder = home.path / "dispatch"
        self.folder = folder
        self.jobs = folder / "jobs"
        self.worktrees = folder / "worktrees"
        self.limits = folder / "limits"
        self.dispatcher = home.dispatcher
        self.ready = folder / "ready"
        """Holds the dispatcher's pid once it takes jobs."""
        self.wanted = folder / "wanted"
        """Holds the variables of `dispatch start`, until `dispatch stop`. Meanwhile the node keeps a dispatcher up."""
        self.log = folder / "dispatcher.log"
        self.triage_log = BoundedLog(folder / "triage.log", 4 * 1024 * 1024)
        self._home = home

    def create(self) -> None:
        self._home.create()
        self.folder.mkdir(mode=0o700, exist_ok=True)
        self.jobs.mkdir(mode=0o700, exist_ok=True)

    def job_log(self, job_id: str) -> BoundedLog:
        return BoundedLog(self.jobs / f"{job_id}.log", JOB_LOG_BYTES)

    def job_group(self, job_id: str) -> PidFile:
        """Names the process group of the job's agent or test, while one runs."""
        return PidFile(self.jobs / f"{job_id}.pid")

    def job_groups(self) -> dict[str, PidFile]:
        return {path.stem: PidFile(path) for path in self.jobs.glob("*.pid")}

    def state_file(self, job_id: str) -> Path:
        """The job's progress, for a task monitor to read."""
        return self.jobs / f"{job_id}.json"

    def client_files(self, job_id: str) -> Path:
        """The folder of the settings that give a preset's client the bus, while it runs."""
        return self.jobs / f"{job_id}.client"

    def job_ids(self) -> set[str]:
        """The jobs that have files here."""
        stems = {path.name.partition(".")[0] for path in self.jobs.glob("*")}
        return set(filter(ids.is_id, stems))

    def logged_jobs(self) -> list[str]:
        """The jobs that have a log, with the one that wrote last at the end."""
        return [path.stem for path in sorted(self.jobs.glob("*.log"), key=os.path.getmtime)]

    def forget(self, job_id: str) -> None:
        shutil.rmtree(self.client_files(job_id), ignore_errors=True)
        for path in self.jobs.glob(f"{job_id}.*"):
            path.unlink(missing_ok=True)
