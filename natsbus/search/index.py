"""The index as its users see it: caught up before each query, and checked against the stream after it."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple, TypeVar

from natsbus.bus.concurrency import each
from natsbus.bus.host import Host
from natsbus.core import wire
from natsbus.core.errors import BusError, Refused
from natsbus.core.message import Envelope
from natsbus.search import words
from natsbus.search.batches import read_batch
from natsbus.search.database import Database, Position, Selection, Stale
from natsbus.search.filters import Filter

T = TypeVar("T")

MAX_LIMIT = 1000
EXCERPT = 240
_TRIES = 10
_SPARE = 1000
"""How many deleted messages a small index may hold before it is worth rebuilding."""
_FRESH_SEC = 60
_ALL = Filter()

_Query = Callable[[Database, int], Selection]
"""Given the database, and the sequence up to which it must be filled."""


class Matches(NamedTuple):
    messages: list[Envelope]
    """Previews. Those of a search by words have an excerpt."""
    total: int
    """How many match, including those beyond the limit."""


class Index:
    """Cheap to make, and safe in several processes at once. SQLite works in a thread, off the event loop."""

    def __init__(self, host: Host) -> None:
        self.path = host.home.path / "index" / "search.db"
        self._store = host.store

    async def search(self, query: str, where: Filter = _ALL, limit: int = 20, before: int | None = None) -> Matches:
        """The newest messages that have every word. `before` is a sequence, for the next page."""
        return await self._ask(
            limit,
            lambda database, cursor: database.matching(cursor, query, where, limit, before),
            lambda message: excerpted(message, query),
        )

    async def partial(self, query: str, where: Filter = _ALL, limit: int = 20) -> Matches:
        """The messages that have any word of a query, those with the most words first."""
        return await self._ask(
            limit,
            lambda database, cursor: database.most_words(cursor, query, where, limit),
            lambda message: excerpted(message, query),
        )

    async def newest(self, where: Filter, limit: int, before: int | None, length: int) -> list[Envelope]:
        """The newest messages that pass a filter. Unlike a search it counts nothing, so a long history is no cost."""
        matches = await self._ask(
            limit,
            lambda database, cursor: database.newest(cursor, where, limit, before),
            lambda message: message.preview(length),
        )
        return matches.messages

    async def similar(self, text: str, where: Filter = _ALL, limit: int = 5, length: int = EXCERPT) -> list[Envelope]:
        """The messages that share most with a text, best first. Rare words weigh most (BM25)."""
        matches = await self._ask(
            limit,
            lambda database, cursor: database.closest(cursor, text, where, limit),
            lambda message: message.preview(length),
        )
        return matches.messages

    async def catch_up(self) -> None:
        await self._with_database(self._catch_up)

    async def _with_database(self, work: Callable[[Database], Awaitable[T]]) -> T:
        """Start the work again if the file goes away under it, but not for ever."""
        cause = ""
        for _ in range(_TRIES):
            try:
                return await work(await self._database())
            except Stale as stale:
                cause = str(stale)
        raise BusError(
            f"The search index {self.path} cannot be built: {cause}. "
            f"Make {self.path.parent} a folder that you can write to, on a disk with room. No mail is affected."
        )

    async def forget_removed(self, cutoff: float) -> None:
        """Erase from the file each message from before `cutoff` that the stream no longer holds."""

        async def is_stored(seq: int) -> bool:
            return await self._store.mail.get(seq) is not None

        if not self.path.exists():
            return
        database = await self._database()
        with suppress(Stale):
            old = await asyncio.to_thread(database.sent_before, cutoff)
            stored = await each(is_stored, old)
            gone = [seq for seq, is_there in zip(old, stored, strict=True) if not is_there]
            if gone:
                await asyncio.to_thread(database.forget, gone)
                await asyncio.to_thread(database.erase_forgotten)

    async def _database(self) -> Database:
        await self._store.ready()
        meta = self._store.meta
        return Database(self.path, f"{meta.secret} {meta.host} {meta.hub}")

    async def _ask(self, limit: int, query: _Query, shorten: Callable[[Envelope], Envelope]) -> Matches:
        """Run a query and load its messages. If some of them were deleted, forget those and ask again.

        Each message is shortened as it arrives, so that their bodies never pile up.
        """
        if not 1 <= limit <= MAX_LIMIT:
            raise Refused(f"limit must be from 1 to {MAX_LIMIT}. Narrow the search by sender or date instead.")

        async def load(seq: int) -> Envelope | None:
            stored = await self._store.mail.get(seq)
            return shorten(wire.decode(stored, self._store.site)) if stored else None

        async def answer(database: Database) -> Matches:
            while True:
                cursor = await self._catch_up(database)
                selection = await asyncio.to_thread(query, database, cursor)
                found = await each(load, selection.seqs)
                gone = [seq for seq, message in zip(selection.seqs, found, strict=True) if not message]
                if not gone:
                    return Matches([message for message in found if message], selection.total)
                await asyncio.to_thread(database.forget, gone)

        return await self._with_database(answer)

    async def _catch_up(self, database: Database) -> int:
        """Index the mail up to the stream's present end, and give the sequence reached."""
        # The index is read first, so it is ahead of the stream only if the stream has gone back.
        position = await asyncio.to_thread(database.position)
        info = await self._store.mail.info()
        end: int = info["state"]["last_seq"]
        if position and _is_worth_keeping(position, end, info["state"]["messages"]):
            cursor = position.cursor
        else:
            await asyncio.to_thread(database.reset, position)
            cursor = 0
        return await self._add(database, cursor, end)

    async def _add(self, database: Database, cursor: int, end: int) -> int:
        """Index the mail between two sequences, and give the sequence reached."""
        loop = asyncio.get_running_loop()
        # The allocator keeps each thread's peak, which is about 20 MB after a large message. So one thread does it all.
        writer = ThreadPoolExecutor(max_workers=1)
        try:
            while cursor < end:
                messages, until = await read_batch(self._store, cursor, end)
                cursor = await loop.run_in_executor(writer, database.add, messages, self._store.site, cursor, until)
                del messages  # Otherwise they would stay in memory while the next are read.
        finally:
            writer.shutdown(wait=False)
        return cursor


def excerpted(message: Envelope, query: str) -> Envelope:
    """A preview with an excerpt from around the first word that matched, wherever in the message that is."""
    preview = message.preview(EXCERPT)
    excerpt = words.excerpt(words.body(message), query, EXCERPT)
    return preview._replace(left_out=preview.left_out._replace(excerpt=excerpt))


def _is_worth_keeping(position: Position, end: int, stored_count: int) -> bool:
    mostly_deleted = position.size > 2 * stored_count + _SPARE
    return position.cursor <= end and not mostly_deleted


async def keep_fresh(host: Host) -> None:
    """The node repeats this, so that no search has much to catch up on."""
    await asyncio.sleep(_FRESH_SEC)
    await Index(host).catch_up()


async def forget_removed(host: Host, cutoff: float) -> None:
    """The node calls this after each sweep of retention."""
    await Index(host).forget_removed(cutoff)
