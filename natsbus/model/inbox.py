"""What is open: a fold over two logs, the mail and the marks that sessions leave on it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from natsbus.model import records
from natsbus.model.address import Address
from natsbus.model.message import Envelope


class Mark(NamedTuple):
    """What has happened to one message. Sessions are named by their slugs."""

    seq: int = 0
    woken: tuple[str, ...] = ()
    woken_at: float = 0
    read: tuple[str, ...] = ()
    read_at: float = 0
    claimed_by: str = ""
    asked_by: str = ""
    """The executor that waits for the answer to its question."""
    status: str = ""
    note: str = ""
    steps: tuple[tuple[str, float], ...] = ()
    """Each status with its time, for followers that are too slow to see every write."""
    closing: tuple[str, ...] = ()
    """A reply's id and an outcome: the message is closed as soon as that reply is stored."""
    outcome: str = ""
    closed_at: float = 0
    awaited: str = ""
    """In place of `seq`, the id of a closed message that a wiped host is about to be given again."""

    def with_wake(self, slug: str, now: float) -> "Mark":
        if slug in self.woken:
            return self
        return self._replace(woken=(*self.woken, slug), woken_at=self.woken_at or now)

    def with_read(self, slug: str, now: float) -> "Mark":
        if slug in self.read:
            return self
        return self._replace(read=(*self.read, slug), read_at=self.read_at or now)

    def with_claim(self, slug: str) -> "Mark":
        # Forgetting the wakes lets a lapsed claim wake everybody again.
        return self if self.claimed_by == slug else self._replace(claimed_by=slug, woken=(), asked_by="")

    def with_status(self, status: str, note: str, now: float) -> "Mark":
        steps = self.steps if status == self.status else (*self.steps, (status, now))
        return self._replace(status=status, note=note, steps=steps)

    def with_close(self, outcome: str, now: float) -> "Mark":
        if self.outcome:
            return self
        return self._replace(outcome=outcome, closed_at=now, closing=(), asked_by="")

    @property
    def state(self) -> str:
        """One of `terms.STATUSES`."""
        if self.outcome:
            return "failed" if self.status == "failed" else "done"
        return self.status or "pending"

    @property
    def progress(self) -> str:
        if self.outcome:
            return "failed" if self.status == "failed" else "closed"
        if self.asked_by:
            return "asked"
        return self.status or ("read" if self.read else "woken" if self.woken_at else "delivered")


class Entry(NamedTuple):
    """An open message, with just what the rules need."""

    seq: int
    id: str
    sender: str
    to: str
    type: str = "info"
    kind: str = "notice"
    priority: str = "normal"
    task_id: str | None = None
    answer: bool = False
    imported: bool = False
    mentioned: bool = False
    """For a post: it mentions the session that looks at it, or replies to it."""
    mark: Mark = Mark()

    @classmethod
    def of(cls, message: Envelope) -> "Entry":
        return cls(
            message.seq,
            message.id,
            str(message.sender),
            str(message.to),
            message.type,
            message.kind,
            message.priority,
            message.task_id,
            message.answer,
            message.imported,
        )

    @property
    def box(self) -> Address:
        return Address.exact(self.to)

    @property
    def delegation(self) -> bool:
        return self.kind == "delegation"

    @property
    def post(self) -> bool:
        return self.to.startswith("#")

    @property
    def claimable(self) -> bool:
        return self.delegation and "/" not in self.to

    @property
    def returning(self) -> bool:
        """A question or a result that carries a task id."""
        if self.delegation or self.answer or self.post or not self.task_id:
            return False
        return self.type in ("question", "response")

    @property
    def result(self) -> bool:
        return self.returning and self.type == "response"

    @property
    def holder(self) -> str | None:
        """The session that has claimed it."""
        return f"{self.to}/{self.mark.claimed_by}" if self.mark.claimed_by else None

    def unread(self, slug: str) -> bool:
        """Each session reads the shared box for itself. A session's own mail is read once."""
        return not self.mark.read if "/" in self.to else slug not in self.mark.read

    def visible_to(self, session: Address) -> bool:
        me = str(session)
        return self.to == me or (self.to == session.owner and self.sender != me)


class Inbox:
    """The open entries, as of `cursor` in the mail and `marks_cursor` in the marks."""

    def __init__(self) -> None:
        self.cursor = 0
        self.marks_cursor = 0
        self.open: dict[int, Entry] = {}
        self.closing: set[int] = set()
        self.awaited: set[str] = set()
        self._early: dict[int, Mark] = {}

    def fold(self, entries: Iterable[Entry], cursor: int, marks: Sequence[Mark], marks_cursor: int) -> None:
        """Take in what each log holds between its old cursor and its new one."""
        self.awaited.update(mark.awaited for mark in marks if mark.awaited)
        for entry in sorted(entries):
            if entry.id in self.awaited:
                self.awaited.remove(entry.id)
            else:
                self.open[entry.seq] = entry
        self.cursor, self.marks_cursor = cursor, marks_cursor
        early, self._early = self._early, {}
        for mark in (*early.values(), *marks):
            self._apply(mark)

    def _apply(self, mark: Mark) -> None:
        self.closing.discard(mark.seq)
        if mark.seq > self.cursor:  # the logs are read apart, so a mark can come before its message
            self._early[mark.seq] = mark
        elif mark.outcome:
            self.open.pop(mark.seq, None)
        elif entry := self.open.get(mark.seq):
            self.open[mark.seq] = entry._replace(mark=mark)
            if mark.closing:
                self.closing.add(mark.seq)

    def dump(self) -> dict[str, Any]:
        return {
            "cursor": self.cursor,
            "marks_cursor": self.marks_cursor,
            "open": records.dump(list(self.open.values())),
            "awaited": list(self.awaited),
            "early": records.dump(list(self._early.values())),
        }

    @classmethod
    def load(cls, document: Mapping[str, Any]) -> "Inbox":
        inbox = cls()
        entries = [records.load(Entry, entry, mark=Mark) for entry in document["open"]]
        early = [records.load(Mark, mark) for mark in document["early"]]
        inbox.fold(entries, document["cursor"], early, document["marks_cursor"])
        inbox.closing = {entry.seq for entry in entries if entry.mark.closing}
        inbox.awaited = set(document["awaited"])
        return inbox
