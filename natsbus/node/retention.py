"""Removing what is old and finished. Each step is safe to interrupt, and the next sweep takes what it left."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any

from natsbus.bus.host import Host
from natsbus.core import ids, times, wire
from natsbus.core.address import Address
from natsbus.core.errors import StoreFull
from natsbus.core.task import Task
from natsbus.core.wire import Stored
from natsbus.home import spelling
from natsbus.home.folder import Home
from natsbus.store import plain
from natsbus.store.bucket import Bucket
from natsbus.store.consumer import delete_consumer
from natsbus.store.stream import Stream

log = logging.getLogger(__name__)

Cleaner = Callable[[Host, float], Awaitable[None]]
"""Removes what is kept of the mail outside the store. It runs after each sweep, and is given that sweep's cutoff."""

_NO_LIMIT = 2**63
_LEAVING_MARGIN_SEC = 60


def pause_sec(host: Host) -> float:
    """How long the node waits between two sweeps."""
    return min(3600, host.home.settings.retention_sec / 4)


async def remove_old(host: Host, cleaners: Iterable[Cleaner] = ()) -> None:
    await host.ready()
    await plain.trim(host.store)  # Otherwise the server could copy a removed message again.
    keep_sec = _keep_sec(host.home)
    if keep_sec is None:
        return
    contacts = await host.peers.contacts()
    cutoff = host.clock.now() - keep_sec
    for contact in contacts.values():
        # A host that is away has yet to learn what was closed since it left, so all of that is kept for it.
        if not contact.reachable:
            before_it_left = contact.last_seen - min(keep_sec, _LEAVING_MARGIN_SEC)
            cutoff = min(cutoff, before_it_left)
    offsets = {name: contact.offset for name, contact in contacts.items()}
    await Sweep(host, cutoff, offsets).run()
    for clean in cleaners:
        await clean(host, cutoff)


def _keep_sec(home: Home) -> float | None:
    """How long finished things are kept, or None while that is in doubt. A removal cannot be undone.

    The file is read anew, so that a corrected key counts at once. A shorter time still waits for a restart,
    because the readers of inboxes rely on the time that they started with.
    """
    strays = spelling.stray_retention(home.config())
    if strays:
        log.warning("retention held back by %s in %s", strays[0], home.config_file)
        return None
    as_written = Home(home.caller, home.path).settings
    return max(as_written.retention_sec, home.settings.retention_sec)


class Sweep:
    def __init__(self, host: Host, cutoff: float, offsets: dict[str, float]) -> None:
        """Only what is older than `cutoff` can go. `offsets` names each other host, with the offset of its clock."""
        self._host = host
        self._store = host.store
        self._cutoff = cutoff
        self._offsets = offsets
        self._mail_limits: dict[str, int] = {}
        self._document_limits: dict[tuple[str, str], int] = {}

    async def run(self) -> None:
        store = self._store
        # A new snapshot comes first. One from before a close would list the message for ever, once its mark is gone.
        snapshot = await self._host.inboxes.catch_up(save=True)
        entries = list(snapshot.open.values())
        await self._remove_all_old(store.inboxes.stream, ">")

        waits = [task for task in await self._host.tasks.unfinished() if task.state == "open"]
        pins = [document.value for document in await store.settings.all("*.pin.>")]
        needed_ids = {entry.id for entry in entries}
        needed_ids.update(wait.message_id for wait in waits)
        earlier = await self._earlier_tasks(waits)
        needed_ids.update(wait.message_id for wait in earlier)
        needed_ids.update(pin.value for pin in pins)
        removed = await self._remove_threads(kept={ids.thread_of(message_id) for message_id in needed_ids})
        if removed:
            log.info("retention removed messages=%s", removed)

        await self._remove_orphans(store.marks)
        needed_tasks = {entry.task_id for entry in entries}
        needed_tasks.update(wait.task_id for wait in earlier)
        await self._remove_ended_waits(needed_tasks)
        await self._remove_unused_held({task.message_id for task in await self._host.tasks.under_way()})
        await self._remove_old_calls()

        busy = {entry.box.key for entry in entries}
        busy.update(wait.answer_to.key for wait in waits)
        await self._remove_sessions(busy)

    async def _remove_unused_held(self, awaited: set[str]) -> None:
        """Remove the held delegations whose tasks were cancelled or never opened, and the hosts' copies."""
        for bucket, keys in ((self._store.state, "held.*"), (self._store.host_reports, "*.held.*")):
            async for stored in self._old(bucket.stream, f"$KV.{bucket.name}.{keys}"):
                if stored.subject.rpartition(".")[2] not in awaited:
                    await bucket.stream.delete(stored.seq)

    async def _remove_old_calls(self) -> None:
        reports = self._store.host_reports
        for keys in ("*.call.*", "*.answer.*"):
            async for stored in self._old(reports.stream, f"$KV.{reports.name}.{keys}"):
                await self._remove_shared(reports, _key_of(stored), stored.seq)

    def _is_old(self, stored: Stored) -> bool:
        return times.unstamp(stored.time) < self._cutoff

    async def _old(self, stream: Stream, pattern: str) -> AsyncIterator[Stored]:
        async for stored in stream.scan(pattern):
            if not self._is_old(stored):
                return
            yield stored

    async def _remove_all_old(self, stream: Stream, pattern: str) -> None:
        async for stored in self._old(stream, pattern):
            await stream.delete(stored.seq)

    async def _earlier_tasks(self, waits: list[Task]) -> list[Task]:
        """The tasks that held ones come after. Without its wait, such a task would pass for cancelled."""
        found = []
        for held in (wait for wait in waits if wait.held):
            for earlier in held.after:
                wait = await self._host.tasks.find(held.answer_to._replace(slug=earlier.slug), earlier.task_id)
                if wait:
                    found.append(wait)
        return found

    async def _remove_ended_waits(self, needed_tasks: set[str | None]) -> None:
        """A wait stays as long as its delegation, because one that has expired can still be rearmed or cancelled."""
        waits = self._store.waits
        async for stored in self._old(waits.stream, ">"):
            task = await waits.get(_key_of(stored))
            if not task or task.state == "open" or task.task_id in needed_tasks:
                continue
            if not await self._host.mail.find(task.message_id):
                await self._remove_shared(waits, _key_of(stored), stored.seq)

    async def _remove_threads(self, kept: set[str]) -> int:
        """Remove each finished thread, whole or not at all, and give the number of messages removed."""
        mail = self._store.mail
        judged = set(kept)
        removed = 0
        async for first in self._old(mail, "mail.>"):
            token = ids.thread_of(wire.decode(first, self._store.site).id)
            if token in judged:
                continue
            others = [stored for stored in await mail.latest(wire.thread_filter(token)) if stored.seq != first.seq]
            if others:  # The scan cannot meet a thread of one message again, so that needs no remembering.
                judged.add(token)
            thread = [first, *others]
            if not all([await self._is_finished(stored) for stored in thread]):
                continue
            try:
                await self._remember_repeatable(thread)
            except StoreFull:  # This thread stays for now. Removing the others makes room.
                continue
            for stored in thread:
                if await mail.delete(stored.seq):
                    removed += 1
        return removed

    async def _remember_repeatable(self, thread: list[Stored]) -> None:
        """Leave a record of each message that a late send or import could otherwise store again."""
        site = self._store.site
        for stored in thread:
            message = wire.decode(stored, site)
            sent_here = wire.origin_of(stored.subject) == site.host
            if message.imported or (message.keyed and sent_here):
                await self._host.mail.remember_removal(message)

    async def _is_finished(self, stored: Stored) -> bool:
        """Whether a message is old, has reached every host, and was closed long enough ago."""
        site = self._store.site
        if not self._is_old(stored):
            return False
        if stored.seq >= await self._mail_limit(wire.origin_of(stored.subject)):
            return False
        message = wire.decode(stored, site)
        if not wire.is_box(message.to):  # Nobody closes channel talk, or mail to a box that no session could have.
            return True
        mark = await self._host.mail.peek_mark(message.to, message.id)
        if not mark.outcome:
            return False
        offset = self._offsets.get(site.host_of(message.to), 0)
        return mark.closed_at + offset < self._cutoff

    async def _mail_limit(self, origin: str) -> int:
        """The first sequence at which mail from a host must stay.

        Its newest message stays, because copying resumes from there. So does all that a peer has yet to fetch.
        """
        if origin in self._mail_limits:
            return self._mail_limits[origin]
        site = self._store.site
        limit = _NO_LIMIT
        if site.linked:
            newest = await self._store.mail.last(wire.origin_filter(origin))
            if newest:
                limit = newest.seq
        peers_fetch_it_here = site.host in (origin, site.hub)
        if peers_fetch_it_here:
            for peer in self._offsets.keys() - {origin}:
                limit = min(limit, await self._host.peers.delivered(peer, origin))
        self._mail_limits[origin] = limit
        return limit

    async def _document_limit(self, bucket: Bucket[Any], origin: str) -> int:
        """The first revision at which a host's documents must stay. Copying resumes from the newest of them."""
        if origin == self._store.site.host:
            return _NO_LIMIT
        key = (bucket.name, origin)
        if key not in self._document_limits:
            newest = await bucket.find(f"{origin}.>")
            self._document_limits[key] = newest.revision if newest else 0
        return self._document_limits[key]

    async def _remove_shared(self, bucket: Bucket[Any], key: str, revision: int) -> None:
        """Remove a document that linked hosts share, unless copying would resume from it."""
        if revision < await self._document_limit(bucket, _origin_of(key)):
            await bucket.stream.delete(revision)

    async def _remove_orphans(self, bucket: Bucket[Any]) -> None:
        """Remove the documents whose keys end in the id of a message that is gone."""
        async for stored in self._old(bucket.stream, ">"):
            key = _key_of(stored)
            message_id = key.rpartition(".")[2]
            if ids.is_id(message_id) and not await self._host.mail.find(message_id):
                await self._remove_shared(bucket, key, stored.seq)

    async def _remove_sessions(self, busy: set[str]) -> None:
        """Remove the sessions that ended long ago. `busy` has the keys of those with open mail or an open wait."""
        store = self._store
        presences = self._host.presences
        async for stored in self._old(store.presence.stream, ">"):
            document = await store.presence.find(_key_of(stored))
            if not document or document.revision != stored.seq:
                continue
            session = presences.address(document)
            if presences.live(await presences.get(session)):
                continue
            if store.site.holds(session):
                if session.key in busy:
                    continue
                await self._remove_wake_state(session)
            member = await store.members.find(f"{_origin_of(document.key)}.member.{session.key}")
            if member:
                await self._remove_shared(store.members, member.key, member.revision)
            # The presence goes last, because it is what leads the next sweep to the rest.
            await self._remove_shared(store.presence, document.key, document.revision)

    async def _remove_wake_state(self, session: Address) -> None:
        await delete_consumer(self._store, session)
        await self._store.wakes.purge(session.key)
        await self._store.state.purge(f"turn.{session.key}")
        await self._store.state.purge(f"given.{session.key}")
        await self._store.state.purge(f"asked.{session.key}")
        await self._store.state.purge(f"unconfirmed.{session.key}")


def _key_of(stored: Stored) -> str:
    """The subject of a document is `$KV.<bucket>.<key>`."""
    return stored.subject.split(".", 2)[2]


def _origin_of(key: str) -> str:
    """The key of a shared document starts with the host that writes it."""
    return key.partition(".")[0]
