"""Keeping an inbox caught up: from its last snapshot, by folding what the two logs have gained."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from typing import NamedTuple

from natsbus.bus.records.messages import Mail
from natsbus.core import wire
from natsbus.core.address import EXTERNAL, Address
from natsbus.core.errors import Refused
from natsbus.core.inbox import Entry, Inbox
from natsbus.core.mark import Mark
from natsbus.core.message import Envelope
from natsbus.core.presence import BEAT_SEC
from natsbus.core.task import NOTE
from natsbus.store.change_signal import TOO_MANY, Announcements
from natsbus.store.store import Store
from natsbus.store.stream import Stream

Admit = Callable[[Entry, Envelope], Awaitable[Entry]]
"""Has a new message judged, and gives its entry as it is to be shown."""

WHOLE_HOST = "_host"
_SNAPSHOT_WORK = 32
_SNAPSHOT_LAG = 1000
_BYTES_PER_WORK = 32_768


class _Logs(NamedTuple):
    """A choice among the two logs that make up an inbox."""

    mail: bool
    marks: bool


_ALL = _Logs(mail=True, marks=True)


async def _end(stream: Stream, wanted: bool) -> int:
    return await stream.last_seq() if wanted else 0


class InboxReader:
    def __init__(
        self,
        store: Store,
        mail: Mail,
        admit: Admit,
        retention_sec: float,
        session: Callable[[], Address] | None = None,
        sees: Callable[[Entry], bool] = lambda _: True,
    ) -> None:
        """With no session it reads every box of this host."""
        self._store = store
        self._mail = mail
        self._admit = admit
        self._session = session
        self._sees = sees
        self._trusted_sec = retention_sec / 2  # after that, marks that it has not seen may be gone
        self._inbox = Inbox()
        self._turn = asyncio.Lock()
        self._generation = 0
        self._read_at = 0.0
        self._work = 0
        self._saved_at = 0
        self._announcements = Announcements(store.connection)
        self._listens = False
        """Whether it is to follow the announcements. One that is read only once need not."""
        self._has_heard_all = False
        """Whether every write since the inbox was last caught up is among the announcements."""
        self._mail_is_due = False

    @property
    def cursor(self) -> int:
        return self._inbox.cursor

    @property
    def in_transit(self) -> list[Entry]:
        """The messages whose commits have yet to come, as of the last look."""
        return list(self._inbox.in_transit.values())

    def with_ids(self, ids: Collection[str]) -> list[Entry]:
        """The open messages among these, as of the last look."""
        return [entry for entry in self._inbox.open.values() if entry.id in ids and not entry.in_transit]

    def is_news(self, entry: Entry) -> bool:
        """Whether nothing is known of this message yet."""
        return entry.seq > self._inbox.cursor and entry.id not in self._inbox.awaited

    async def entries(self, plain_after: float = 0) -> list[Entry]:
        """The open messages, oldest first. Plain notices up to a sequence are left out."""
        return (await self.catch_up()).entries(plain_after)

    async def on_task(self, task_id: str) -> list[Entry]:
        notable = (await self.catch_up()).notable.values()
        return [entry for entry in notable if entry.task_id == task_id and not entry.in_transit]

    def knows_as_open(self, seq: int) -> bool:
        """Whether a message is open, as far as can be told without asking the server."""
        return self._follows and seq in self._inbox.open and not self._changes().marks

    def _mark_subjects(self) -> list[str]:
        """Each change to a mark in the session's boxes is announced on one of these."""
        store = self._store
        return [store.marks.changed(store.shared_key(box, "*")) for box in self._boxes()]

    def doubt_mail(self) -> None:
        """Have `current` look for new mail, whether or not any has been announced."""
        self._mail_is_due = True

    async def forget(self) -> None:
        """Stop following the announcements."""
        async with self._turn:
            self._listens = False
            self._has_heard_all = False
            await self._announcements.arm(())

    async def current(self) -> Inbox:
        """A session's inbox as of the caller's last request, whose reply came after any earlier announcement.

        It reads only a log that has been announced to have changed, and takes in this process's own writes for free.
        """
        async with self._turn:
            self._listens = not self._store.connection.clustered
            changes = self._changes() if self._follows else _ALL
            # The reply that closes an entry is announced in another box.
            if self._inbox.closing or self._inbox.arrived or self._snapshot_pays():
                changes = _ALL
            if any(changes):
                await self._catch_up(changes, save=False)
            return self._inbox

    async def catch_up(self, *, save: bool = False) -> Inbox:
        async with self._turn:
            await self._catch_up(_ALL, save=save)
            return self._inbox

    @property
    def _follows(self) -> bool:
        is_recent = self._mail.clock.now() - self._read_at < min(BEAT_SEC, self._trusted_sec)
        is_listening = self._has_heard_all and self._announcements.unbroken
        return is_listening and is_recent and self._store.mail.announces_in_time

    def _boxes(self) -> list[Address]:
        if self._session is None:
            return []
        me = self._session()
        return [me, me.shared_box]

    def _changes(self) -> _Logs:
        """Which logs have to be read. The marks that this process has written are folded in here."""
        heard = self._announcements.heard
        if TOO_MANY in heard:
            return _ALL
        inbox = self._inbox
        prefix = self._store.marks.changed("")
        mail = self._mail_is_due
        marks = False
        for subject, seq in list(heard.items()):
            if not subject.startswith(prefix):
                mail = mail or seq > inbox.cursor
            elif seq > inbox.marks_cursor:
                known = self._store.marks.last_seen(subject.removeprefix(prefix))
                if known and known.revision == seq:
                    inbox.fold((), inbox.cursor, [known.value], inbox.marks_cursor)
                    self._work += 1
                    del heard[subject]
                else:
                    marks = True
        return _Logs(mail, marks)

    async def _catch_up(self, logs: _Logs, *, save: bool) -> None:
        await self._store.ready()
        me = self._session() if self._session else None
        key = me.key if me else WHOLE_HOST
        self._has_heard_all = False
        if self._listens:
            await self._announcements.arm([*map(wire.public_subject, self._boxes()), *self._mark_subjects()])
        if self._generation != self._store.generation or self._mail.clock.now() - self._read_at > self._trusted_sec:
            await self._load(key)
            logs = _ALL
        self._forget_announcements(logs)
        inbox = self._inbox
        await self._fold(inbox, me, logs)
        for seq in list(inbox.closing):
            settled = await self._mail.settle(inbox.open[seq])
            inbox.fold((), inbox.cursor, [settled], inbox.marks_cursor)
        await self._admit_arrived(inbox)
        self._has_heard_all = self._listens
        if logs != _ALL:
            return
        self._read_at = self._mail.clock.now()
        if save or self._snapshot_pays():
            self._count_from_here()
            with suppress(Refused):  # It is too large or there is no room, and it is only a shortcut.
                await self._store.inboxes.put(key, inbox.dump())

    async def _admit_arrived(self, inbox: Inbox) -> None:
        for seq in sorted(inbox.arrived):
            entry = inbox.open.get(seq)
            if entry and (message := await self._mail.at(seq)):
                admitted = await self._admit(entry, message)
                inbox.fold((), inbox.cursor, [admitted.mark], inbox.marks_cursor)
            inbox.arrived.remove(seq)

    def _forget_announcements(self, logs: _Logs) -> None:
        """Drop those that reading these logs is about to answer."""
        heard = self._announcements.heard
        prefix = self._store.marks.changed("")
        for subject in list(heard):
            is_answered = logs.marks if subject.startswith(prefix) else logs.mail
            if logs == _ALL or (is_answered and subject != TOO_MANY):
                del heard[subject]
        if logs.mail:
            self._mail_is_due = False

    def _snapshot_pays(self) -> bool:
        lag = self._inbox.cursor + self._inbox.marks_cursor - self._saved_at
        # A larger inbox is saved less often, so that the cost for each message stays flat.
        spare = len(self._inbox.open) // 4
        return self._work >= _SNAPSHOT_WORK + spare or lag >= _SNAPSHOT_LAG + spare

    def _count_from_here(self) -> None:
        self._work = 0
        self._saved_at = self._inbox.cursor + self._inbox.marks_cursor

    async def _load(self, key: str) -> None:
        snapshot = await self._store.inboxes.get(key)
        self._inbox = Inbox.load(snapshot) if snapshot else Inbox()
        self._generation = self._store.generation
        self._count_from_here()

    async def _fold(self, inbox: Inbox, me: Address | None, logs: _Logs) -> None:
        store = self._store
        # The ends come first and become the cursors: a filter's last match says nothing about the others.
        end, marks_end = await asyncio.gather(_end(store.mail, logs.mail), _end(store.marks.stream, logs.marks))
        entries: list[Entry] = []
        marks: list[Mark] = []

        async def scan_mail(pattern: str) -> None:
            async for stored in store.mail.scan(pattern, inbox.cursor, end):
                self._work += 1 + len(stored.data) // _BYTES_PER_WORK
                message = self._mail.decode(stored)
                entry = Entry.of(message, small=stored.small)
                if not stored.small:  # Its body would stay in memory while the next is read.
                    message = message.preview(NOTE + 1)
                belongs = self._belongs(entry, me)
                # A session's reader judges its own returns. The host's hears of all that any host does to a task.
                if (entry.returning and belongs) or (not me and (entry.returning or entry.delegation)):
                    entry = await self._admit(entry, message)
                if belongs:
                    entries.append(await self._with_answer_flag(entry, message))

        async def scan_marks(pattern: str) -> None:
            marks.extend(found.value for found in await store.marks.since(pattern, inbox.marks_cursor))

        if me:
            mail_patterns = [wire.box_filter(box) for box in (me, me.shared_box)]
            mark_patterns = [store.shared_key(box, "*") for box in (me, me.shared_box)]
        else:
            mail_patterns = ["mail.>"]
            mark_patterns = [f"{store.site.host}.>"]
        scans: list[Awaitable[None]] = []
        if end > inbox.cursor:
            scans += map(scan_mail, mail_patterns)
        if marks_end > inbox.marks_cursor:
            scans += map(scan_marks, mark_patterns)
        if scans:
            await asyncio.gather(*scans)
            self._work += len(marks)
            inbox.fold(entries, max(end, inbox.cursor), marks, max(marks_end, inbox.marks_cursor))

    def _belongs(self, entry: Entry, me: Address | None) -> bool:
        if me:
            return self._sees(entry)
        return self._store.site.holds(entry.box) and wire.is_box(entry.box)

    async def _with_answer_flag(self, entry: Entry, message: Envelope) -> Entry:
        """A plain client does not say that its response answers a question."""
        unflagged = message.type == "response" and not (message.answer or message.task_id)
        if not (unflagged and message.sender == EXTERNAL and message.in_reply_to):
            return entry
        parent = await self._mail.find(message.in_reply_to)
        return entry._replace(answer=parent is not None and parent.type == "question")
