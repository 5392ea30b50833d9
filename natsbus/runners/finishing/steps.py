"""Running the steps. Each state is stored before its step begins, and each step is safe to repeat."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from natsbus.bus.tasks.executing import Held
from natsbus.core import finishing
from natsbus.core.errors import Refused, StoreFull, Unreadable
from natsbus.core.finishing import (
    Committed,
    Conflicted,
    Finishing,
    Impossible,
    MovedOn,
    NoVerdict,
    Outcome,
    Passed,
    Plan,
    Rejected,
    Step,
)
from natsbus.core.lifecycle import NotNow
from natsbus.core.text import printable

_MERGES = 5
"""How often one landing starts again because somebody has moved the branch."""


class Place(Protocol):
    """Where one task's work lies. `Workplace` is the real one, and explains each call."""

    async def commit(self, state: Finishing) -> Committed | Conflicted: ...
    async def head(self) -> str: ...
    async def test(self, step: Step, commit: str) -> Passed | Rejected: ...
    async def review(self, commit: str) -> Passed | Rejected | NoVerdict: ...
    def turn(self, queued_at: float) -> AbstractAsyncContextManager[None]: ...
    async def tip(self) -> str: ...
    async def contains(self, tip: str, commit: str) -> bool: ...
    async def merge(self, commit: str, tip: str) -> str | Conflicted: ...
    async def move(self, tip: str, merged: str) -> bool: ...


class Record(Protocol):
    """Where the steps are written down."""

    def save(self, state: Finishing) -> None:
        """Keep the state through a crash."""

    async def show(self, step: Step) -> None:
        """Show the step as the task's progress. Raises `AlreadyEnded` if the task is no longer this executor's."""

    async def note(self, step: Step, passed: bool, output: str) -> None:
        """Keep the outcome of a step where every host can read it."""


class Steps:
    def __init__(self, plan: Plan, state: Finishing, place: Place, record: Record, now: Callable[[], float]) -> None:
        self._plan = plan
        self._state = state
        self._place = place
        self._record = record
        self._now = now

    async def run(self) -> Finishing:
        """Go on until the work has ended, or is to go back to its executor."""
        while not self._state.rests:
            step = Step(self._state.step)
            try:
                outcome = await self._run_step(step)
            except (NotNow, Held, Unreadable, StoreFull):  # The task is over, or has to wait.
                raise
            except Refused as error:
                outcome = Impossible(printable(str(error)).removesuffix("."))
            except OSError as error:
                outcome = Impossible(f"its {step} met a fault of the system: {error}")
            self._reach(finishing.after(self._state, outcome, self._plan, self._now()))
            await self._note(step, outcome)
        return self._state

    def _reach(self, state: Finishing) -> None:
        self._record.save(state)
        self._state = state

    async def _run_step(self, step: Step) -> Outcome:
        commit = self._state.commit
        if step == Step.COMMIT:
            return await self._place.commit(self._state)
        if step == Step.LANDING:
            return await self._land()
        await self._record.show(step)
        outcome = await (self._place.test(step, commit) if step == Step.TEST else self._place.review(commit))
        return MovedOn() if await self._has_moved_on() else outcome

    async def _has_moved_on(self) -> bool:
        """A worker may commit while the steps run."""
        state = self._state
        return bool(state.commit) and await self._place.head() not in (state.commit, state.merged)

    async def _land(self) -> Outcome:
        if await self._has_landed():
            return Passed()
        await self._record.show(Step.LANDING)
        async with self._place.turn(self._state.queued_at):
            for _ in range(_MERGES):
                outcome = await self._try_to_land()
                if outcome is not None:
                    return outcome
        return Impossible(f"it has not landed: somebody moved {self._plan.onto} during each of {_MERGES} merges")

    async def _has_landed(self) -> bool:
        """A crash may have come between the move of the branch and its record."""
        merged = self._state.merged
        return bool(merged) and await self._place.contains(await self._place.tip(), merged)

    async def _try_to_land(self) -> Outcome | None:
        """Gives None if the branch has moved meanwhile."""
        place = self._place
        if await self._has_moved_on():
            return MovedOn()
        tip = await place.tip()
        merged = await place.merge(self._state.commit, tip)
        if isinstance(merged, Conflicted):
            self._reach(self._state._replace(tip=tip, merged=""))
            return merged
        self._reach(self._state._replace(tip=tip, merged=merged))
        outcome: Passed | Rejected = Passed()
        if self._plan.test and merged not in (self._state.tested, tip):
            outcome = await place.test(Step.LANDING, merged)
        if await self._has_moved_on():
            return MovedOn()
        if isinstance(outcome, Rejected):
            return outcome
        await self._record.show(Step.LANDING)  # A task that was cancelled meanwhile must not land.
        return outcome if await place.move(tip, merged) else None

    async def _note(self, step: Step, outcome: Outcome) -> None:
        match outcome:
            case Passed():
                await self._record.note(step, True, outcome.output)
            case Rejected() | NoVerdict():
                await self._record.note(step, False, outcome.output)
            case Conflicted():
                await self._record.note(Step.LANDING, False, "\n".join(["Conflicts:", *outcome.files]))
            case Impossible() if step != Step.COMMIT:
                await self._record.note(step, False, outcome.why)
