"""The command and the variables with which a job's programs run."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from natsbus.clients.setup.per_run import configure_job
from natsbus.core import ids
from natsbus.home.folder import Home
from natsbus.runners.jobs.config import Config
from natsbus.runners.jobs.files import DispatchFiles
from natsbus.runners.jobs.job import Job


class Launch(NamedTuple):
    command: list[str]
    variables: dict[str, str]
    client: str = ""
    """The client whose JSON it prints."""


def variables(home: Home, job: Job, folder: Path) -> dict[str, str]:
    return home.caller.child_variables(
        NATSBUS_HOME=str(home.path),
        NATSBUS_JOB=job.id,
        NATSBUS_ATTEMPT=str(job.attempt),
        AB_AGENT=job.project,
        AB_SESSION_SLUG=ids.job_slug(job.id),
        PWD=str(folder),
    )


@contextmanager
def launch(home: Home, settings: Config, job: Job, folder: Path, project: Path) -> Iterator[Launch]:
    """A preset's client is given the bus until the block ends. The owner's own command runs as it is written."""
    command = settings.command(job.model)
    own = settings.restrained(job.model, variables(home, job, folder))
    if not settings.is_preset(job.model):
        yield Launch(command, own)
        return

    scratch = DispatchFiles(home).client_files(job.id)
    try:
        arguments, configured = configure_job(home, command[0], folder, project, scratch)
        first_option = next(index for index, word in enumerate(command) if word.startswith("-"))
        yield Launch([*command[:first_option], *arguments, *command[first_option:]], own | configured, command[0])
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
