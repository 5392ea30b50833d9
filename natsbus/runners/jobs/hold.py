"""A time in which the settings cannot be read. Jobs wait it out, and their senders are woken if it lasts."""

import logging
import time
from collections.abc import Iterable

from natsbus.bus.host import Host
from natsbus.runners.jobs import intake
from natsbus.runners.jobs.backlog import Queued
from natsbus.runners.jobs.running.run import RunningJob

log = logging.getLogger(__name__)


class Hold:
    def __init__(self, host: Host) -> None:
        self.cause = ""
        """What is wrong with the settings. It is empty while they can be read."""
        self._host = host
        self._patience_sec = host.home.settings.stall_min * 60  # During a hold this could not be read.
        self._began = 0.0
        self._told: set[str] = set()

    def note(self, cause: str) -> None:
        if cause and not self.cause:
            self._began = time.monotonic()
            self._told.clear()
        if cause and cause != self.cause:
            log.warning("jobs are held: %s", cause)
        self.cause = cause

    async def tell_senders(self, unfinished: Iterable[Queued | RunningJob]) -> None:
        """Tell once of each job that waits for the settings. One whose agent is at work does not wait."""
        if not self.cause or time.monotonic() - self._began < self._patience_sec:
            return
        held_note = intake.held_note(self._host)
        for one in unfinished:
            if one.job.note == held_note and one.job.id not in self._told:
                await intake.tell_hold(self._host, one.message)
                self._told.add(one.job.id)
