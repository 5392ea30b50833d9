"""The owner's inbox: the open mail in their boxes on every host.

Each host has all mail and all marks, so this needs no link to be up. A mark from another host has that host's
sequence, so marks are matched here by the message's id.
"""

import asyncio
from collections import defaultdict

from natsbus.bus.records.mailboxes import Mailboxes
from natsbus.bus.records.messages import Mail
from natsbus.bus.records.peers import Peers
from natsbus.core import ids, wire
from natsbus.core.address import OWNER
from natsbus.core.inbox import Entry
from natsbus.core.mark import Mark, furthest
from natsbus.store.bucket import Follower
from natsbus.store.store import Store


class OwnerMail:
    def __init__(self, store: Store, mail: Mail, mailboxes: Mailboxes, peers: Peers) -> None:
        self._store = store
        self._mail = mail
        self._mailboxes = mailboxes
        self._peers = peers
        self._turn = asyncio.Lock()
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._generation = self._store.generation
        self._marks = Follower(self._store.marks, f"*.{OWNER.agent}.>")
        self._cursors: dict[str, int] = {}
        """For each other host, how far its boxes have been read."""
        self._elsewhere: dict[str, Entry] = {}
        """The messages in those boxes that were open at the last look, by id."""

    async def entries(self) -> list[Entry]:
        """The open messages, oldest first."""
        here = await self._open_here()
        if not self._store.site.linked:
            return here
        async with self._turn:
            if self._generation != self._store.generation:
                self._start_afresh()
            await self._read_other_boxes()
            marked = await self._with_all_marks([*here, *self._elsewhere.values()])
            still_open = {entry.id: entry for entry in marked if not entry.mark.outcome}
            self._elsewhere = {key: entry for key, entry in self._elsewhere.items() if key in still_open}
        return sorted(still_open.values())

    async def dealt_with_elsewhere(self) -> list[Entry]:
        """The messages of this host that the owner has read or closed on another, each with that host's mark."""
        here = await self._open_here()
        async with self._turn:
            marked = await self._with_all_marks(here)
        return [after for before, after in zip(here, marked, strict=True) if after.mark != before.mark]

    async def _open_here(self) -> list[Entry]:
        return await self._mailboxes.of(OWNER, None).inbox.entries()

    async def _read_other_boxes(self) -> None:
        store = self._store
        end = await store.mail.last_seq()
        for name in await self._peers.contacts():
            cursor = self._cursors.get(name, 0)
            if cursor >= end:
                continue
            boxes = store.site.on(name, OWNER._replace(slug="*"))
            async for stored in store.mail.scan(wire.box_filter(boxes), cursor, end):
                entry = Entry.of(self._mail.decode(stored), small=stored.small)
                # A plain client's message has another id on each host, so its marks could not be matched.
                if entry.visible_to(OWNER) and ids.is_common(entry.id):
                    self._elsewhere[entry.id] = entry
            self._cursors[name] = end

    async def _with_all_marks(self, entries: list[Entry]) -> list[Entry]:
        marks: dict[str, list[Mark]] = defaultdict(list)
        for document in await self._marks.catch_up():
            marks[document.key.rpartition(".")[2]].append(document.value)
        marked = [entry._replace(mark=furthest([entry.mark, *marks[entry.id]])) for entry in entries]
        return [entry._replace(mark=await self._mail.settle(entry)) for entry in marked]
