"""What has been done to a message. A delegation's mark is also where its executor reports."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from natsbus.core import records
from natsbus.core.setback import Setback
from natsbus.core.usage import Usage, by_model

NO_RESULT = "closed"
"""A mark's verdict when the executor has closed its delegation and sent no result."""


class Mark(NamedTuple):
    """What has happened to one message on its recipient's host. Sessions are named by their slugs."""

    seq: int = 0
    awaited: str = ""
    """In place of `seq`, the id of a message that a wiped or damaged host is about to be given again."""
    woken: tuple[str, ...] = ()
    woken_at: float = 0
    told: tuple[str, ...] = ()
    """The sessions whose models have been shown its line. A wake that is only a fixed line shows nothing."""
    read: tuple[str, ...] = ()
    read_at: float = 0
    closing: tuple[str, ...] = ()
    """A reply's id and an outcome: the message is closed as soon as that reply is stored."""
    outcome: str = ""
    closed_at: float = 0
    imported_closed: bool = False
    """The older tool had closed it, and an import only copied that."""
    overruled: str = ""
    """For a result that came too late, what its reader is told of that."""
    shown: bool = False
    """For a failure, whether a caller that waited for its task has been given it."""
    crossed: str = ""
    """The same for a result that has crossed an amendment."""
    fetched: bool = False
    """For a message that brings commits, whether they are in place or cannot come."""
    fetch_note: str = ""
    """What its reader is told of that, if anything."""

    status: str = ""
    note: str = ""
    steps: tuple[tuple[str, float], ...] = ()
    """Each status with its time, for followers that are too slow to see every write."""

    # The rest is a delegation's: what its executor reports, and how its round has ended.
    claimed_by: str = ""
    claim_life: int = 0
    """Which life of its session made the claim. A later life does not inherit it."""
    runner: str = ""
    """The kind of runner that has queued or claimed it. It is empty for a session."""
    run: Mapping[str, Any] | None = None
    """What a runner says of its work."""
    tested: bool = False
    """Whether this host gives it a test, which may be the project's."""
    setback: Setback | None = None
    """The limit for which a runner lets the work wait."""
    step: str = ""
    """What natsbus is doing with the work that its executor calls done: `test`, `review` or `landing`."""
    checks: tuple[Mapping[str, Any], ...] = ()
    """Each run of such a step: the `step`, whether it `passed`, its time as `at`, and the end of its `output`."""
    landed: str = ""
    """As a task's `landed`, for one whose judge is on another host."""
    refused: bool = False
    """The runner of its box has left it to the sessions."""
    active_at: float = 0
    """When the executor last read the delegation, reported on it, asked, or read an answer."""
    asked_by: str = ""
    """The executor that waits for the answer to its question."""
    amendments: tuple[str, ...] = ()
    """The ids of the amendments that the executor has read."""
    idle: bool = False
    """The executor has used up its stop holds since `active_at`."""
    released: bool = False
    """It was held, and the executor's host has delivered it."""
    stalled: str = ""
    cause: str = ""
    """As a task's `reason` and `cause`. The executor's host finds them while the judge is out of reach."""
    verdict: str = ""
    """One of `task.ENDED`, `task.MOVED` or `NO_RESULT`."""
    finisher: str = ""
    rearms: int = 0
    """How often its task had been rearmed before that verdict. An earlier verdict cannot replace it."""

    usage: tuple[Usage, ...] = ()
    """The tokens that this round has taken, for each model."""
    counted: str = ""
    """Names the last addition to `usage`, so that a repeat adds nothing."""

    @classmethod
    def load(cls, document: Mapping[str, Any]) -> "Mark":
        return records.load(cls, document, usage=Usage, setback=Setback)

    def with_usage(self, usages: Iterable[Usage], key: str) -> "Mark":
        return self if key == self.counted else self._replace(usage=by_model([*self.usage, *usages]), counted=key)

    def with_wake(self, slug: str, now: float) -> "Mark":
        if slug in self.woken:
            return self
        return self._replace(woken=(*self.woken, slug), woken_at=self.woken_at or now)

    def with_telling(self, slug: str) -> "Mark":
        if slug in self.told:
            return self
        return self._replace(told=(*self.told, slug))

    def with_read(self, slug: str, now: float) -> "Mark":
        if slug in self.read:
            return self
        return self._replace(read=(*self.read, slug), read_at=self.read_at or now)

    def unknown_to(self, slug: str) -> "Mark":
        """As if the session had never heard of the message."""

        def others(slugs: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(other for other in slugs if other != slug)

        return self._replace(woken=others(self.woken), told=others(self.told), read=others(self.read))

    def with_claim(self, slug: str, life: int, runner: str = "") -> "Mark":
        if self.claim == (slug, life):
            return self
        # Forgetting the wakes lets a lapsed claim wake everybody again.
        return self._replace(claimed_by=slug, claim_life=life, runner=runner, woken=(), told=(), asked_by="")

    def with_sign_of_life(self, now: float) -> "Mark":
        """The judge orders an executor's reports by this time, so it rises even if the clock steps back."""
        return self._replace(active_at=max(now, self.active_at + 0.001), idle=False).with_stall("", "")

    def with_status(self, status: str, note: str, now: float) -> "Mark":
        steps = self.steps if status == self.status else (*self.steps, (status, now))
        return self._replace(status=status, note=note, steps=steps)

    def with_stall(self, reason: str, cause: str) -> "Mark":
        return self._replace(stalled=reason, cause=cause)

    def with_close(self, outcome: str, now: float) -> "Mark":
        if self.outcome:
            return self
        return self._replace(outcome=outcome, closed_at=now, closing=(), asked_by="", idle=False, step="")

    @property
    def claim(self) -> tuple[str, int]:
        return self.claimed_by, self.claim_life

    @property
    def finishing(self) -> bool:
        """Whether a session has said that it is done, and can only wait for the steps that follow."""
        return bool(self.step) and not self.runner

    @property
    def has_ended(self) -> bool:
        return self.verdict not in ("", NO_RESULT)

    @property
    def state(self) -> str:
        """Where the message stands in lists of mail."""
        if self.outcome:
            return self.verdict or ("failed" if self.status == "failed" else "done")
        return self.status or "pending"

    @property
    def progress(self) -> str:
        if self.outcome:
            return "failed" if self.state in ("failed", "declined") else "closed"
        if self.asked_by:
            return "asked"
        if self.status:
            return self.step or self.status
        if self.read:
            return "read"
        return "woken" if self.woken_at else "delivered"


def furthest(marks: Iterable[Mark]) -> Mark:
    """Of several hosts' marks on one message, the one that has come furthest. Among equals it is the first."""
    return max(
        marks, key=lambda mark: (bool(mark.outcome), bool(mark.closing), mark.active_at or mark.read_at), default=Mark()
    )
