"""The dispatcher: it queues this host's jobs and runs them.

It works like a listener. A consumer brings each new message at once, and the open mail says what is still to do.
The queue in memory can always be rebuilt from the open mail, so a dispatcher that dies loses nothing.
"""

import asyncio
import json
import logging
from collections.abc import Callable
from contextlib import suppress

from natsbus.bus.host import Host
from natsbus.bus.outages import persist
from natsbus.bus.records.peers import CALM_SEC
from natsbus.clients.headless import Reading
from natsbus.core import ids, records, wire
from natsbus.core.address import Address
from natsbus.core.errors import BusError, Refused, Unreadable
from natsbus.core.inbox import Entry
from natsbus.core.message import Envelope
from natsbus.core.presence import BEAT_SEC
from natsbus.core.wire import Stored
from natsbus.runners.jobs import branches, intake
from natsbus.runners.jobs.backlog import Backlog
from natsbus.runners.jobs.files import DispatchFiles
from natsbus.runners.jobs.hold import Hold
from natsbus.runners.jobs.job import Job
from natsbus.runners.jobs.running.program import Program, State, briefly, end_survivors
from natsbus.runners.jobs.running.progress import Progress
from natsbus.runners.jobs.running.reporting import Reporter
from natsbus.runners.jobs.running.run import RunningJob
from natsbus.store.change_signal import ChangeSignal
from natsbus.store.consumer import Consumer

log = logging.getLogger(__name__)

KEPT_JOBS = 200
_CONSUMER = Address("_dispatch", "jobs")  # No agent's name has an underscore.
_ANY_SHARED_BOX = Address("*")
_FAULT_SEC = 2
_LAUNCH_SEC = 0.1
_SHUTDOWN_SEC = 6


class Dispatcher:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._files = DispatchFiles(host.home)
        self._reporter = Reporter(self._files, host.home.caller)
        self._backlog = Backlog(host, self._reporter.report)
        self._signal = ChangeSignal(host.store.connection)
        self._consumer = Consumer(host.store, _CONSUMER, self._on_delivery)
        self._delivered: list[Stored] = []
        self._running: dict[RunningJob, asyncio.Task[None]] = {}
        self._recovered = False
        self._up_to_date = False
        """Whether the last turn got through all of the open mail."""
        self._last_fault = ""
        self._hold = Hold(host)
        self._renew: Callable[[str], None] | None = None
        self._inherited: dict[str, Program | None] = {}
        """The jobs that were under way at an upgrade, each with its agent or test if one was running."""

    async def run(self, on_ready: Callable[[], None], note: str = "") -> None:
        """Run until cancelled. Jobs in progress then go back to the queue. After an upgrade there is a `note`."""
        for job_id, state in json.loads(note or "{}").items():
            job_log = self._files.job_log(job_id)
            handed = records.load(State, state, reading=Reading) if state else None
            self._inherited[job_id] = Program(handed, job_log.try_write) if handed else None
        for job_id, group in self._files.job_groups().items():
            if job_id not in self._inherited:
                await end_survivors(group)
        reporting = asyncio.create_task(self._reporter.run())
        try:
            async with self._signal:
                if note:  # Nobody waits to hear of a fault in the first turn, and it must end no job.
                    self._signal.fire()
                else:
                    await self._turn()
                    on_ready()
                await self._keep_turning()
        finally:
            await self._stop_runs()
            await self._reporter.flush()
            reporting.cancel()
            await self._consumer.release()

    def renew_soon(self, renew: Callable[[str], None]) -> None:
        """Start no more jobs, and call `renew` once those that run only wait. It gets the note for the next `run`."""
        self._renew = renew
        self._signal.fire()

    def _renew_if_possible(self) -> None:
        """The agents and tests stay this process's children, and go on."""
        if self._renew and not self._inherited and all(run.only_waits for run in self._running):
            states = {run.job.id: records.dump(run.hand_over()) for run in self._running}
            self._renew(json.dumps(states))

    async def _stop_runs(self) -> None:
        """Cancel the jobs in progress. One that is only storing its result gets the time to finish."""
        for run, task in self._running.items():
            concluding = run.launched.is_set() and not run.working
            if not concluding and not task.cancelling():
                task.cancel()
        if self._running:
            await asyncio.wait(list(self._running.values()), timeout=_SHUTDOWN_SEC)

    async def _keep_turning(self) -> None:
        while True:
            await self._signal.wait(self._pause_sec())
            try:
                self._renew_if_possible()
                await persist(self._turn, on_outage=self._note_fault)
                self._last_fault = ""
            except Exception as error:
                self._note_fault(error)
                await asyncio.sleep(_FAULT_SEC)
                self._signal.fire()

    def _pause_sec(self) -> float:
        """Nothing signals when a step has ended, when a late job's time has come, or when a file is corrected."""
        if self._renew:
            return _LAUNCH_SEC
        if self._backlog.late:
            return CALM_SEC / 2
        if self._hold.cause:
            return intake.HOLD_SEC
        return min(self._backlog.sec_until_a_limit_ends(), BEAT_SEC)

    def _note_fault(self, error: Exception) -> None:
        """Log a fault once, however many turns it spoils."""
        if str(error) != self._last_fault:
            log.warning("no job starts: %s", error, exc_info=not isinstance(error, BusError))
        self._last_fault = str(error)
        self._up_to_date = False

    def _on_delivery(self, stored: Stored) -> None:
        self._delivered.append(stored)
        self._signal.fire()

    async def _turn(self) -> None:
        """Bring the queue and the running jobs into line with the open mail."""
        await self._host.store.ready()
        await self._signal.arm(self._watched_subjects())
        position = self._consumer.position
        with suppress(Unreadable):  # The rest of the turn finds the same mail, and holds it.
            await self._take_fresh()
        await self._consumer.bind([wire.box_filter(_ANY_SHARED_BOX)])

        self._up_to_date = False
        entries = {entry.id: entry for entry in await self._host.inboxes.entries() if entry.could_be_job}
        if not self._recovered:
            await self._backlog.recover(going_on=self._inherited)
            await self._go_on_with_inherited()
            self._recovered = True
        await self._stop_overruled_runs(entries)
        await self._admit(entries)
        await self._backlog.announce(held=bool(self._hold.cause))
        await self._hold.tell_senders([*self._backlog.ready(), *self._running])
        self._up_to_date = not self._hold.cause
        await self._consumer.ack(position)

    async def _go_on_with_inherited(self) -> None:
        """These jobs are running already, so they wait for no turn."""
        for job, message in self._backlog.ready():
            program = self._inherited.pop(job.id, None)
            if program:
                self._start(job, message, branches.is_begun(self._host.home, job.id), program)
                self._backlog.remove(job)
        for job_id, program in self._inherited.items():
            if program:
                await program.end(self._files.job_group(job_id))
        self._inherited = {}

    async def _admit(self, entries: dict[str, Entry]) -> None:
        """Queue new jobs and start those whose turn it is. While the settings are unreadable, jobs only leave."""
        backlog = self._backlog
        unreadable = ""
        try:
            await backlog.consider_unseen(entries)
        except Unreadable as error:
            unreadable = str(error)
        was_watching = bool(backlog.claimed)
        await backlog.review(entries)
        if backlog.claimed and not was_watching:
            self._signal.fire()  # The next turn starts to watch for the end of those sessions.
        try:
            if not unreadable:
                await self._start_jobs()
        except Unreadable as error:
            unreadable = str(error)
        self._hold.note(unreadable)

    def _watched_subjects(self) -> list[str]:
        """Any mark in a shared box may close or free a job. So may the end of a session that holds one."""
        store = self._host.store
        shared_marks = store.shared_key(store.site.here(_ANY_SHARED_BOX), "*")
        subjects = [store.marks.changed(shared_marks)]
        if self._backlog.claimed:
            subjects.append(store.presence.changed(f"{store.site.host}.>"))
        return subjects

    async def _take_fresh(self) -> None:
        """Start what has just arrived without a look at the inbox, unless older jobs may come first."""
        host = self._host
        delivered = self._delivered
        self._delivered = []
        if not self._up_to_date or self._backlog:
            return
        for stored in delivered:
            message = host.mail.decode(stored)
            for_this_host = host.site.holds(message.to) and wire.is_box(message.to)
            is_new = stored.seq > host.inboxes.cursor
            if for_this_host and is_new and Entry.of(message).could_be_job:
                await self._backlog.consider(message)
        # The rest of the turn is bookkeeping, which would compete with the start of the agent.
        for run in await self._start_jobs():
            await briefly(run.launched, _LAUNCH_SEC)

    async def _stop_overruled_runs(self, entries: dict[str, Entry]) -> None:
        """End the agent of a job that somebody has closed or taken over."""
        for run, task in list(self._running.items()):
            slug = ids.job_slug(run.job.id)
            entry = entries.get(run.job.id)
            still_claimed = entry is not None and entry.mark.claimed_by == slug
            if still_claimed or not run.working:
                continue
            # The entries may have been read before the job's own claim, so the mark is read again.
            mark = await self._host.mail.peek_mark(run.job.box(self._host.site), run.job.id)
            # A claim that is merely missing was lost with a damaged store, and the job's next status renews it.
            overruled = bool(mark.outcome) or mark.claimed_by not in ("", slug)
            if overruled and run.working and not task.cancelling():
                task.cancel()

    async def _start_jobs(self) -> list[RunningJob]:
        """Start as many jobs as the owner allows. At most one runs in each project's own folder."""
        settings = intake.settings(self._host.home)
        started = []
        for job, message in self._backlog.ready():
            busy = [run for run in self._running if run.takes_a_place]
            if len(busy) >= settings.max_jobs or self._renew:
                break
            wants_worktree = settings.wants_worktree(job.project) or message.options.needs_worktree
            in_worktree = wants_worktree or branches.is_begun(self._host.home, job.id)
            folder_is_busy = any(run.job.project == job.project and not run.in_worktree for run in busy)
            if folder_is_busy and not in_worktree:
                continue
            try:
                # The owner may have changed the settings since the job was queued.
                intake.check(self._host, settings, job, message)
            except Unreadable:
                raise
            except Refused as error:
                await self._backlog.refuse(job.at("refused", str(error)), message)
            else:
                started.append(self._start(job, message, in_worktree))
            self._backlog.remove(job)
        return started

    def _start(self, job: Job, message: Envelope, in_worktree: bool, inherited: Program | None = None) -> RunningJob:
        run = RunningJob(self._host, Progress(self._host, job, message, self._reporter.report), in_worktree, inherited)
        self._running[run] = asyncio.create_task(self._perform(run))
        return run

    async def _perform(self, run: RunningJob) -> None:
        """Run a job, and queue it again unless it came to a conclusion."""
        interruptions = run.job.interruptions
        try:
            await run.perform()
            self._forget_oldest_logs()
        except Exception:
            log.exception("job %s was interrupted", run.job.id)
            interruptions += 1
            await asyncio.sleep(_FAULT_SEC)
        finally:
            del self._running[run]
            if not run.concluded:
                # It keeps its progress, which its record shows if it turns out to have been cancelled.
                self._backlog.put(run.job.changed(step="pending", interruptions=interruptions), run.message)
            self._signal.fire()

    def _forget_oldest_logs(self) -> None:
        unfinished = self._backlog.seen
        ended = [job_id for job_id in self._files.logged_jobs() if job_id not in unfinished]
        for job_id in ended[:-KEPT_JOBS]:
            self._files.forget(job_id)
