"""One job, from its claim to its result."""

import asyncio
import logging
from contextlib import suppress

from natsbus.bus.concurrency import to_its_end
from natsbus.bus.host import Host
from natsbus.bus.tasks.executing import AlreadyEnded, Held
from natsbus.core.errors import BusError, Refused, Unreachable, Unreadable
from natsbus.core.message import Envelope
from natsbus.home.runs import Conclusion
from natsbus.runners.commits import delivery
from natsbus.runners.finishing import results
from natsbus.runners.jobs import branches, limits
from natsbus.runners.jobs.files import DispatchFiles
from natsbus.runners.jobs.job import Job
from natsbus.runners.jobs.running.attempts import Attempts, Requeued
from natsbus.runners.jobs.running.program import Program, State
from natsbus.runners.jobs.running.progress import Progress

log = logging.getLogger(__name__)

INTERRUPTIONS = 3


class RunningJob:
    def __init__(self, host: Host, progress: Progress, in_worktree: bool, inherited: Program | None) -> None:
        self.in_worktree = in_worktree
        self.working = False
        """True from the claim until the ending is known."""
        self.concluded = False
        """True once the result and the last record are stored."""
        self.launched = asyncio.Event()
        """Set once the agent runs, or it is clear that it will not."""
        self._host = host
        self._home = host.home
        self._files = DispatchFiles(self._home)
        self._log = self._files.job_log(progress.job.id)
        self._progress = progress
        self._attempts = Attempts(host, progress, self.launched, inherited)

    @property
    def job(self) -> Job:
        return self._progress.job

    @property
    def message(self) -> Envelope:
        return self._progress.message

    @property
    def takes_a_place(self) -> bool:
        return not self._attempts.awaits_commits

    @property
    def only_waits(self) -> bool:
        """Whether it is between two steps, where an upgrade may replace the dispatcher's code."""
        awaited = self._attempts.awaited
        return awaited.has_all_input if awaited else self._attempts.is_held

    def hand_over(self) -> State | None:
        program = self._attempts.awaited or self._attempts.inherited
        return program.hand_over() if program else None

    async def perform(self) -> None:
        """Claim the job, do it and send its result. Unless it has `concluded`, it belongs in the queue again."""
        try:
            with suppress(Held, AlreadyEnded, Unreachable, Unreadable, limits.Limited, Requeued):
                async with self._progress.session.attached("job"):
                    await self._progress.follow_its_task()
                    ending = self._earlier_ending() or await self._claim_and_work()
                    self.launched.set()
                    await self._end_inherited()
                    await self._conclude(ending)
        finally:
            self.launched.set()
            await self._end_inherited()

    async def _end_inherited(self) -> None:
        """The job may have ended or been refused before its step was taken up again."""
        program = self._attempts.inherited
        self._attempts.inherited = None
        if program:
            await program.end(self._files.job_group(self.job.id))

    def _earlier_ending(self) -> Conclusion | None:
        """How the job ended under a dispatcher that could not send the result."""
        run = self._attempts.run
        if run.ending:
            self._progress.job = self.job.changed(attempt=max(run.attempt, self.job.attempt))
        return run.ending

    async def _claim_and_work(self) -> Conclusion:
        try:
            await self._progress.move("dispatched")
            self.working = True
            ending = await self._work()
        except asyncio.CancelledError:
            self._log.say("stopped")
            await self._progress.hand_back()
            raise
        except limits.Limited as limited:
            self._log.say(limits.note(limited.setback))
            self._progress.job = self.job.changed(waits_for=limited.models, setback=limited.setback)
            await self._progress.move("pending", limits.note(limited.setback))
            raise
        finally:
            self.working = False
        self._attempts.reach(ending=ending, attempt=self.job.attempt)
        return ending

    async def _work(self) -> Conclusion:
        """Make the attempts, and turn whatever stops them into an ending."""
        interruptions = self.job.interruptions
        # Work that may have landed must not be told as failed.
        if interruptions >= INTERRUPTIONS and not self._attempts.run.finishing.may_have_landed:
            return Conclusion("failed", f"the dispatcher was interrupted {interruptions} times during this job")
        try:
            return await self._attempts.make(self.in_worktree)
        except (Held, AlreadyEnded, Unreadable):
            raise  # These are no failures of the job: another session is doing it, or it has to wait.
        except Refused as error:
            return Conclusion("failed", str(error).removesuffix("."))

    async def _conclude(self, ending: Conclusion) -> None:
        self._log.say(f"{ending.status}: {ending.headline}")
        log.info("job %s %s: %s", self.job.id, ending.status, ending.headline)
        headline = f"{ending.headline}."
        details = {"verified": self._attempts.run.finishing.verified}
        work = await to_its_end(branches.finish, self._home, self.job.id, self.job.summary)
        if work:
            self._log.say(results.described(work))
            self._progress.job = self.job.changed(branch=work.branch)
            headline = f"{headline} {results.described(work)}"
            details |= results.details(work)
            remark = await delivery.from_this_host(self._host, self.message, self._attempts.run.worktree, work)
            headline = f"{headline} {remark}".strip()
        await self._progress.conclude(ending.status, f"{headline}\n\n{ending.report}".strip(), details)
        self.concluded = True
        branches.forget(self._home, self.job.id)
        with suppress(BusError):
            await self._progress.empty_box()
