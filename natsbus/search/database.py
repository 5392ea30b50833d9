"""The index's SQLite file. Every call blocks, and opens the file anew, so it may be deleted between any two.

A query takes a `cursor`: the sequence up to which its caller has filled the index. It raises `Stale` if the file
no longer reaches that far.
"""

import heapq
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from natsbus.core import ids, times
from natsbus.core.address import Site
from natsbus.core.errors import BusError
from natsbus.core.message import Envelope
from natsbus.search import words
from natsbus.search.filters import Filter, is_probe, party

_VERSION = 1
_LOCK_SEC = 30
_SCHEMA = (
    "CREATE TABLE position (source TEXT, cursor INTEGER, size INTEGER)",
    "CREATE TABLE mail (seq INTEGER PRIMARY KEY, sender TEXT, recipient TEXT, thread TEXT, kind TEXT, time REAL)",
    "CREATE VIRTUAL TABLE words USING fts5 (text, tokenize = 'porter unicode61')",
)
_FILTER = """sender GLOB :sender AND recipient GLOB :to AND (sender GLOB :involving OR recipient GLOB :involving)
    AND thread GLOB :thread AND kind GLOB :kind AND time BETWEEN :since AND :until AND seq < :before"""
_MAIL = f"mail WHERE {_FILTER}"
# CROSS JOIN makes SQLite start from the words, which narrow a search most.
_TEXTS = f"words CROSS JOIN mail ON seq = words.rowid WHERE {_FILTER}"
_TEXTS_WITH_WORDS = f"{_TEXTS} AND words MATCH :match"
_TEXTS_WITH_LITERAL = f"{_TEXTS} AND instr(text, :literal)"
_LAST = 2**62


class Stale(Exception):
    """The file was deleted, damaged or begun again since the caller last looked, or it cannot be made at all.

    Only trying again tells these apart. The text gives the cause.
    """


class Position(NamedTuple):
    cursor: int
    """The sequence up to which the stream has been indexed."""
    size: int
    """How many messages the index holds."""


class Selection(NamedTuple):
    seqs: list[int]
    total: int


class Database:
    def __init__(self, path: Path, source: str) -> None:
        """`source` names one numbering of one stream. An index of any other counts as absent."""
        self._path = path
        self._source = f"{_VERSION} {source}"

    @contextmanager
    def _transaction(self, mode: str = "DEFERRED") -> Iterator[sqlite3.Connection]:
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._open(mode) as db:
                yield db
        except OSError as error:
            raise Stale(error.strerror) from None

    @contextmanager
    def _open(self, mode: str) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path, _LOCK_SEC, isolation_level=None)) as db, db:
                db.execute("PRAGMA secure_delete = ON")  # Otherwise deleted text stays in the file's free pages.
                db.execute(f"BEGIN {mode}")
                yield db
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0)
            primary_code = code & 0xFF
            if primary_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                self._path.unlink(missing_ok=True)
            if not self._path.exists() or code == sqlite3.SQLITE_READONLY_DBMOVED:
                raise Stale(str(error)) from None
            raise BusError(f"The search index failed: {error}. Delete {self._path}; it is rebuilt.") from None

    def _position(self, db: sqlite3.Connection) -> Position | None:
        if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'position'").fetchone():
            return None
        row = db.execute("SELECT cursor, size FROM position WHERE source = ?", [self._source]).fetchone()
        return Position(*row) if row else None

    def _require(self, db: sqlite3.Connection, cursor: int) -> Position:
        """Raise `Stale` unless the index reaches `cursor`."""
        position = self._position(db)
        if position is None or position.cursor < cursor:
            raise Stale("another process keeps beginning it again")
        return position

    def position(self) -> Position | None:
        with self._transaction() as db:
            return self._position(db)

    def reset(self, seen: Position | None) -> None:
        """Begin again, unless another process has changed the index since its position was `seen`."""
        with self._transaction("IMMEDIATE") as db:
            if self._position(db) not in (seen, None):
                return
            self._path.chmod(0o600)
            for table in ("position", "mail", "words"):
                db.execute(f"DROP TABLE IF EXISTS {table}")
            for statement in _SCHEMA:
                db.execute(statement)
            db.execute("INSERT INTO position VALUES (?, 0, 0)", [self._source])

    def add(self, messages: Sequence[Envelope], site: Site, after: int, until: int) -> int:
        """Take in all that the stream holds between two sequences, and give the new cursor."""
        with self._transaction("IMMEDIATE") as db:
            cursor = self._require(db, after).cursor
            new = [message for message in messages if message.seq > cursor and not is_probe(message)]
            rows = (_row(message, site) for message in new)
            db.executemany("INSERT INTO mail VALUES (?, ?, ?, ?, ?, ?)", rows)
            texts = ((message.seq, words.plain(words.body(message))) for message in new)
            db.executemany("INSERT INTO words (rowid, text) VALUES (?, ?)", texts)
            cursor = max(cursor, until)  # Another process may have got further.
            db.execute("UPDATE position SET cursor = ?, size = size + ?", [cursor, len(new)])
            return cursor

    def forget(self, seqs: Sequence[int]) -> None:
        """Drop messages that the stream no longer holds."""
        rows = [(seq,) for seq in seqs]
        with self._transaction("IMMEDIATE") as db:
            self._require(db, max(seqs))
            gone = db.executemany("DELETE FROM mail WHERE seq = ?", rows).rowcount
            db.executemany("DELETE FROM words WHERE rowid = ?", rows)
            db.execute("UPDATE position SET size = size - ?", [gone])

    def sent_before(self, time: float) -> list[int]:
        with self._transaction() as db:
            if self._position(db) is None:
                return []
            return _seqs(db, "mail WHERE time < :time", {"time": time})

    def erase_forgotten(self) -> None:
        """Rewrite the full-text index. Until then it only marks the words of a forgotten message as deleted."""
        with self._transaction("IMMEDIATE") as db:
            self._require(db, 0)
            db.execute("INSERT INTO words (words) VALUES ('optimize')")

    def newest(self, cursor: int, where: Filter, limit: int, before: int | None) -> Selection:
        """The newest messages that pass a filter. Those beyond the limit are not counted."""
        values = _values(where, before, limit=limit)
        with self._transaction() as db:
            self._require(db, cursor)
            seqs = _seqs(db, f"{_MAIL} ORDER BY seq DESC LIMIT :limit", values)
        return Selection(seqs, len(seqs))

    def matching(self, cursor: int, query: str, where: Filter, limit: int, before: int | None) -> Selection:
        """The newest messages that have every word of a query, and how many there are in all."""
        match = words.all_of(query)
        literal = words.plain(query).strip()
        order = "words.rowid"
        if match:
            source = _TEXTS_WITH_WORDS
        elif literal:  # It is all punctuation, which the full-text index does not hold.
            source = _TEXTS_WITH_LITERAL
        else:
            source = _MAIL
            order = "seq"
        values = _values(where, before, match=match, literal=literal, limit=limit + 1)
        with self._transaction() as db:
            self._require(db, cursor)
            seqs = _seqs(db, f"{source} ORDER BY {order} DESC LIMIT :limit", values)
            total = len(seqs)
            if total > limit:  # Counting is a second pass, so it is done only if there are more than were asked for.
                (total,) = db.execute(f"SELECT count(*) FROM {source}", values).fetchone()
        return Selection(seqs[:limit], total)

    def most_words(self, cursor: int, query: str, where: Filter, limit: int) -> Selection:
        """The messages that have any word of a query, ranked by how many words, then how rare, then how new."""
        word_count: Counter[int] = Counter()
        rarity: defaultdict[int, float] = defaultdict(float)
        with self._transaction() as db:
            self._require(db, cursor)
            for term in words.terms(query):
                seqs = _seqs(db, _TEXTS_WITH_WORDS, _values(where, match=term))
                word_count.update(seqs)
                for seq in seqs:
                    rarity[seq] += 1 / len(seqs)
        best = heapq.nlargest(limit, word_count, key=lambda seq: (word_count[seq], rarity[seq], seq))
        return Selection(best, len(word_count))

    def closest(self, cursor: int, text: str, where: Filter, limit: int) -> Selection:
        """The messages that are most like a text, best first. Those beyond the limit are not counted."""
        match = words.any_of(text)
        if not match:
            return Selection([], 0)
        values = _values(where, match=match, limit=limit)
        with self._transaction() as db:
            self._require(db, cursor)
            seqs = _seqs(db, f"{_TEXTS_WITH_WORDS} ORDER BY bm25(words), seq DESC LIMIT :limit", values)
        return Selection(seqs, len(seqs))


def _values(where: Filter, before: int | None = None, **more: object) -> dict[str, object]:
    """The parameters of `_FILTER`, with those of the rest of a statement."""
    return {**where._asdict(), "before": before or _LAST, **more}


def _seqs(db: sqlite3.Connection, source: str, values: dict[str, object]) -> list[int]:
    return [seq for (seq,) in db.execute(f"SELECT seq FROM {source}", values)]


def _row(message: Envelope, site: Site) -> tuple[object, ...]:
    sender = party(message.sender, site)
    recipient = party(message.to, site)
    return message.seq, sender, recipient, ids.thread_of(message.id), message.kind, times.unstamp(message.ts)
