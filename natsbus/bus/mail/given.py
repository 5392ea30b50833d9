"""The mail that a session's model has been given whole since a turn last ended normally.

That mail has been read, and it stays open until the turn ends, so a client that dies in between loses none.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from natsbus.bus.concurrency import each
from natsbus.bus.session import Session
from natsbus.bus.tasks import cancelling, executing
from natsbus.core import records
from natsbus.core.errors import Refused
from natsbus.core.inbox import Entry

_KEPT = 500
"""A client without hooks never ends a turn, so its list must not grow for ever."""


class Given(NamedTuple):
    ids: tuple[str, ...] = ()
    doubtful: tuple[str, ...] = ()
    """Those of a turn that was cut short. A client may drop what got no answer, so they are given again."""

    def adding(self, ids: Sequence[str]) -> "Given":
        others = self.without(ids)
        return others._replace(ids=(*others.ids, *ids)[-_KEPT:])

    def without(self, ids: Collection[str]) -> "Given":
        return Given(*(tuple(one for one in part if one not in ids) for part in self))

    def cut_short(self) -> "Given":
        return Given(doubtful=(*self.doubtful, *self.ids)[-_KEPT:])


def _key(session: Session) -> str:
    return f"given.{session.me.key}"


async def load(session: Session) -> Given:
    return records.load(Given, await session.host.store.state.get(_key(session)) or {})


async def _change(session: Session, change: Callable[[Given], Given]) -> None:
    def apply(document: dict[str, Any]) -> Any:
        return records.dump(change(records.load(Given, document)))

    with suppress(Refused):  # With no room, the mail merely stays open.
        await session.host.store.state.update(_key(session), apply, {})


async def add(session: Session, ids: Sequence[str]) -> None:
    await _change(session, lambda given: given.adding(ids))


async def drop(session: Session, ids: Collection[str]) -> None:
    await _change(session, lambda given: given.without(ids))


async def cut_short(session: Session) -> None:
    await _change(session, Given.cut_short)


async def mark_read(session: Session, entries: Sequence[Entry]) -> list[Entry]:
    """Gives the entries with their new marks. A post has no mark, and stays unread until it is closed."""

    async def read(entry: Entry) -> Entry:
        if entry.post or not entry.unread(session.me.slug):
            return entry
        with suppress(Refused):  # There is no room, or another session has just claimed it.
            await executing.hear_answer(session, entry)
            return entry.with_mark(await executing.take(session, entry))
        return entry

    return await each(read, entries)


async def mark_unread(session: Session, entries: Sequence[Entry]) -> None:
    """Make mail new again, so that it wakes the session once more."""

    async def unread(entry: Entry) -> None:
        await session.host.mail.mark(entry, lambda mark: mark.unknown_to(session.me.slug))

    await each(unread, [entry for entry in entries if not entry.post and session.me.slug in entry.mark.read])


async def close(session: Session, entries: Sequence[Entry]) -> None:
    """Close mail that needs nothing more, and the waits whose results are among it."""

    async def close_one(entry: Entry) -> None:
        if entry.box.shared and not entry.result and await _is_news_to_others(session, entry):
            return
        task = await session.host.tasks.find(session.me, str(entry.task_id)) if entry.result else None
        if task and task.result_id == entry.id:  # The wait goes first: after a crash the result is still open.
            await cancelling.accept(session, task, entry.answer_to, "", entry.id)
        await executing.close(session, entry, "done" if entry.result else "read")

    posts = [entry for entry in entries if entry.post]
    with suppress(Refused):  # With no room it stays open, and the turn ends all the same.
        await each(close_one, [entry for entry in entries if not entry.post])
        if posts:
            await session.memberships.mark_read(posts)


async def _is_news_to_others(session: Session, entry: Entry) -> bool:
    """Closing takes a shared message from all the agent's sessions, so that is left to its last reader."""
    presences = session.host.presences
    for other, presence in (await presences.behind(entry.box)).items():
        would_read = presences.live(presence) and presence.app != "job" and entry.visible_to(other)
        if would_read and entry.unread(other.slug):
            return True
    return False
