"""Finding stored messages, and the marks on them."""

from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any, NamedTuple

from natsbus.bus.concurrency import each
from natsbus.core import ids, lifecycle, records, wire
from natsbus.core.address import Address
from natsbus.core.inbox import Entry
from natsbus.core.mark import Mark, furthest
from natsbus.core.message import Envelope
from natsbus.core.records import compact_json
from natsbus.core.task import MOVED, Task
from natsbus.core.wire import Stored
from natsbus.home.clock import Clock
from natsbus.store.store import Store

_CACHED = 512
_CACHED_BYTES = 8192


class Removed(NamedTuple):
    """What is kept of a removed message that could be sent or imported again: enough to answer the repeat."""

    thread_id: str
    type: str = "info"
    kind: str = "notice"
    task_id: str | None = None


class Copies(NamedTuple):
    stored: list[Envelope]
    several: bool
    """Whether there has been more than one, counting those that retention has removed."""


class Mail:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._store = store
        self.clock = clock
        self._recent: dict[tuple[int, int], Envelope] = {}
        self._seqs: dict[str, int] = {}
        """The sequences of the recent messages, by id."""

    def decode(self, stored: Stored) -> Envelope:
        message = wire.decode(stored, self._store.site)
        if len(stored.data) <= _CACHED_BYTES:
            self._recent[self._store.generation, stored.seq] = message
            self._seqs[message.id] = stored.seq
            if len(self._recent) > _CACHED:
                oldest = self._recent.pop(next(iter(self._recent)))
                self._seqs.pop(oldest.id, None)
        return message

    def remembered(self, message_id: str) -> Envelope | None:
        """A message that was read lately. It may have been removed since."""
        message = self._recent.get((self._store.generation, self._seqs.get(message_id, 0)))
        return message if message and message.id == message_id else None

    async def at(self, seq: int, *, small: bool = False) -> Envelope | None:
        if message := self._recent.get((self._store.generation, seq)):
            return message
        stored = await self._store.mail.get(seq, small=small)
        return self.decode(stored) if stored else None

    async def previews(self, entries: Iterable[Entry], length: int) -> list[tuple[Entry, Envelope]]:
        """The entries' messages for a list. Each is cut as it arrives, so their bodies never pile up."""

        async def preview(entry: Entry) -> Envelope | None:
            message = await self.at(entry.seq, small=entry.small)
            return message.preview(length) if message else None

        entries = list(entries)
        messages = await each(preview, entries)
        return [(entry, message) for entry, message in zip(entries, messages, strict=True) if message]

    async def whole(self, preview: Envelope) -> Envelope | None:
        """The message that a preview was made from, unless retention has deleted it since."""
        if not any(preview.left_out):
            return preview
        return await self.at(preview.seq)

    async def load(self, entries: Iterable[Entry]) -> list[tuple[Entry, Envelope]]:
        """The entries' whole messages, all in memory at once. A list takes `previews`."""
        entries = list(entries)
        messages = await each(lambda entry: self.at(entry.seq, small=entry.small), entries)
        return [(entry, message) for entry, message in zip(entries, messages, strict=True) if message]

    async def find(self, message_id: str) -> Envelope | None:
        if not ids.is_id(message_id):
            return None
        if stored := await self._store.mail.last(wire.thread_filter(ids.thread_of(message_id), message_id)):
            return self.decode(stored)
        seq = ids.unstamped_seq(message_id)
        message = await self.at(seq) if seq else None
        return message if message and message.id == message_id else None

    async def result_of(self, task: Task) -> Envelope | None:
        """A task's result. Until its judge has heard of one, that is the first that was sent in its present round."""
        if task.ending or not task.rounds:
            return await self.find(task.result_id)
        task = await self.after_hand_overs(task)
        thread = await self.thread(ids.thread_of(task.message_id))
        results = [one for one in thread if one.round == task.message_id and Entry.of(one).result]
        return await self.whole(results[0]) if results else None

    async def after_hand_overs(self, task: Task) -> Task:
        """A task as its judge will have it, once that has heard of the hand-overs that this host knows."""
        if task.ending or not task.rounds or (await self.peek_mark(task.box, task.message_id)).verdict != MOVED:
            return task
        for message in await self.thread(ids.thread_of(task.message_id)):
            if message.delegator == task.delegator and message.in_reply_to == task.message_id:
                task = lifecycle.hear(task, message, self.clock.now())
        return task

    async def remember_removal(self, message: Envelope) -> None:
        removed = Removed(message.thread_id, message.type, message.kind, message.task_id)
        await self._store.state.put(f"removed.{message.id}", records.dump(removed))

    async def removed(self, message_id: str) -> Removed | None:
        document = await self._store.state.get(f"removed.{message_id}")
        return records.load(Removed, document) if document else None

    async def find_imported(self, old_id: str) -> Copies:
        """The messages that an older tool knew by this id. It gave one id to the copies in several inboxes."""
        aliased = _aliased(await self._store.state.get(_alias_key(old_id)) or {})
        found = [await self.find(message_id) for message_id in aliased]
        return Copies([message for message in found if message], several=len(aliased) > 1)

    async def alias(self, old_id: str, message_id: str) -> None:
        """Let the id that an older tool gave a message lead to it."""

        def with_copy(alias: dict[str, Any]) -> dict[str, Any]:
            aliased = _aliased(alias)
            if not aliased:
                return {"id": message_id}
            if message_id in aliased:
                return alias
            return alias | {"others": [*aliased[1:], message_id]}

        await self._store.state.update(_alias_key(old_id), with_copy, {})

    async def thread(self, token: str, length: int = 0) -> list[Envelope]:
        """Previews of a thread's messages, oldest first, each with `length` characters of its text."""
        previews = []
        async for page in self.thread_pages(token):
            previews += [message.preview(length) for message in page]
            page.clear()  # Otherwise it would stay in memory while the next is read.
        return previews

    async def thread_pages(self, token: str) -> AsyncIterator[list[Envelope]]:
        """A thread's whole messages, oldest first, in pieces that fit in memory."""
        # A plain client's message has no thread in its subject, although it can open one.
        first = await self.find(token) if ids.unstamped_seq(token) else None
        if first and first.seq == ids.unstamped_seq(token):
            yield [first]
        del first
        async for page in self._store.mail.pages(wire.thread_filter(token)):
            yield [self.decode(stored) for stored in page]

    async def append(self, message: Envelope, data: bytes | None = None) -> int | None:
        """Store a message, or give None if it is there already: its subject is its own."""
        subject = wire.subject(message, self._store.site.host)
        return await self._store.mail.append_once(subject, data or message.encode())

    async def peek_mark(self, box: Address, message_id: str) -> Mark:
        if self._marked_anywhere(box):
            found = await self._store.marks.all(f"*.{box.key}.{message_id}")
            return furthest(document.value for document in found)
        return await self._store.marks.get(self._store.shared_key(box, message_id)) or Mark()

    def _marked_anywhere(self, box: Address) -> bool:
        """The owner deals with their mail on any host. Each host writes a mark of its own, and the furthest counts."""
        return box.is_owners and self._store.site.linked

    async def in_transit(self, message: Envelope) -> bool:
        """As `Entry.in_transit`, for a result on its delegator's host."""
        if not (message.commit and self._store.site.holds(message.to)):
            return False
        return Entry.of(message).with_mark(await self.peek_mark(message.to, message.id)).in_transit

    async def mark_of(self, entry: Entry) -> Mark:
        if entry.post:
            return Mark()
        mark = await self.peek_mark(entry.box, entry.id)
        if not self._store.site.keeps(entry.box):
            return mark
        return await self.settle(entry._replace(mark=mark))

    async def mark(self, entry: Entry, change: Callable[[Mark], Mark], *, probably_first: bool = False) -> Mark:
        key = self._store.shared_key(entry.box, entry.id)
        elsewhere = None
        if self._marked_anywhere(entry.box):
            key = self._store.shared_key(self._store.site.here(entry.box), entry.id)
            elsewhere = await self.peek_mark(entry.box, entry.id)

        def change_in_place(mark: Mark) -> Mark:
            if elsewhere:
                mark = furthest([mark, elsewhere])
            if entry.seq:  # A message that was lost and fetched again has a new sequence, which its mark must follow.
                mark = mark._replace(seq=entry.seq, awaited="")
            return change(mark)

        return await self._store.marks.update(key, change_in_place, Mark(entry.seq), probably_absent=probably_first)

    async def has_verdict(self, box: Address, message_id: str, verdict: str) -> bool:
        known = self._store.marks.last_seen(self._store.shared_key(box, message_id))
        if known and (known.value.verdict == verdict or not known.value.outcome):
            return known.value.verdict == verdict  # At worst that costs the caller a write which the server refuses.
        return (await self.peek_mark(box, message_id)).verdict == verdict

    async def close_unread(self, entry: Entry) -> None:
        """Close a notice that has lost its point, for no session in particular."""
        await self.mark(entry, lambda mark: mark.with_close("read", self.clock.now()))

    async def settle(self, entry: Entry) -> Mark:
        """Finish the close of a process that stored its reply and then died."""
        if not entry.mark.closing:
            return entry.mark
        reply_id, outcome = entry.mark.closing
        if not await self.find(reply_id):
            return entry.mark
        return await self.mark(entry, lambda mark: mark.with_close(outcome, self.clock.now()))

    async def hold(self, message: Envelope, *, shared: bool = False) -> None:
        """Keep a message that is to be delivered later. Linked hosts get a copy of one that is `shared`."""
        await self._store.state.put(f"held.{message.id}", message.fields())
        if shared:
            await self._store.host_reports.put(_shared_hold_key(self._store.site.host, message.id), message.fields())

    async def held(self, message_id: str, to: Address, origin: str = "") -> Envelope | None:
        """A message that is kept, here or by the host `origin`.

        The caller names its box, whose spelling changes when this host joins a hub.
        """
        site = self._store.site
        if origin:
            fields = await self._store.host_reports.get(_shared_hold_key(origin, message_id))
        else:
            fields = await self._store.state.get(f"held.{message_id}")
        if not fields:
            return None
        subject = wire.subject_of(to, origin or site.host, message_id)
        return wire.decode(Stored(subject, 0, fields["ts"], compact_json(fields).encode()), site)

    async def discard_held(self, message_id: str) -> None:
        if document := await self._store.state.find(f"held.{message_id}"):
            await self._store.state.delete(document)


def _shared_hold_key(origin: str, message_id: str) -> str:
    return f"{origin}.held.{message_id}"


def _alias_key(old_id: str) -> str:
    return f"alias.{ids.key_token(old_id)}"


def _aliased(alias: dict[str, Any]) -> list[str]:
    """The ids that an old id leads to."""
    if not alias:
        return []
    return [alias["id"], *alias.get("others", ())]
