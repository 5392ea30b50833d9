"""Finding what a store has lost, by comparing what the server gives with the receipts.

The server does not say that it has dropped anything. A lost end leaves a shorter stream, a lost middle looks like
deletions, and a record with a bad checksum is counted but left out of every answer.
"""

import time
from typing import NamedTuple

from natsbus.core import times, wire
from natsbus.home.receipts import Count, Receipts
from natsbus.node.recovery.report import Loss
from natsbus.store import layout
from natsbus.store.store import Store
from natsbus.store.stream import Stream

_RECENT_MARKS = 1000


def streams(store: Store) -> list[Stream]:
    by_name = {bucket.stream.name: bucket.stream for bucket in store.buckets}
    return [store.mail, *by_name.values()]


async def take_counts(store: Store, receipts: Receipts) -> None:
    """Note how much each stream holds. Until something is deleted from it, it can only come to hold more."""
    for stream in streams(store):
        with receipts.counting(stream.name) as note:
            before = note.read()
            count = await _count(store, stream)
            # If the running server has dropped mail, the old count stays, and shows that at the next start.
            dropped = before and stream is store.mail and _vanished(Count(*before), count, is_mail=True)
            if count != before and not dropped:
                note.write(*count)


async def _count(store: Store, stream: Stream) -> Count:
    state = (await stream.info())["state"]
    if stream is store.mail:
        return Count(state["messages"], state["last_seq"])
    newest = await stream.last(">")
    # The first is too high in the middle of a write, and the second after the server has dropped records.
    keys = min(state["messages"], state.get("num_subjects", 0))
    return Count(keys, state["last_seq"], newest.seq if newest else 0)


def _vanished(before: Count, now: Count, is_mail: bool) -> int:
    """Each sequence of the mail adds a message. A write to a bucket may only replace another."""
    added = now.last_seq - before.last_seq if is_mail else 0
    return max(before.items + added - now.items, 0)


class _Contents(NamedTuple):
    """What the server gives of a stream."""

    loaded: dict[int, float]
    """The time of each record that loads, by its sequence."""
    unreadable: list[int]
    end: int


async def find_losses(store: Store, receipts: Receipts, started: float) -> list[Loss]:
    """The losses of a store whose server was `started` at that time, and which no client has reached since."""
    existing = await layout.stream_names(store.connection)
    losses = []
    for stream in streams(store):
        is_mail = stream is store.mail
        contents = _Contents({}, [], 0)
        if stream.name in existing:
            contents = await _load(stream, started)
        height = receipts.last_seq(stream.name)
        if is_mail:
            height = max(height, await _highest_mentioned(store, existing))
        if loss := _loss(stream.name, contents, height, receipts.count(stream.name), is_mail):
            losses.append(loss)
    return losses


async def _load(stream: Stream, started: float) -> _Contents:
    state = (await stream.info())["state"]
    end = state["last_seq"]
    records = stream.scan(">", 0, end)
    loaded = {stored.seq: times.unstamp(stored.time) async for stored in records if not wire.is_garbled(stored)}
    unreadable = []
    if len(loaded) < state["messages"]:
        deleted = set((await stream.info(deleted_details=True))["state"].get("deleted") or ())
        unreadable = [seq for seq in range(state["first_seq"], end + 1) if seq not in loaded and seq not in deleted]
    # The server copies what plain clients have published as soon as it starts, perhaps under lost sequences.
    now = time.time()
    copied = [seq for seq, stored_at in loaded.items() if started <= stored_at <= now]
    for seq in copied:
        del loaded[seq]
    return _Contents(loaded, unreadable, min(copied, default=end + 1) - 1)


async def _highest_mentioned(store: Store, existing: set[str]) -> int:
    """The newest mail that a mark or a snapshot refers to. Unlike the receipts, those are synced."""
    if not {store.marks.stream.name, store.inboxes.stream.name} <= existing:
        return 0
    recent = max(await store.marks.stream.last_seq() - _RECENT_MARKS, 0)
    marks = await store.marks.since(f"{store.site.host}.>", recent)
    snapshots = await store.inboxes.all()
    return max([0, *(mark.value.seq for mark in marks), *(one.value.get("cursor", 0) for one in snapshots)])


def _loss(stream: str, contents: _Contents, height: int, before: Count | None, is_mail: bool) -> Loss | None:
    """`height` is a sequence that the stream is known to have reached."""
    loaded, unreadable, end = contents
    newest = max([*loaded, *unreadable], default=0)
    vanished = 0
    undone = 0
    if before:
        height = max(height, before.last_seq)
        vanished = _vanished(before, Count(len(loaded) + len(unreadable), end), is_mail)
        # Where a bucket's last writes are lost, those that they had replaced come back.
        undone = before.newest - newest
    cut_off = max(height - end, 0)
    size = len(unreadable) + max(cut_off + vanished, undone)
    if not size:
        return None

    first = min([newest + 1, *unreadable])
    if vanished > end - newest:  # Some lay further back, where they cannot be told from what was deleted.
        first = next((seq for seq in range(1, first) if seq not in loaded), first)
    last_sound = max((seq for seq in loaded if seq < first), default=0)
    since = loaded.get(last_sound, 0)
    return Loss(stream, first, max(height, end), since, at_end=cut_off > 0, counted=size, unreadable=bool(unreadable))
