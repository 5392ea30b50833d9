"""What the bus is told of one running job: its claim, its statuses and its result.

The agent works on while the bus is down, so every write here waits for the bus to come back.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

from natsbus.bus.host import Host
from natsbus.bus.mail import answering
from natsbus.bus.mail.drafts import Draft
from natsbus.bus.outages import persist
from natsbus.bus.session import Session
from natsbus.bus.tasks import executing
from natsbus.core import ids
from natsbus.core.address import Address
from natsbus.core.errors import BusError
from natsbus.core.inbox import Entry
from natsbus.core.mark import Mark
from natsbus.core.message import Envelope
from natsbus.core.presence import Presence
from natsbus.core.task import NOTE
from natsbus.core.text import cut
from natsbus.home.runs import JOB
from natsbus.runners.jobs import job as jobs
from natsbus.runners.jobs.job import Job

T = TypeVar("T")
Report = Callable[[Job], None]
"""Hears of each step of a job."""

_HAND_BACK_SEC = 2


class _JobSession(Session):
    runner = JOB

    async def arrive(self) -> None:
        def arrived(presence: Presence) -> Presence:
            # After an upgrade, the entry of this process's earlier program would never leave.
            presence = presence.without(
                lambda client: client.kind == "job" and client.id not in self._heartbeat.clients
            )
            return presence._replace(ended=False, app="job")

        await self.beat(arrived)


class Progress:
    def __init__(self, host: Host, job: Job, message: Envelope, report: Report) -> None:
        self.job = job
        self.message = message
        self.session = _JobSession(host, Address(job.project, ids.job_slug(job.id)))
        self._host = host
        self._site = host.site
        self._report = report

    async def catch_up(self) -> None:
        """Wait for the bus. A host that has joined a hub has rewritten its mail, so the message is then read again."""
        await persist(self._catch_up)

    async def _catch_up(self) -> None:
        await self._host.ready()
        site = self._host.site
        if site != self._site:
            self.message = await self._host.mail.find(self.job.id) or self.message
            self._site = site

    async def _persist(self, write: Callable[[], Awaitable[T]]) -> T:
        async def attempt() -> T:
            await self._catch_up()
            return await write()

        return await persist(attempt)

    async def follow_its_task(self) -> None:
        """The node closes the delegation of a task that has ended too, but a job must not start while it has yet to."""
        judge = self._host.judge
        if task := await self._persist(lambda: judge.record_of(self.message)):
            await self._persist(lambda: judge.effects.follow(task))

    async def move(self, step: str, note: str = "", check: str = "") -> None:
        """Claim the job if need be, and report its new step. `check` says which of the steps after its agent runs."""
        now = self._host.clock.now()
        queued = self.job.changed(updated=now)
        moved = queued.at(step, cut(note, NOTE))

        def with_job(mark: Mark) -> Mark:
            mark = queued.onto(mark)  # It may have started so soon that it was never shown as pending.
            return moved.onto(mark)._replace(step=check)

        await self._persist(lambda: executing.report(self.session, Entry.of(self.message), step, note, with_job))
        if not self.job.updated:
            self._report(queued)
        self.job = moved
        self._report(moved)

    async def note_answer(self) -> None:
        """End the stall of a job that a limit had stopped."""
        was_limited = self.job.setback is not None
        self.job = self.job.without_limit()
        if was_limited:
            await self._persist(lambda: jobs.save(self._host, self.job, self.message))

    async def note_check(self, step: str, passed: bool, output: str) -> None:
        self.job = self.job.without_limit()
        await self._persist(lambda: executing.note_check(self._host, Entry.of(self.message), step, passed, output))

    async def hand_back(self) -> None:
        """Show the job as queued again, unless it has ended or somebody else has taken it."""
        with suppress(BusError, TimeoutError):
            await asyncio.wait_for(self.move("pending", "the dispatcher was stopped"), _HAND_BACK_SEC)

    async def conclude(self, status: str, note: str, more_details: dict[str, Any]) -> None:
        """Answer the job's message and close it. A repeat stores nothing new."""
        job = self.job
        details = {"status": status, "attempts": job.attempt, "model": job.model, **more_details}
        draft = Draft(f"{status}: {note}", "response", details=details, status=status, checked=True)
        draft = draft._replace(commit=more_details["commit"] if more_details.get("commits") else "")
        if job.usage:  # Whoever sees the result can ask for its tokens.
            await self._persist(lambda: jobs.save(self._host, job, self.message))
        await self._persist(lambda: answering.send_closing_result(self.session, self.message, draft))
        # This comes last. Until the result is stored, a restart must take the job up again.
        self.job = job.at(status, cut(note, NOTE)).changed(updated=self._host.clock.now())
        await self._persist(lambda: jobs.save(self._host, self.job, self.message))
        self._report(self.job)

    async def empty_box(self) -> None:
        """Close the notices in the job's own box, where nobody will look again."""
        for entry in await self._host.inboxes.entries():
            if entry.box == self.session.me and not entry.delegation:
                await self._host.mail.close_unread(entry)
