"""The SQLite file. Each call opens it anew, so it may be deleted between any two. All of them block."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from natsbus.errors import BusError
from natsbus.model import ids, times
from natsbus.model.address import Site
from natsbus.model.message import Envelope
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
_JOINED = f"words CROSS JOIN mail ON seq = words.rowid WHERE {_FILTER}"
_LAST = 2**62


class Stale(Exception):
    """The file was deleted, damaged or begun again since the caller last looked."""


class Position(NamedTuple):
    cursor: int
    size: int


class Database:
    def __init__(self, path: Path, source: str) -> None:
        """`source` names one numbering of one stream. An index of any other counts as absent."""
        self._path = path
        self._source = f"{_VERSION} {source}"

    @contextmanager
    def _transaction(self, mode: str = "DEFERRED") -> Iterator[sqlite3.Connection]:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            with closing(sqlite3.connect(self._path, _LOCK_SEC, isolation_level=None)) as db, db:
                db.execute(f"BEGIN {mode}")
                yield db
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0)
            if code & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                self._path.unlink(missing_ok=True)
            if not self._path.exists() or code == sqlite3.SQLITE_READONLY_DBMOVED:
                raise Stale from None
            raise BusError(f"The search index failed: {error}. Delete {self._path}; it is rebuilt.") from None

    def _position(self, db: sqlite3.Connection) -> Position | None:
        if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'position'").fetchone():
            return None
        row = db.execute("SELECT cursor, size FROM position WHERE source = ?", [self._source]).fetchone()
        return Position(*row) if row else None

    def _require(self, db: sqlite3.Connection, cursor: int) -> Position:
        position = self._position(db)
        if position is None or position.cursor < cursor:
            raise Stale
        return position

    def position(self) -> Position | None:
        with self._transaction() as db:
            return self._position(db)

    def reset(self, seen: Position | None) -> None:
        """Begin again, unless another process has just done so."""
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
            db.executemany("INSERT INTO mail VALUES (?, ?, ?, ?, ?, ?)", (_row(message, site) for message in new))
            texts = ((message.seq, words.plain(words.body(message))) for message in new)
            db.executemany("INSERT INTO words (rowid, text) VALUES (?, ?)", texts)
            db.execute("UPDATE position SET cursor = ?, size = size + ?", [max(cursor, until), len(new)])
            return max(cursor, until)

    def forget(self, seqs: Sequence[int]) -> None:
        with self._transaction("IMMEDIATE") as db:
            self._require(db, max(seqs))
            gone = db.executemany("DELETE FROM mail WHERE seq = ?", zip(seqs)).rowcount
            db.executemany("DELETE FROM words WHERE rowid = ?", zip(seqs))
            db.execute("UPDATE position SET size = size - ?", [gone])

    def newest(self, cursor: int, query: str, where: Filter, limit: int, before: int | None) -> tuple[list[int], int]:
        """The newest matches, and how many there are. Without a query, those beyond the limit count as one."""
        match, literal = words.all_of(query), words.plain(query).strip()
        values = where._asdict() | {"match": match, "literal": literal, "before": before or _LAST, "limit": limit + 1}
        source = f"{_JOINED} AND {'words MATCH :match' if match else 'instr(text, :literal)'}"
        source, order = (source, "words.rowid") if literal else (f"mail WHERE {_FILTER}", "seq")
        with self._transaction() as db:
            self._require(db, cursor)
            seqs = [
                seq for (seq,) in db.execute(f"SELECT seq FROM {source} ORDER BY {order} DESC LIMIT :limit", values)
            ]
            if len(seqs) > limit and literal:
                return seqs[:limit], db.execute(f"SELECT count(*) FROM {source}", values).fetchone()[0]
            return seqs[:limit], len(seqs)

    def closest(self, cursor: int, text: str, where: Filter, limit: int) -> tuple[list[int], int]:
        values = where._asdict() | {"match": words.any_of(text), "before": _LAST, "limit": limit}
        if not values["match"]:
            return [], 0
        with self._transaction() as db:
            self._require(db, cursor)
            query = f"SELECT seq FROM {_JOINED} AND words MATCH :match ORDER BY bm25(words), seq DESC LIMIT :limit"
            seqs = [seq for (seq,) in db.execute(query, values)]
            return seqs, len(seqs)


def _row(message: Envelope, site: Site) -> tuple[object, ...]:
    sender, to = party(message.sender, site), party(message.to, site)
    return message.seq, sender, to, ids.thread_of(message.id), message.kind, times.unstamp(message.ts)
