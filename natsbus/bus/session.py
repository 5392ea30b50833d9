"""The caller: its address, its inbox and its heartbeat."""

import asyncio
import copy
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from natsbus.bus.attempts import Attempt
from natsbus.bus.host import Host
from natsbus.bus.outages import look_until
from natsbus.core import ids
from natsbus.core.address import Address
from natsbus.core.caller import Caller
from natsbus.core.errors import BusError, NotFound, Refused, StoreFull
from natsbus.core.inbox import Entry
from natsbus.core.message import Envelope
from natsbus.core.presence import BEAT_SEC, Client, Presence
from natsbus.core.text import listed, quoted
from natsbus.home import processes

T = TypeVar("T")

MAX_WAIT_SEC = 600
_TICK_SEC = 2


@dataclass
class _Heartbeat:
    """What the calls of one session share."""

    clients: dict[str, str] = field(default_factory=dict)
    """The kind of each client that it shows on the presence, by id."""
    task: asyncio.Task[None] | None = None
    at: float = 0
    presence: Presence | None = None


class Session:
    runner = ""
    """The kind of runner that it acts for, which its claims name. An agent's session has none."""

    def __init__(
        self,
        host: Host,
        address: Address,
        *,
        person: bool = False,
        caller: Caller | None = None,
        attempt: Attempt | None = None,
    ) -> None:
        """`person` marks what it sends as written by the owner, not by an agent.

        `caller` is needed only by a process that acts for another one, and `attempt` by a call that may be repeated.
        """
        self.host = host
        self.attempt = attempt or Attempt()
        self.person = person
        self.caller = caller or host.home.caller
        job = self.caller.variable("NATSBUS_JOB")
        self.job = job if job and address.slug == ids.job_slug(job) else None
        """The message that the caller works on, if it is a job's agent."""
        self.mailbox = host.mailboxes.of(address, self.job)
        self.inbox = self.mailbox.inbox
        self.memberships = self.mailbox.memberships
        self.of_holder = False
        """Whether the caller belongs to the one client that holds this address."""
        self._address = address
        self._heartbeat = _Heartbeat()
        self._beat_sec = min(BEAT_SEC, host.home.settings.session_ttl_min * 60 / 3)

    def in_attempt(self, attempt: Attempt) -> "Session":
        """This session for one of the calls that it makes side by side."""
        view = copy.copy(self)
        view.attempt = attempt
        return view

    @property
    def presence(self) -> Presence | None:
        """As of the last beat."""
        return self._heartbeat.presence

    @property
    def me(self) -> Address:
        return self.host.site.here(self._address)

    @property
    def fresh(self) -> bool:
        """Whether the last heartbeat is too recent to need another."""
        return self.host.clock.now() - self._heartbeat.at < self._beat_sec / 3

    async def everything(self) -> list[Entry]:
        return await self._with_owners_mail(await self.mailbox.everything())

    async def glance(self, plain_after: float = 0, *, just_asked: bool = False) -> list[Entry]:
        return await self._with_owners_mail(await self.mailbox.glance(plain_after, just_asked=just_asked))

    @property
    def _spans_hosts(self) -> bool:
        return self._address.is_the_owner and self.host.site.linked

    async def _with_owners_mail(self, entries: list[Entry]) -> list[Entry]:
        """The owner's inbox has their mail of every host."""
        if not self._spans_hosts:
            return entries
        posts = [entry for entry in entries if entry.post]
        return sorted(posts + await self.host.owner_mail.entries())

    async def forget(self) -> None:
        await self.mailbox.forget()

    def subjects(self) -> list[str]:
        if self._spans_hosts:
            return ["bus.*.*", self.host.store.members.changed(self.memberships.key)]
        return self.mailbox.subjects()

    def sees(self, entry: Entry) -> bool:
        return self.mailbox.sees(entry)

    def may_finish(self, entry: Entry) -> None:
        """A job's agent neither reports on its job nor closes the mail of others."""
        if self.job == entry.id:
            raise Refused(
                "The dispatcher reports on this job, after verification. Print your closing note and exit. "
                "To ask the sender something, reply with a question."
            )
        if self.job and not self.sees(entry) and entry.sender != str(self.me):
            raise Refused(f"That message is for {entry.to}, and no part of this job. Leave it.")

    async def ready(self) -> None:
        """Call before each operation."""
        await self.host.ready()
        here = self.host.site.host
        if self._address.host not in ("", here):
            raise Refused(f"This host is {here}, so it cannot act as {self._address}. Leave out the host.")

    async def beat(self, change: Callable[[Presence], Presence] = lambda presence: presence) -> Presence:
        await self.ready()
        now = self.host.clock.now()

        def refresh(presence: Presence) -> Presence:
            if presence.ended and not self.host.presences.live(presence) and self._only_looks:
                changed = change(presence)
                if changed.ended:  # Looking is not living.
                    return changed
            for client_id, kind in self._heartbeat.clients.items():
                machine = self.host.presences.machine
                client = Client(client_id, kind, self.caller.pid, machine.name, now, machine.id, self._started)
                presence = presence.with_client(client._replace(of_holder=self.of_holder))
            if self.attempt.key:
                presence = presence.without(self._left_by_earlier_attempt)
            if now - presence.seen >= self._beat_sec / 3:
                presence = presence._replace(seen=now)
            return change(presence)

        stayed = self._heartbeat.task is not None and self._heartbeat.at > 0
        self._heartbeat.presence = await self.host.presences.update(self.me, refresh, stayed=stayed)
        self._heartbeat.at = now
        return self._heartbeat.presence

    @cached_property
    def _started(self) -> float:
        process = processes.find(self.caller.pid)
        return process.started if process else 0

    def _left_by_earlier_attempt(self, client: Client) -> bool:
        """Whether a node that is gone, or that the caller has left, showed this caller on the presence."""
        return client.pid == self.caller.pid and not client.id.startswith(self.attempt.runner)

    @property
    def _only_looks(self) -> bool:
        return all(kind == "read" for kind in self._heartbeat.clients.values())

    async def arrive(self) -> None:
        """The heartbeat of something that has just started, which also revives a session that had ended."""
        with suppress(StoreFull):  # Reading must go on.
            await self.beat(lambda presence: presence._replace(ended=False))

    async def look(self) -> None:
        """The heartbeat of a caller that only looks. It does not bring back a session whose client has ended."""
        with suppress(StoreFull):
            await self.beat()

    @asynccontextmanager
    async def attached(self, kind: str, *, patient: bool = False) -> AsyncIterator[str]:
        """Show the caller's process on the session's presence, and beat, until the block ends.

        If `patient`, a bus that is down is no error: the first beat follows when it is up.
        """
        client_id = self.attempt.runner + os.urandom(3).hex()
        self._heartbeat.clients[client_id] = kind
        failed = True
        try:
            try:
                await (self.look() if kind == "read" else self.arrive())
            except BusError:
                if not patient:
                    raise
            if self._heartbeat.task is None:
                self._heartbeat.task = asyncio.create_task(self._keep_beating())
            yield client_id
            failed = False
        finally:
            await self._detach(client_id, failed=failed)

    async def _detach(self, client_id: str, *, failed: bool) -> None:
        kind = self._heartbeat.clients.pop(client_id)
        if self._heartbeat.task and not self._heartbeat.clients:
            self._heartbeat.task.cancel()
            self._heartbeat.task = None

        def goodbye(presence: Presence) -> Presence:
            now = self.host.clock.now()
            after = presence.after_goodbye(client_id, now)
            return after.after_program(now, failed=failed) if kind == "library" else after

        if self._heartbeat.at and self.host.store.connection.connected and not self.attempt.has_moved():
            with suppress(BusError):  # Without a goodbye, its dead pid or its silence says the same.
                await self.host.presences.update(self.me, goodbye)

    async def _keep_beating(self) -> None:
        # Short ticks against the wall clock bring a heartbeat soon after a sleep.
        while True:
            await asyncio.sleep(min(_TICK_SEC, self._beat_sec / 2))
            self.host.mind_node()
            if self.host.clock.now() - self._heartbeat.at >= self._beat_sec:
                with suppress(BusError):
                    await self.beat()

    async def find(self, typed: str) -> Envelope:
        """The message with this full id, or with this unique prefix in the caller's inbox."""
        message = await self._find(typed.strip())
        if await self.host.mail.in_transit(message):
            raise Refused(f"The commits of that result are still on their way. Wait for its task, {message.task_id}.")
        return message

    async def _find(self, typed: str) -> Envelope:
        remembered = self.host.mail.remembered(typed.lower())
        if remembered and self.inbox.knows_as_open(remembered.seq):  # Retention cannot have removed it.
            return remembered
        if message := await self.host.mail.find(typed.lower()):
            return message
        if message := await self._find_imported(typed):
            return message
        matches = [entry for entry in await self.everything() if typed and entry.id.startswith(typed.lower())]
        if len(matches) > 1:
            some = listed([entry.id for entry in matches], 5)
            raise Refused(f"{quoted(typed)} starts {len(matches)} ids ({some}). Give more of the id.")
        message = await self.host.mail.at(matches[0].seq) if matches else None
        if message is None and typed and self.attempt.repeats:
            message = await self.mailbox.lately_taken(typed.lower())
        if message:
            return message
        raise NotFound(f"No message {quoted(typed)}. The inbox lists the open ones; others need their full id.")

    async def _find_imported(self, old_id: str) -> Envelope | None:
        """The message that an older tool gave this id. Of copies in several inboxes, it is the caller's own."""
        copies = await self.host.mail.find_imported(old_id)
        if not copies.stored:
            return None
        if not copies.several:
            return copies.stored[0]
        for box in (self.me, self.me.shared_box):
            for message in copies.stored:
                if message.to == box:
                    return message
        choices = ", ".join(f"{message.id} (to {message.to})" for message in copies.stored)
        raise Refused(f"{quoted(old_id)} was in several inboxes, and yours has no copy. Give one of these: {choices}.")

    async def block(
        self, look: Callable[[], Awaitable[T]], subjects: Callable[[], Iterable[str]], wait_sec: float
    ) -> T:
        """Look until something is found or the time is up. Meanwhile the session counts as listening."""
        found = await look()
        if found or not check_wait(wait_sec):
            return found
        async with self.attached("read"):
            return await look_until(self.host.store.connection, look, subjects, wait_sec)


def check_wait(wait_sec: float) -> float:
    if not 0 <= wait_sec <= MAX_WAIT_SEC:
        raise Refused(f"wait_sec must be from 0 to {MAX_WAIT_SEC}. For longer, wait again, or be woken.")
    return wait_sec
