"""Setting the marks right after damage, so that closed mail stays closed wherever anything shows that it was."""

import json
import time
from collections.abc import AsyncIterator
from functools import partial
from typing import NamedTuple

from natsbus.bus.records.inboxes import WHOLE_HOST
from natsbus.bus.records.messages import Mail
from natsbus.core import times, wire
from natsbus.core.inbox import Inbox
from natsbus.core.mark import Mark
from natsbus.core.message import Envelope
from natsbus.store.store import Store


class _Snapshot(NamedTuple):
    inbox: Inbox
    taken: float

    def shows_closed(self, seq: int, stored_at: float) -> bool:
        """The time is asked too, since a later message may have been given a sequence that was lost."""
        return seq <= self.inbox.cursor and stored_at < self.taken and seq not in self.inbox.open


async def close_again(store: Store) -> int:
    """Close the mail that is open by its mark and closed by other records. Give the number of messages."""
    closed = {found.key for found in await store.marks.since(f"{store.site.host}.>", 0) if found.value.outcome}
    count = 0
    async for message in _known_to_be_closed(store):
        if store.shared_key(message.to, message.id) not in closed:
            await store.marks.update(store.shared_key(message.to, message.id), partial(_closed, message.seq), Mark())
            count += 1
    return count


def _closed(seq: int, mark: Mark) -> Mark:
    return mark._replace(seq=seq, awaited="").with_close("done", time.time())


async def _known_to_be_closed(store: Store) -> AsyncIterator[Envelope]:
    snapshots = await _snapshots(store)
    by_waits = await _closed_by_waits(store)
    async for stored in store.mail.scan("mail.>"):
        box = wire.box_of(stored.subject)
        if not (store.site.holds(box) and wire.is_box(box)):
            continue
        message = wire.decode(stored, store.site)
        keys = [WHOLE_HOST]
        if not box.shared:  # A session's snapshot has all of its own box.
            keys.append(box.key)
        stored_at = times.unstamp(stored.time)
        by_snapshot = any(snapshots[key].shows_closed(stored.seq, stored_at) for key in keys if key in snapshots)
        if by_snapshot or message.id in by_waits:
            yield message


async def _snapshots(store: Store) -> dict[str, _Snapshot]:
    prefix = f"$KV.{store.inboxes.name}."
    found = {}
    async for stored in store.inboxes.stream.scan(">"):
        if stored.data:
            inbox = Inbox.load(json.loads(stored.data))
            found[stored.subject.removeprefix(prefix)] = _Snapshot(inbox, times.unstamp(stored.time))
    return found


async def _closed_by_waits(store: Store) -> set[str]:
    """A round that has ended has no open delegation, and a wait that is closed has no open result."""
    message_ids: set[str] = set()
    for document in await store.waits.all():
        task = document.value
        message_ids.update(one.id for one in task.rounds if task.ending_of(one))
        if task.state == "closed":
            message_ids.add(task.result_id)
    return message_ids


async def await_lost_mail(store: Store) -> None:
    """A message that was lost may be fetched again under a new sequence. Its mark then finds it by its id."""
    present = {(stored.seq, wire.decode(stored, store.site).id) async for stored in store.mail.scan("mail.>")}
    seqs = {message_id: seq for seq, message_id in sorted(present)}
    for document in await store.marks.since(f"{store.site.host}.>", 0):
        mark = document.value
        if mark.seq and (mark.seq, _message_id(document.key)) not in present:
            await store.marks.put(document.key, placed(mark, document.key, seqs.get(_message_id(document.key), 0)))


def placed(mark: Mark, key: str, seq: int) -> Mark:
    """One of this host's marks, for a message that is at `seq`, or missing if that is zero."""
    awaited = "" if seq else _message_id(key)
    return mark._replace(seq=seq, awaited=awaited)


async def take_back(store: Store, mail: Mail, key: str, theirs: Mark) -> bool:
    """Adopt another host's copy of a mark if it is further on than the one here. Tell whether it was."""
    ours = await store.marks.get(key) or Mark()
    is_own = key.startswith(f"{store.site.host}.")
    if not _is_further(theirs, ours) or not (is_own or theirs.outcome):
        return False  # Another host's open mark may be outdated by the time that it is stored.
    if is_own:
        message = await mail.find(_message_id(key))
        theirs = placed(theirs, key, message.seq if message else 0)
    await store.marks.update(key, lambda mark: theirs if _is_further(theirs, mark) else mark, Mark())
    return True


def _is_further(theirs: Mark, ours: Mark) -> bool:
    if ours.outcome or theirs.outcome:
        return not ours.outcome
    return _progress(theirs) > _progress(ours)


def _progress(mark: Mark) -> tuple[float, int, int]:
    return mark.active_at, len(mark.read), len(mark.woken)


def _message_id(key: str) -> str:
    return key.rpartition(".")[2]
