"""Retention for the files that jobs and triage leave in the home. They quote the mail, so they go when it does."""

import asyncio
import json
from contextlib import suppress

from natsbus.bus.host import Host
from natsbus.core import times
from natsbus.core.errors import Refused
from natsbus.home import runs
from natsbus.home.folder import Home
from natsbus.runners.jobs import branches
from natsbus.runners.jobs.files import DispatchFiles


async def remove_old_files(host: Host, cutoff: float) -> None:
    """Remove the files of each job whose message is gone, and the decisions of triage from before `cutoff`."""
    files = DispatchFiles(host.home)
    for job_id in files.job_ids():
        if not await host.mail.find(job_id):
            files.forget(job_id)
    for run in runs.recorded(host.home, runs.JOB):
        if not await host.mail.find(run.name):
            with suppress(Refused):  # If git cannot be run, the next sweep tries again.
                await asyncio.to_thread(branches.expire, host.home, run)
    _remove_old_decisions(host.home, cutoff)


def _remove_old_decisions(home: Home, cutoff: float) -> None:
    def is_recent(line: bytes) -> bool:
        try:
            return times.unstamp(json.loads(line)["ts"]) >= cutoff
        except (ValueError, KeyError, TypeError):  # A crash may have cut a line short.
            return False

    with home.locked("triage"):
        DispatchFiles(home).triage_log.keep_lines(is_recent)
