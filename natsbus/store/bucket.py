"""A KV bucket of JSON documents, changed by compare-and-set."""

import json
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from natsbus.core import records, times
from natsbus.core.wire import Stored
from natsbus.store.connection import Connection
from natsbus.store.stream import Stream

T = TypeVar("T")

_REMEMBERED = 1024


class Document(NamedTuple, Generic[T]):
    key: str
    revision: int
    value: T


class Bucket(Generic[T]):
    def __init__(self, connection: Connection, name: str, load: Callable[[Any], T], *, remembers: bool = False) -> None:
        """A bucket that `remembers` keeps the documents that it has lately seen. They must be immutable."""
        self.name = name
        self.stream = Stream(connection, f"KV_{name}")
        self._connection = connection
        self._prefix = f"$KV.{name}."
        self._load = load
        self._room = _REMEMBERED if remembers else 0
        self._remembered: dict[tuple[int, str], Document[T]] = {}

    def last_seen(self, key: str) -> Document[T] | None:
        """A document as this connection last read or wrote it. It may have changed since."""
        return self._remembered.get((self._connection.generation, key))

    def _remember(self, document: Document[T], generation: int) -> None:
        if self._room:
            self._remembered[generation, document.key] = document
            if len(self._remembered) > self._room:
                del self._remembered[next(iter(self._remembered))]

    def changed(self, pattern: str) -> str:
        """The subject on which the server announces each stored write."""
        return f"changed.{self.name}.{pattern}"

    def _document(self, stored: Stored) -> Document[T] | None:
        try:
            value = self._load(json.loads(stored.data))
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            return None  # a tombstone, or not of our writing
        return Document(stored.subject.removeprefix(self._prefix), stored.seq, value)

    async def find(self, pattern: str) -> Document[T] | None:
        """The newest document whose key matches."""
        document, _ = await self._read(pattern)
        return document

    async def _read(self, pattern: str) -> tuple[Document[T] | None, int]:
        """The newest document and its revision. What is stored may be no document, and yet have a revision."""
        generation = self._connection.generation
        stored = await self.stream.last(self._prefix + pattern)
        if stored is None:
            return None, 0
        document = self._document(stored)
        if document:
            self._remember(document, generation)
        return document, stored.seq

    async def get(self, key: str) -> T | None:
        document = await self.find(key)
        return document.value if document else None

    async def all(self, pattern: str = ">") -> list[Document[T]]:
        found = await self.stream.latest(self._prefix + pattern)
        return [document for stored in found if (document := self._document(stored))]

    async def since(self, pattern: str, after: int) -> list[Document[T]]:
        """The documents written after a revision, oldest first.

        There is no upper bound: a key that is rewritten meanwhile would fall outside it and be missed.
        """
        found = self.stream.scan(self._prefix + pattern, after)
        return [document async for stored in found if (document := self._document(stored))]

    async def written_since(self, pattern: str, moment: float) -> list[Document[T]]:
        """The documents that this host has stored or copied from that time on. Older ones cost nothing."""
        if moment <= 0:
            return await self.all(pattern)
        return await self.since(pattern, await self.stream.seq_before(moment))

    async def start_of_last(self, pattern: str, count: int) -> float:
        """The time from which the last `count` documents were written, or zero if there are no more than those."""
        end = await self.stream.last_seq()
        written = await self.stream.tail(self._prefix + pattern, count + 1, end, lambda stored: stored.time)
        return times.unstamp(written[0]) if len(written) > count else 0

    async def count(self, pattern: str) -> int:
        return await self.stream.count(self._prefix + pattern)

    async def put(self, key: str, value: T, revision: int | None = None, *, among: str = "") -> int | None:
        """Write, or give None if the key is not at `revision`. Zero stands for no document.

        With `among`, that has to be the newest revision of all the keys that match this pattern.
        """
        data = records.compact_json(records.dump(value)).encode(errors="replace")
        generation = self._connection.generation
        pattern = among and self._prefix + among
        written = await self.stream.append(self._prefix + key, data, revision, replace=True, among=pattern)
        if written:
            self._remember(Document(key, written, value), generation)
        return written

    async def update(self, key: str, change: Callable[[T], T], absent: T, *, probably_absent: bool = False) -> T:
        """Apply `change` atomically. It may run on an outdated value first, and again on its own result."""
        guess = self.last_seen(key)
        if guess is None and probably_absent:
            guess = Document(key, 0, absent)
        if guess:
            # If the guess is right, this saves the read. If it is wrong, the server refuses the write.
            try:
                after = change(guess.value)
            except Exception:  # A refusal counts only if it is of the stored value.
                after = guess.value
            if after != guess.value and await self.put(key, after, guess.revision):
                return after
        while True:
            document, revision = await self._read(key)
            before = document.value if document else absent
            after = change(before)
            if after == before or await self.put(key, after, revision):
                return after

    async def purge(self, pattern: str) -> None:
        await self.stream.purge(self._prefix + pattern)

    async def delete(self, document: Document[T]) -> bool:
        """Remove just this revision, leaving no tombstone for listings to wade through."""
        return await self.stream.delete(document.revision)


class Follower(Generic[T]):
    """A bucket's documents in memory, kept current at the cost of the changes. It sees no deletions."""

    def __init__(self, bucket: Bucket[T], pattern: str) -> None:
        self.documents: dict[str, Document[T]] = {}
        self._bucket = bucket
        self._pattern = pattern
        self._cursor = 0

    async def catch_up(self) -> list[Document[T]]:
        last = await self._bucket.stream.last_seq()
        if last < self._cursor:
            self.documents = {}
            self._cursor = 0
        if last > self._cursor:
            self.documents |= {new.key: new for new in await self._bucket.since(self._pattern, self._cursor)}
        self._cursor = last
        return list(self.documents.values())
