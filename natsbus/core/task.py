"""The one record of a task, which its delegator knows as its wait. `lifecycle.step` decides what becomes of it."""

from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import Any, NamedTuple

from natsbus.core import records, times
from natsbus.core.address import Address
from natsbus.core.code import Code
from natsbus.core.message import Envelope
from natsbus.core.text import cut

DESCRIPTION = 200
"""How many characters of the delegation's text a task keeps."""
NOTE = 2000
"""How many characters of a note a task or a mark keeps."""
AMENDMENTS_KEPT = 100


class Status(StrEnum):
    HELD = "held"
    SENT = "sent"
    IN_PROGRESS = "in_progress"
    ASKED = "asked"
    STALLED = "stalled"
    DONE = "done"
    FAILED = "failed"
    DECLINED = "declined"
    CANCELLED = "cancelled"


ENDED = (Status.DONE, Status.FAILED, Status.DECLINED, Status.CANCELLED)
UNDER_WAY = (Status.SENT, Status.IN_PROGRESS, Status.ASKED, Status.STALLED)

MOVED = "moved"
"""How a round ends when its task goes on with another executor."""


class Reason(StrEnum):
    """Why a task has stalled. Where several reasons hold, the earliest here is the one that is told."""

    OVERDUE = "overdue"
    UNREACHABLE = "unreachable"
    GONE = "gone"
    LIMITED = "limited"
    ERROR = "error"
    BLOCKED = "blocked"
    SILENT = "silent"
    IDLE = "idle"
    UNREAD = "unread"


class Ending(NamedTuple):
    """How a task or a round has ended."""

    status: str
    """One of `ENDED`, or `MOVED`."""
    by: str
    person: bool = False
    result_id: str = ""
    outcome: str = "done"
    """How the delegation is closed, one of `terms.OUTCOMES`."""
    note: str = ""


class Round(NamedTuple):
    """One assignment of a task: the send, or a hand-over. It is named by its delegation."""

    id: str
    to: str
    ending: Ending | None = None
    """Set once another round has taken its place."""
    handed_by: str = ""

    @property
    def box(self) -> Address:
        return Address.exact(self.to)

    def is_for(self, session: Address) -> bool:
        if session.is_the_owner:
            return self.box.is_owners
        return self.box in (session, session.shared_box) and self.handed_by != str(session)


class Earlier(NamedTuple):
    """A task of the same agent that a held task comes after."""

    slug: str
    task_id: str


class Kind(StrEnum):
    RELEASE = "release"
    """Send the delegation that was held."""
    DISCARD = "discard"
    """Drop the delegation that was held."""
    TELL = "tell"
    """Send the delegator a notice."""
    CLOSE = "close"
    """Take a message that is no longer true out of the delegator's inbox."""
    OVERRULE = "overrule"
    """Turn a report that changed nothing into a notice."""
    NOTE = "note"
    """Have a result say that it has crossed an amendment."""


class Effect(NamedTuple):
    """What a change of a task makes necessary. Doing it twice is the same as doing it once."""

    kind: str
    message_id: str
    text: str = ""
    status: str = ""
    reason: str = ""
    by: str = ""
    person: bool = False


class Task(NamedTuple):
    task_id: str
    delegator: str
    description: str
    created: float
    touched: float
    """The last sign of life on the delegator's clock, from which quiet hours are counted."""
    thread_id: str = ""
    rounds: tuple[Round, ...] = ()
    """The last is the present one. Work that was given outside the bus has none."""
    outsider: str = ""
    """Who does such work, in any words."""
    deadline: float = 0
    held: bool = False
    after: tuple[Earlier, ...] = ()
    released_on: str = ""
    """The executor's host, if that releases it in the judge's place."""
    gathered: tuple[str, ...] = ()
    """The tasks, this one among them, whose results wake the delegator together."""
    imported: bool = False
    """An older tool delegated it, so nobody can tell whether it has stalled."""
    code: Code = Code()
    landed: str = ""
    """The branch that `land` has put its work on, after it had ended."""

    last_sign: float = 0
    """When the executor last read the delegation or reported on it, on its own clock."""
    claimed_by: str = ""
    lapsed: bool = False
    """Whether the session that had claimed it is gone, so that it is back in the shared box."""
    step: str = ""
    """The progress that the executor has reported, one of `terms.STATUSES`."""
    step_note: str = ""
    tested: bool = False
    """Whether its executor's host gives it a test, which may be the project's."""
    questions: tuple[str, ...] = ()
    """The ids of the executor's open questions."""
    amendments: tuple[str, ...] = ()
    """The ids of the amendments that the delegator has sent."""

    reason: str = ""
    """Why it has stalled."""
    cause: str = ""
    """Names what has stalled it. The tasks that one cause stops have the same name for it, on every host."""
    resumes_at: float = 0
    """When the limit that has stalled it is reset, if that is known."""
    alert: str = ""
    """The id of the notice that told of the stall or the expiry."""
    ending: Ending | None = None
    ended_at: float = 0
    """When the judge accepted that ending."""
    rearmed: Ending | None = None
    """The ending after which the delegator chose to wait for more."""
    rearms: int = 0

    state: str = "open"
    """Whether the delegator still waits: `open`, `closed` or `expired`."""
    closed_at: float = 0
    note: str = ""
    """What the delegator said as it closed the wait."""

    heard: tuple[str, ...] = ()
    """The ids of the latest messages that have been judged. Each counts once."""
    since: int = 0
    """The sequence of the delegation that opened it. Older mail belongs to an earlier task of this id."""
    notices: int = 0
    """Counts the notices about it, which gives each an id of its own."""
    owed: tuple[Effect, ...] = ()
    """Effects that were stored with their change, and may not have been carried out."""

    @classmethod
    def load(cls, document: Mapping[str, Any]) -> "Task":
        task = records.load(cls, document, after=Earlier, owed=Effect, ending=Ending, rearmed=Ending, code=Code)
        rounds = [records.load(Round, one, ending=Ending) for one in document.get("rounds", ())]
        return task._replace(rounds=tuple(rounds))

    @classmethod
    def of(cls, delegation: Envelope, now: float = 0) -> "Task":
        """The task that a delegation starts, by default at the time that it bears."""
        now = now or times.unstamp(delegation.ts)
        return cls(
            task_id=delegation.task_id or "",
            delegator=str(delegation.answer_to),
            description=cut(delegation.summary, DESCRIPTION),
            created=now,
            touched=now,
            thread_id=delegation.thread_id,
            rounds=(Round(delegation.id, str(delegation.to)),),
            deadline=times.unstamp(delegation.response_by) if delegation.response_by else 0,
            gathered=tuple(delegation.gathered),
            imported=delegation.imported,
            code=Code.load(delegation.code or {}),
            heard=(delegation.id,),
            since=delegation.seq,
        )

    @property
    def status(self) -> Status:
        if self.ending:
            return Status(self.ending.status)
        if self.held:
            return Status.HELD
        if self.reason:
            return Status.STALLED
        if self.questions:
            return Status.ASKED
        if self.begun:
            return Status.IN_PROGRESS
        return Status.SENT

    @property
    def is_gated(self) -> bool:
        """Whether only a result whose work was checked ends it as done."""
        return self.code.is_gate or self.tested

    @property
    def begun(self) -> bool:
        return bool(self.rearmed or (self.last_sign and not self.lapsed))

    @property
    def progress(self) -> str:
        """`status` in the finer words of `waits`. It is empty until the executor has begun."""
        if self.status in (Status.FAILED, Status.DECLINED):
            return "failed"
        if self.ending:
            return "result" if self.status is Status.DONE and self.result_id else "closed"
        if self.questions:
            return "asked"
        if self.rearmed:
            return "in_progress"
        return (self.step or "read") if self.begun else ""

    @property
    def latest_note(self) -> str:
        """What was last said of the work. The text of a good result is not repeated here."""
        if self.ending is None:
            return self.step_note
        return "" if self.status is Status.DONE else self.ending.note

    @property
    def told_of_expiry(self) -> bool:
        """Whether its wait has expired, and no stall has been told since."""
        return self.state == "expired" and not self.cause

    @property
    def finished(self) -> bool:
        """Whether nothing more is to come of it: it has ended, and its delegator has stopped waiting."""
        return self.ending is not None and self.state != "open"

    @property
    def answer_to(self) -> Address:
        """The delegator's address."""
        return Address.exact(self.delegator)

    @property
    def message_id(self) -> str:
        """The present delegation."""
        return self.rounds[-1].id if self.rounds else ""

    @property
    def delegated_to(self) -> str:
        return self.rounds[-1].to if self.rounds else self.outsider

    @property
    def box(self) -> Address:
        """Where the present delegation lies."""
        return self.rounds[-1].box

    @property
    def executor(self) -> str:
        """Who has it: the session that has claimed it, or else whoever it was sent to."""
        if self.claimed_by and not self.lapsed:
            return f"{self.delegated_to}/{self.claimed_by}"
        return self.delegated_to

    @property
    def last_ending(self) -> Ending | None:
        """Its ending, also if the delegator has rearmed its wait since."""
        return self.ending or self.rearmed

    @property
    def result_id(self) -> str:
        return self.ending.result_id if self.ending else ""

    def round(self, message_id: str) -> Round | None:
        return next((one for one in self.rounds if one.id == message_id), None)

    def round_of(self, session: Address) -> Round | None:
        """The latest round that was given to a session."""
        own = [one for one in self.rounds if one.is_for(session)]
        return own[-1] if own else None

    def ending_of(self, one: Round) -> Ending | None:
        return one.ending or self.ending

    def bars_hand_over(self, one: Round) -> Ending | None:
        """The ending for which a round cannot be handed over. Work that is done stays done through a rearm."""
        is_done = self.rearmed is not None and self.rearmed.status == Status.DONE
        return self.ending_of(one) or (self.rearmed if is_done else None)

    def readdressed(self, move: Callable[[Address], Address]) -> "Task":
        """The task on a host that has taken another name."""

        def moved(address: str) -> str:
            return address and str(move(Address.exact(address)))

        def by_moved(ending: Ending | None) -> Ending | None:
            return ending and ending._replace(by=moved(ending.by))

        return self._replace(
            delegator=moved(self.delegator),
            rounds=tuple(
                Round(one.id, moved(one.to), by_moved(one.ending), moved(one.handed_by)) for one in self.rounds
            ),
            ending=by_moved(self.ending),
            rearmed=by_moved(self.rearmed),
        )

    def overdue(self, now: float) -> bool:
        return 0 < self.deadline <= now
