"""Reporting progress to a task monitor, in order and out of the jobs' way."""

import asyncio
import json
import logging
from contextlib import suppress
from typing import Any

from natsbus.core import ids
from natsbus.core.caller import Caller
from natsbus.core.text import cut
from natsbus.home.folder import write_file
from natsbus.outbound.http import DeliveryFailed, Poster
from natsbus.runners.jobs.files import DispatchFiles
from natsbus.runners.jobs.job import LAST_STEP, Job

log = logging.getLogger(__name__)

_BACKLOG = 1000
_ANSWER_SEC = 3


class Reporter:
    def __init__(self, files: DispatchFiles, caller: Caller) -> None:
        self._files = files
        self._url = (caller.variable("TASK_MONITOR_API_URL") or "").rstrip("/")
        self._backlog: asyncio.Queue[Job] = asyncio.Queue(_BACKLOG)
        self._registered: set[str] = set()

    def report(self, job: Job) -> None:
        """Queue a job's new state for the monitor. It never waits, and never fails."""
        if not self._url or job.step == "refused":
            return
        with suppress(OSError):
            write_file(self._files.state_file(job.id), json.dumps(_state(job)))
        with suppress(asyncio.QueueFull):
            self._backlog.put_nowait(job)

    async def run(self) -> None:
        if not self._url:
            return
        async with Poster(_ANSWER_SEC) as poster:
            while True:
                job = await self._backlog.get()
                try:
                    await self._post(poster, job)
                except DeliveryFailed as error:
                    self._registered.discard(job.id)  # The monitor may restart, and forget the task.
                    log.warning("monitor missed %s of %s: %s", job.step, job.id, error)
                self._backlog.task_done()

    async def flush(self) -> None:
        """Give the last reports a second to go out."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._backlog.join(), 1)

    async def _post(self, poster: Poster, job: Job) -> None:
        if job.id not in self._registered:
            await self._register(poster, job)
        url = f"{self._url}/tasks/{ids.job_slug(job.id)}/state"
        await poster.post(url, json.dumps(_state(job)).encode())
        if job.ended:
            self._registered.discard(job.id)

    async def _register(self, poster: Poster, job: Job) -> None:
        task = {
            "name": ids.job_slug(job.id),
            "total": LAST_STEP,
            "description": job.summary,
            "project": job.project,
            "state_file": str(self._files.state_file(job.id)),
        }
        try:
            await poster.post(f"{self._url}/tasks", json.dumps(task).encode())
        except DeliveryFailed as error:
            # An outright refusal may only mean that the monitor knows the task already.
            if not error.final:
                raise
        self._registered.add(job.id)


def _state(job: Job) -> dict[str, Any]:
    return {
        "completed": job.progress * LAST_STEP // 100,
        "total": LAST_STEP,
        "status": job.step,
        "current_item": cut(job.note or job.summary, 200),
        "stats": {"id": job.id, "project": job.project, "model": job.model, "attempt": job.attempt},
    }
