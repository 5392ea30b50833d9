"""What follows an executor's `done`: its work is committed, tested, reviewed and landed, or goes back to it.

`after` decides that, with no I/O and no clock. The executor's host runs the steps, and stores each state that it gives.
"""

from enum import StrEnum
from typing import NamedTuple, assert_never

from natsbus.core.task import NOTE, Status
from natsbus.core.text import counted, listed, quoted

RETURNS = 2
"""How often each step may send the work back."""
TRIES = RETURNS + 1
_FILES_NAMED = 50


class Step(StrEnum):
    COMMIT = "commit"
    TEST = "test"
    REVIEW = "review"
    LANDING = "landing"
    BACK = "back"
    """The executor has the work."""
    ENDED = "ended"


class Plan(NamedTuple):
    """What one task's work has to pass."""

    test: str = ""
    test_is_named: bool = False
    """Whether the task names it. The project's test applies only to work that has changed something."""
    review: str = ""
    onto: str = ""
    is_bug: bool = False

    @property
    def steps(self) -> list[Step]:
        chosen = {Step.TEST: self.test, Step.REVIEW: self.review, Step.LANDING: self.onto}
        return [step for step, option in chosen.items() if option]


class Finishing(NamedTuple):
    """How far one task's work has come."""

    step: str = Step.BACK
    commit: str = ""
    """The work. It is empty for work outside a worktree, which is tested where it lies."""
    changed: bool = True
    tested: str = ""
    """The last commit whose test has passed."""
    returns: tuple[str, ...] = ()
    """The steps that have sent the work back."""
    silences: int = 0
    """How many reviews of this commit gave no verdict."""
    restarts: int = 0
    """How often new commits have made the steps begin again, since the executor said that it was done."""

    queued_at: float = 0
    tip: str = ""
    """Where the branch stood when the work was last merged with it. It is empty for a new branch."""
    merged: str = ""
    """The commit that the branch is to move to."""
    conflicts: tuple[str, ...] = ()
    """The files that the executor has to resolve."""

    status: str = ""
    verified: bool = False
    landed: str = ""
    """The branch that it has landed on."""
    headline: str = ""
    """How it has ended, or what its executor is to do."""
    output: str = ""
    """What the step printed that stopped it."""

    @property
    def rests(self) -> bool:
        """Whether no step is to run."""
        return self.step in (Step.BACK, Step.ENDED)

    @property
    def feedback(self) -> str:
        return f"{self.headline}\n\n{self.output}".strip()

    @property
    def may_have_landed(self) -> bool:
        return bool(self.landed) or (self.step == Step.LANDING and bool(self.merged))


class Submitted(NamedTuple):
    """The executor says that it is done."""


class MovedOn(NamedTuple):
    """More was committed while a step ran, so what that has found is about other work."""


class Committed(NamedTuple):
    commit: str = ""
    changed: bool = True
    flaw: str = ""
    """Why no commit holds all of a worktree's work."""


class Passed(NamedTuple):
    output: str = ""


class Rejected(NamedTuple):
    """The test has failed, or the reviewer wants changes."""

    fault: str
    output: str = ""


class NoVerdict(NamedTuple):
    fault: str
    output: str = ""


class Conflicted(NamedTuple):
    """The merge has conflicts, or their markers are still there."""

    files: tuple[str, ...]


class Impossible(NamedTuple):
    """The step cannot be run, or the executor has given up."""

    why: str


Outcome = Submitted | MovedOn | Committed | Passed | Rejected | NoVerdict | Conflicted | Impossible


def after(state: Finishing, outcome: Outcome, plan: Plan, now: float) -> Finishing:
    """The state once its present step has had an outcome."""
    match outcome:
        case Submitted():
            return _anew(state, restarts=0)
        case MovedOn() if state.restarts < RETURNS:
            return _anew(state, state.restarts + 1)
        case MovedOn():
            return _failed(state, f"its worktree got new commits each of the {TRIES} times that it was checked")
        case Committed():
            return _committed(state, outcome, plan, now)
        case Passed():
            tested = state.commit if state.step == Step.TEST else state.tested
            return _next(state._replace(tested=tested), plan, now)
        case Rejected():
            return _rejected(state, outcome, plan)
        case NoVerdict():
            return _without_verdict(state, outcome, plan)
        case Conflicted():
            return _conflicted(state, outcome.files, plan)
        case Impossible():
            return _failed(state, outcome.why)
    assert_never(outcome)


def _anew(state: Finishing, restarts: int) -> Finishing:
    return state._replace(step=Step.COMMIT, merged="", silences=0, restarts=restarts, headline="", output="")


def _committed(state: Finishing, work: Committed, plan: Plan, now: float) -> Finishing:
    state = state._replace(commit=work.commit, changed=work.changed, conflicts=())
    needs_commit = [step for step in plan.steps if step != Step.TEST]
    if work.flaw and needs_commit:
        advice = f"Your worktree cannot be committed: {work.flaw}. Put that right, and stay on its own branch."
        return _send_back(state, needs_commit[0], advice, f"its worktree cannot be committed: {work.flaw}")
    if work.changed:
        return _next(state, plan, now)
    if needs_commit or plan.is_bug:
        return _failed(state, "it changed nothing")
    return _next(state, plan, now) if plan.test_is_named else _done(state, plan)


def _next(state: Finishing, plan: Plan, now: float) -> Finishing:
    order = list(Step)
    later = [step for step in plan.steps if order.index(step) > order.index(Step(state.step))]
    if not later:
        return _done(state, plan)
    return state._replace(step=later[0], queued_at=now)


def _rejected(state: Finishing, rejected: Rejected, plan: Plan) -> Finishing:
    step = Step(state.step)
    attempts = counted(TRIES, "attempt")
    if step == Step.REVIEW:
        advice = f"The reviewer ({plan.review}) asks for changes:"
        failure = f"the reviewer ({plan.review}) still asks for changes after {attempts}"
    elif step == Step.LANDING:
        advice = f"{plan.onto} is now merged into your work, and with it `{plan.test}` {rejected.fault}:"
        failure = f"it has not landed after {attempts}: merged with {plan.onto}, `{plan.test}` fails"
    else:
        advice = f"`{plan.test}` {rejected.fault}:"
        failure = f"`{plan.test}` still fails after {attempts}"
    return _send_back(state, step, advice, failure, rejected.output)


def _without_verdict(state: Finishing, silence: NoVerdict, plan: Plan) -> Finishing:
    """That is no fault of the executor's, so the reviewer is asked again."""
    if state.silences < RETURNS:
        return state._replace(silences=state.silences + 1)
    why = f"the reviewer ({plan.review}) gave no verdict in {TRIES} runs: it {silence.fault}"
    return _failed(state, why, silence.output)


def _conflicted(state: Finishing, files: tuple[str, ...], plan: Plan) -> Finishing:
    named = listed([quoted(file) for file in files], _FILES_NAMED)
    advice = (
        f"Your work conflicts with {plan.onto}, and your worktree is in the middle of that merge. Resolve {named}, "
        "so that both sides' changes work and no conflict marker is left. A file with no markers is binary, or "
        "one side has deleted or moved it. Only edit the files: natsbus commits them as you leave them."
    )
    failure = f"it has not landed after {counted(TRIES, 'attempt')}: it conflicts with {plan.onto} in {named}"
    return _send_back(state._replace(conflicts=state.conflicts or files), Step.LANDING, advice, failure)


def _send_back(state: Finishing, step: Step, advice: str, failure: str, output: str = "") -> Finishing:
    if state.returns.count(step) >= RETURNS:
        return _failed(state, failure, output)
    return state._replace(step=Step.BACK, returns=(*state.returns, step), headline=advice, output=output)


def _failed(state: Finishing, why: str, output: str = "") -> Finishing:
    return state._replace(step=Step.ENDED, status=Status.FAILED, headline=why, output=output[-NOTE:])


def _done(state: Finishing, plan: Plan) -> Finishing:
    if not state.changed:
        sentences = ["unverified, since it changed nothing"]
    elif plan.test:
        sentences = [f"verified, `{plan.test}` passed on attempt {state.returns.count(Step.TEST) + 1} of {TRIES}"]
    else:
        sentences = ["unverified, since no test command was given"]
    if plan.review:
        sentences.append(f"The reviewer ({plan.review}) approved it")
    if plan.onto:
        sentences.append(f"It has landed on {plan.onto}")
    done = state._replace(step=Step.ENDED, status=Status.DONE, headline=". ".join(sentences))
    return done._replace(verified=state.changed and bool(plan.test), landed=plan.onto)


def verdict(answer: str) -> Passed | Rejected | NoVerdict:
    """What a reviewer's answer says. Only its last line counts, which may be marked up."""
    notes, _, last_line = answer.strip().rpartition("\n")
    word = last_line.strip(" \t*_`.")
    if word == "APPROVE":
        return Passed(answer)
    if word == "CHANGES":
        return Rejected("asks for changes", notes.strip() or "It gave no notes.")
    return NoVerdict("did not end with APPROVE or CHANGES", answer)
