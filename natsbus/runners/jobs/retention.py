"""Retention for the files that jobs and triage leave in the home. They quote the mail, so they go when it does."""

import asyncio
from contextlib import suppress

from natsbus.bus.host import Host
from natsbus.core.errors import Refused
from natsbus.home import runs
from natsbus.runners.jobs import branches
from natsbus.runners.jobs.files import DispatchFiles
from natsbus.runners.jobs.triage import decisions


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
    await decisions.forget_older(host.home, cutoff)
