"""The jobs that wait to run. The queue can always be rebuilt from the open mail and its marks."""

import logging
import math
import time
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from natsbus.bus.concurrency import to_its_end
from natsbus.bus.host import Host
from natsbus.bus.records.peers import CALM_SEC
from natsbus.bus.tasks.executing import AlreadyEnded, Held
from natsbus.core.inbox import Entry
from natsbus.core.message import Envelope
from natsbus.core.setback import Setback
from natsbus.core.terms import PRIORITIES
from natsbus.runners.finishing import results
from natsbus.runners.jobs import branches, intake, limits
from natsbus.runners.jobs import job as jobs
from natsbus.runners.jobs.job import Job
from natsbus.runners.jobs.running.progress import Progress, Report

log = logging.getLogger(__name__)


class Queued(NamedTuple):
    job: Job
    message: Envelope

    def rank(self) -> tuple[int, int]:
        """The most urgent job sorts first, and among equals the oldest."""
        urgency = PRIORITIES.words.index(self.job.priority)
        return -urgency, self.message.seq


class Backlog:
    def __init__(self, host: Host, report: Report) -> None:
        self._host = host
        self._report = report
        self._queue: dict[str, Queued] = {}
        self.seen: set[str] = set()
        """The ids of the open mail that has been considered."""
        self.claimed: set[str] = set()
        """The ids of the queued jobs that a live session has claimed."""
        self.late: dict[str, float] = {}
        """The ids of the queued jobs that came late from another host, each with its earliest start."""

    def __bool__(self) -> bool:
        return bool(self._queue)

    def put(self, job: Job, message: Envelope) -> None:
        self._queue[job.id] = Queued(job, message)

    def remove(self, job: Job) -> None:
        del self._queue[job.id]

    def ready(self) -> list[Queued]:
        """The jobs that wait only for their turn, in order."""
        free = [one for job_id, one in self._queue.items() if job_id not in self.claimed and job_id not in self.late]
        now = self._host.clock.now()
        return sorted((one for one in free if self._model_back_at(one.job) <= now), key=Queued.rank)

    def _model_back_at(self, job: Job) -> float:
        limit = limits.first_back(self._host.home, job.waits_for)
        return limits.ends_at(self._host.home, limit) if limit else 0

    def sec_until_a_limit_ends(self) -> float:
        now = self._host.clock.now()
        ends = [self._model_back_at(job) for job, _ in self._queue.values() if job.setback]
        return min((end - now for end in ends if end > now), default=math.inf)

    async def recover(self, going_on: Collection[str]) -> None:
        """Queue what the last dispatcher left unfinished. The jobs that are `going_on` were not interrupted."""
        for job, mark in await jobs.stored(self._host, self._host.site.host):
            self.seen.add(job.id)
            if job.ended:
                continue
            message = await self._host.mail.find(job.id)
            if message is None:
                continue
            if job.step != "pending" and job.id not in going_on:
                job = job.changed(interruptions=job.interruptions + 1)
            self.put(job.changed(setback=mark.setback), message)

    async def consider_unseen(self, entries: dict[str, Entry]) -> None:
        self.seen &= entries.keys()
        unseen = [entry for entry in entries.values() if entry.id not in self.seen]
        for _, message in await self._host.mail.load(unseen):
            await self.consider(message)

    async def consider(self, message: Envelope) -> None:
        job = await intake.consider(self._host, intake.settings(self._host.home), message)
        if job and job.ended:
            await self.refuse(job, message)
        elif job:
            self.put(job, message)
            if await self._host.peers.came_late(message):
                self.late[job.id] = time.monotonic() + CALM_SEC
        else:  # It stays the sessions' mail, even if its project takes jobs from now on.
            await self._host.mail.mark(Entry.of(message), lambda mark: mark._replace(refused=True))
        self.seen.add(message.id)

    async def refuse(self, job: Job, message: Envelope) -> None:
        log.info("job %s refused: %s", job.id, job.note)
        if message.options.needs_worktree and not branches.is_begun(self._host.home, job.id):
            with suppress(Held, AlreadyEnded):
                await self._fail(job, message)
                return
        await intake.tell_refusal(self._host, job, message)
        await self._retire(job, message)

    async def _fail(self, job: Job, message: Envelope) -> None:
        """No session has the worktree that it needs, so as ordinary mail it would stay open for ever."""
        progress = Progress(self._host, job.at("pending", ""), message, self._report)
        async with progress.session.attached("job"):
            await progress.move("dispatched")
            await progress.conclude("failed", f"it was refused. {job.note}", {"verified": False})

    async def _retire(self, job: Job, message: Envelope) -> None:
        """Record the end of a job that sends no result. If it had begun in a worktree, its work is kept."""
        work = await to_its_end(branches.finish, self._host.home, job.id, job.summary)
        if work:
            job = job.changed(branch=work.branch)
            if results.described(work) not in job.note:
                job = job.changed(note=f"{job.note.rstrip('.')}. {results.described(work)}")
        await self._publish(job, message)
        branches.forget(self._host.home, job.id)

    async def review(self, entries: dict[str, Entry]) -> None:
        """Drop the jobs whose message was closed, and note those that a live session has claimed."""
        host = self._host
        claimed = set()
        for job, message in list(self._queue.values()):
            entry = entries.get(job.id)
            if entry is None:
                mark = await host.mail.peek_mark(job.box(host.site), job.id)
                await self._retire(job.closed(mark), message)
                self.remove(job)
                continue
            if (entry.seq, entry.box) != (message.seq, message.to):  # The host has joined a hub, or repaired its store.
                self.put(job, await host.mail.find(job.id) or message)
            if not entry.mark.runner and await host.presences.live_claims([entry], for_runner=True):
                claimed.add(job.id)
        self.claimed = claimed
        await self._review_late_jobs()

    async def _review_late_jobs(self) -> None:
        """A job that had to wait for the link may have its cancellation behind it, so it starts once all is in."""
        site = self._host.site
        for job_id, calm_at in list(self.late.items()):
            queued = self._queue.get(job_id)
            if queued is None:
                del self.late[job_id]
            elif time.monotonic() >= calm_at:
                if not await self._host.peers.catching_up(site.host_of(queued.message.sender)):
                    del self.late[job_id]

    async def announce(self, *, held: bool) -> None:
        """Show each new job as pending, and say whether the settings or a limit hold it."""
        held_note = intake.held_note(self._host)
        for job, message in list(self._queue.values()):
            shown_as_held = job.note == held_note
            setback = job.setback if held else self._limit_on(job)
            if job.updated and shown_as_held == held and setback == job.setback:
                continue
            note = held_note if held else limits.note(setback)
            self.put(await self._publish(job.changed(note=note, setback=setback), message), message)

    def _limit_on(self, job: Job) -> Setback | None:
        """A job that has stalled stays so until one of its models has answered, since that may refuse again."""
        find = limits.first_back if job.setback else limits.standing
        return find(self._host.home, job.waits_for)

    async def _publish(self, job: Job, message: Envelope) -> Job:
        job = job.changed(updated=self._host.clock.now())
        await jobs.save(self._host, job, message)
        self._report(job)
        return job
