"""What is open: a fold over two logs, the mail and the marks that sessions leave on it."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from natsbus.core import records
from natsbus.core.address import OWNER, Address
from natsbus.core.mark import Mark
from natsbus.core.message import Envelope
from natsbus.core.terms import JOB_TYPES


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
    status: str | None = None
    delegator: str | None = None
    remark: bool = False
    for_sessions: bool = False
    """Its sender wants no runner to take it."""
    small: bool = False
    """Its message is known to be small, so it can be fetched together with many others."""
    from_person: bool = False
    muted: bool = False
    """For a post: the session that looks at it has joined its channel with `mentions_only`."""
    amendment: bool = False
    rework: bool = False
    brings_commits: bool = False

    @classmethod
    def of(cls, message: Envelope, *, small: bool = False) -> "Entry":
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
            status=message.status,
            delegator=message.delegator,
            remark=message.remark,
            for_sessions=(message.job or {}).get("dispatch") is False,
            small=small,
            from_person=message.from_person,
            amendment=message.amendment,
            rework=(message.code or {}).get("rework") is True,
            brings_commits=message.brings_commits,
        )

    def with_mark(self, mark: Mark) -> "Entry":
        """A result that the judge has overruled is a notice."""
        if mark.overruled:
            return self._replace(mark=mark, type="info", status=None, remark=True)
        return self._replace(mark=mark)

    @property
    def in_transit(self) -> bool:
        """It is not shown before its commits have come, and a result is not judged."""
        return self.brings_commits and not (self.mark.fetched or self.mark.outcome)

    @property
    def box(self) -> Address:
        return Address.exact(self.to)

    @property
    def answer_to(self) -> Address:
        """Where replies go: to the sender, or for a task that was handed over to its delegator."""
        return Address.exact(self.delegator or self.sender)

    @property
    def delegation(self) -> bool:
        return self.kind == "delegation"

    @property
    def post(self) -> bool:
        return self.to.startswith("#")

    @property
    def claimable(self) -> bool:
        """The owner is one person, so nobody could take a task from under them."""
        return self.delegation and "/" not in self.to and self.to.partition("@")[0] != OWNER.agent

    @property
    def amends_unclaimed(self) -> bool:
        """Whether it amends a task that nobody had claimed when it was sent."""
        return self.amendment and self.box.shared and not self.box.is_owners

    @property
    def could_be_job(self) -> bool:
        """Mail to one session is that session's alone, so a job goes to a project's shared box."""
        return self.claimable and self.type in JOB_TYPES and not (self.imported or self.for_sessions)

    @property
    def returning(self) -> bool:
        """A task's question or result."""
        if self.delegation or self.answer or self.remark or self.post or not self.task_id:
            return False
        return self.type in ("question", "response")

    @property
    def result(self) -> bool:
        return self.returning and self.type == "response"

    @property
    def alert(self) -> bool:
        """The bus's word that a task has stalled, or has ended with no result to show."""
        return self.type == "event" and self.status is not None

    @property
    def nudge(self) -> bool:
        """The bus's word to a session that its model may answer again."""
        return self.alert and not self.task_id

    @property
    def needs_action(self) -> bool:
        """Whether somebody's work stands still until the recipient deals with it."""
        if self.post:
            return False
        return self.delegation or self.returning or self.answer or self.alert or self.type == "question"

    @property
    def plain(self) -> bool:
        """Whether it is a notice that wakes nobody, interrupts nobody and belongs to no task."""
        is_pressing = self.priority in ("urgent", "high") or self.type == "chat" or self.from_person
        return not (is_pressing or self.needs_action or self.task_id or self.status or self.post)

    @property
    def holder(self) -> str | None:
        """The session that has claimed it."""
        return f"{self.to}/{self.mark.claimed_by}" if self.mark.claimed_by else None

    def unread(self, slug: str) -> bool:
        """Each session reads the shared box for itself. A session's own mail is read once."""
        if "/" in self.to:
            return not self.mark.read
        return slug not in self.mark.read

    def visible_to(self, session: Address) -> bool:
        """A session never gets what it sent to its own shared box."""
        me = str(session)
        if session.is_the_owner:
            return self.box.is_owners
        return self.to == me or (self.to == session.owner and me not in (self.sender, self.delegator))


class Inbox:
    """The open entries, as of `cursor` in the mail and `marks_cursor` in the marks."""

    def __init__(self) -> None:
        self.cursor = 0
        self.marks_cursor = 0
        self.open: dict[int, Entry] = {}
        self.notable: dict[int, Entry] = {}
        """The open entries that are more than plain notices. Rules that concern only those need not scan the rest."""
        self.in_transit: dict[int, Entry] = {}
        """The open entries that no list shows yet."""
        self.arrived: set[int] = set()
        """Those that have just left transit. Whoever reads the inbox has them judged."""
        self.closing: set[int] = set()
        self.awaited: dict[str, Mark] = {}
        """The marks of messages that were lost and may come again, by their ids."""
        self._early: dict[int, Mark] = {}

    def fold(self, entries: Iterable[Entry], cursor: int, marks: Sequence[Mark], marks_cursor: int) -> None:
        """Take in what each log holds between its old cursor and its new one."""
        self.awaited.update((mark.awaited, mark) for mark in marks if mark.awaited)
        for entry in sorted(entries):
            old = self.awaited.pop(entry.id, None)
            if old is None:
                self._put(entry)
            elif not old.outcome:
                self._put(entry)
                self._early[entry.seq] = old._replace(seq=entry.seq, awaited="")
        self.cursor = cursor
        self.marks_cursor = marks_cursor
        early = self._early
        self._early = {}
        for mark in (*early.values(), *marks):
            self._apply(mark)

    def entries(self, plain_after: float = 0) -> list[Entry]:
        """The open entries, oldest first. Plain notices up to a sequence are left out, and cost nothing."""
        if plain_after:
            newer = takewhile(lambda entry: entry.seq > plain_after, reversed(self.open.values()))
            entries = sorted((self.notable | {entry.seq: entry for entry in newer}).values())
        else:
            entries = list(self.open.values())
        return [entry for entry in entries if not entry.in_transit] if self.in_transit else entries

    def _put(self, entry: Entry) -> None:
        self.open[entry.seq] = entry
        if entry.in_transit:
            self.in_transit[entry.seq] = entry
        elif self.in_transit.pop(entry.seq, None):
            self.arrived.add(entry.seq)
        if entry.seq in self.notable or not entry.plain:
            self.notable[entry.seq] = entry

    def _apply(self, mark: Mark) -> None:
        self.closing.discard(mark.seq)
        if mark.seq > self.cursor:  # the logs are read apart, so a mark can come before its message
            self._early[mark.seq] = mark
        elif mark.outcome:
            self.open.pop(mark.seq, None)
            self.notable.pop(mark.seq, None)
            self.in_transit.pop(mark.seq, None)
        elif entry := self.open.get(mark.seq):
            self._put(entry.with_mark(mark))
            if mark.closing:
                self.closing.add(mark.seq)

    def dump(self) -> dict[str, Any]:
        return {
            "cursor": self.cursor,
            "marks_cursor": self.marks_cursor,
            "open": records.dump(list(self.open.values())),
            "awaited": [id for id, mark in self.awaited.items() if mark.outcome],
            "awaited_open": records.dump([mark for mark in self.awaited.values() if not mark.outcome]),
            "early": records.dump(list(self._early.values())),
        }

    @classmethod
    def load(cls, document: Mapping[str, Any]) -> "Inbox":
        inbox = cls()
        entries = [records.load(Entry, entry, mark=Mark) for entry in document["open"]]
        early = [Mark.load(mark) for mark in document["early"]]
        inbox.fold(entries, document["cursor"], early, document["marks_cursor"])
        inbox.closing = {entry.seq for entry in entries if entry.mark.closing}
        closed = [Mark(awaited=id, outcome="done") for id in document["awaited"]]
        still_open = [Mark.load(mark) for mark in document.get("awaited_open", ())]
        inbox.awaited = {mark.awaited: mark for mark in (*closed, *still_open)}
        return inbox
