"""What the bus is told of one running job: its claim, its statuses and its result.

The agent works on while the bus is down, so every write here waits for the bus to come back.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

from natsbus.bus.host import Host
from natsbus.bus.mail import answering
from natsbus.bus.mail.drafts import Draft
from natsbus.bus.outages import persist
from natsbus.bus.session import Session
from natsbus.bus.tasks import executing
from natsbus.errors import BusError
from natsbus.jobs.job import Job
from natsbus.jobs.running.checkpoint import Ending
from natsbus.model import ids
from natsbus.model.address import Address
from natsbus.model.inbox import Entry
from natsbus.model.message import Envelope
from natsbus.model.presence import Presence
from natsbus.model.text import cut

T = TypeVar("T")
Publish = Callable[[Job], Awaitable[None]]
"""Stores a job's record."""

NOTE = 2000
_HAND_BACK_SEC = 2


class _JobSession(Session):
    async def arrive(self) -> None:
        def arrived(presence: Presence) -> Presence:
            # After an upgrade, the entry of this process's earlier program would never leave.
            presence = presence.without(
                lambda client: client.kind == "job" and client.id not in self._heartbeat.clients
            )
            return presence._replace(ended=False, app="job")

        await self.beat(arrived)


class Progress:
    def __init__(self, host: Host, job: Job, message: Envelope, publish: Publish) -> None:
        self.job = job
        self.message = message
        self.session = _JobSession(host, Address(job.project, ids.job_slug(job.id)))
        self._host = host
        self._site = host.site
        self._publish = publish
        self._unpublished: list[Job] = []
        if not job.updated:  # It started so soon that it was never recorded as pending.
            self._unpublished.append(job)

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

    async def move(self, status: str, note: str = "", *, publish: bool = True) -> None:
        """Give the job a new status: first on its message's mark, then in its record.

        Without `publish`, the record waits for the next publication.
        """
        note = cut(note, NOTE)
        await self._persist(
            lambda: executing.report(self.session, Entry.of(self.message), status, note, queue_first=True)
        )
        self.job = self.job.at(status, note).changed(updated=time.time())
        self._unpublished.append(self.job)
        if publish:
            await self._publish_moves()

    async def _publish_moves(self) -> None:
        while self._unpublished:
            await self._persist(lambda: self._publish(self._unpublished[0]))
            del self._unpublished[0]

    async def hand_back(self) -> None:
        """Show the job as queued again, unless it has ended or somebody else has taken it."""
        with suppress(BusError, TimeoutError):
            await asyncio.wait_for(self.move("pending", "the dispatcher was stopped"), _HAND_BACK_SEC)

    async def marked_ending(self) -> Ending | None:
        """The ending that an earlier dispatcher wrote on the mark, if it died before it sent the result."""
        mark = await self._persist(lambda: self._host.mail.peek_mark(self.message.to, self.job.id))
        if mark.claimed_by != ids.job_slug(self.job.id) or mark.status not in ("done", "failed"):
            return None
        headline, _, report = mark.note.partition("\n\n")
        return Ending(mark.status, headline.removesuffix("."), report)

    async def conclude(self, status: str, note: str, more_details: dict[str, Any]) -> None:
        """Answer the job's message and close it. A repeat stores nothing new."""
        job = self.job
        details = {
            "status": status,
            "verified": status == "done" and bool(job.test),
            "attempts": job.attempt,
            "model": job.model,
            **more_details,
        }
        draft = Draft(f"{status}: {note}", "response", details=details, status=status)
        # The record ends last. Until the result is stored, a restart must take the job up again.
        await self.move(status, note, publish=False)
        await self._persist(lambda: answering.send_closing_result(self.session, self.message, draft))
        await self._publish_moves()

    async def empty_box(self) -> None:
        """Close the notices in the job's own box, where nobody will look again."""
        for entry in await self._host.inboxes.entries():
            if entry.box == self.session.me and not entry.delegation:
                await executing.file_unread(self._host, entry)
