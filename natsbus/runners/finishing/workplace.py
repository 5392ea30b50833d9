"""What each step does with git and with programs."""

import asyncio
import shutil
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from natsbus.bus.concurrency import to_its_end
from natsbus.bus.host import Host
from natsbus.bus.outages import persist
from natsbus.core import finishing, ids
from natsbus.core.errors import Refused
from natsbus.core.finishing import Committed, Conflicted, Finishing, NoVerdict, Passed, Plan, Rejected, Step
from natsbus.core.message import Envelope
from natsbus.core.text import as_on_screen
from natsbus.home import projects
from natsbus.home.runs import Run, Worktree
from natsbus.runners import environment
from natsbus.runners.finishing import ignored, queue, results, review
from natsbus.runners.git import branches, merges, worktrees
from natsbus.runners.git.command import Git
from natsbus.runners.jobs import config, limits, words
from natsbus.runners.jobs.admission import TIMEOUT_MIN
from natsbus.runners.jobs.running.program import Program, running

_POLL_SEC = 0.05


class Command(NamedTuple):
    step: Step
    words: Sequence[str]
    folder: Path
    variables: Mapping[str, str]
    stdin: str = ""
    client: str = ""
    """The agent client whose JSON it prints."""


Execute = Callable[[Command], Awaitable[Program]]


async def execute(command: Command) -> Program:
    started = running(command.words, command.folder, command.variables, command.stdin, client=command.client)
    async with within(TIMEOUT_MIN, command.step), started as program:
        pass  # Leaving the block waits for the program.
    return program


@asynccontextmanager
async def within(limit_min: float, step: Step) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(limit_min * 60):
            yield
    except TimeoutError:
        program = "reviewer" if step == Step.REVIEW else "test"
        raise Refused(f"timed out after {limit_min:g} minutes, while the {program} ran") from None


class Workplace:
    def __init__(
        self, host: Host, delegation: Envelope, plan: Plan, run: Run, variables: Mapping[str, str], execute: Execute
    ) -> None:
        """`run` says where the work lies, and `variables` are those of its test."""
        self._host = host
        self._home = host.home
        self._delegation = delegation
        self._plan = plan
        self._run = run
        self._variables = environment.inside(run.worktree, variables)
        self._execute = execute
        self._git = Git(host.home.caller, run.worktree.root if run.worktree else run.folder)
        self._title = results.title(delegation)
        self.set_aside: list[str] = []
        """The commits, on no branch, with what was in the worktree and is no part of the work."""

    @property
    def _worktree(self) -> Worktree:
        if self._run.worktree is None:
            raise Refused("it has no worktree, which a review and a landing need")
        return self._run.worktree

    async def commit(self, state: Finishing) -> Committed | Conflicted:
        """Commit what the executor has left in its worktree, and say whether it has changed anything."""
        return await to_its_end(self._commit, state)

    def _commit(self, state: Finishing) -> Committed | Conflicted:
        git = self._git
        before = self._run.before
        worktree = self._run.worktree
        if not Path(self._run.folder).is_dir():
            raise Refused(f"its folder {self._run.folder} is gone")
        if worktree is None:
            return Committed(changed=not before or worktrees.fingerprint(git) != before)
        ignored.bring_back(worktree)
        if unresolved := merges.with_markers(git, state.conflicts, (state.commit, state.tip)):
            merges.reopen(git, state.commit, state.tip)
            return Conflicted(unresolved)
        if state.conflicts:
            merges.commit_resolution(git, f"Land {self._title}")
        try:
            worktrees.commit_all(git.caller, worktree, self._title)
            flaw = worktrees.uncommitted(git.caller, worktree)
        except Refused as error:
            flaw = str(error).rstrip(".")
        commit = git.commit_of("HEAD") or ""
        sent_back = worktree.carried if self._delegation.options.rework else ""
        changed = git.attempt("diff-tree", "--quiet", before or sent_back or worktree.base, commit) is None
        return Committed("", True, flaw) if flaw else Committed(commit, changed)

    async def head(self) -> str:
        return await asyncio.to_thread(self._git.commit_of, "HEAD") or ""

    async def test(self, step: Step, commit: str) -> Passed | Rejected:
        """Run the test, and take out of the worktree what has changed meanwhile."""
        outcome = await self._test_commit(step) if commit else await self._test(step)
        # A worker may have edited meanwhile, and the test must be about the commit.
        if await self._tidy(commit) and self._run.executor:
            outcome = await self._test_commit(step)
            await self._tidy(commit)
        # What was merged in may need more than was prepared, such as a new dependency.
        prepare = projects.commands(self._home, self._delegation.to.agent).prepare
        if step == Step.LANDING and isinstance(outcome, Rejected) and prepare:
            outcome = await self._test_commit(step, prepare)
            await self._tidy(commit)
        return outcome

    async def _test_commit(self, step: Step, prepare: str = "") -> Passed | Rejected:
        try:
            hidden = await to_its_end(ignored.hide, self._git, self._worktree)
            if prepare:  # Whether it has helped, the test says.
                await self._execute(Command(step, words.split(prepare), Path(self._run.folder), self._variables))
            outcome = await self._test(step)
            if isinstance(outcome, Passed) and not self._run.executor:  # A worker may have written meanwhile.
                await to_its_end(ignored.drop_new, self._git, self._worktree)
        finally:
            await to_its_end(ignored.bring_back, self._worktree)
        if hidden and isinstance(outcome, Rejected):
            remark = f"The test ran without what git ignores, since no commit holds that: {results.named(hidden)}."
            return outcome._replace(output=f"{outcome.output}\n\n{remark}".strip())
        return outcome

    async def _test(self, step: Step) -> Passed | Rejected:
        command = Command(step, words.split(self._plan.test), Path(self._run.folder), self._variables)
        program = await self._execute(command)
        output = as_on_screen(program.output)
        return Rejected(program.fault, output) if program.fault else Passed(output)

    async def _tidy(self, commit: str) -> bool:
        """True if something was set aside. New commits are the executor's, and stay."""
        return bool(commit) and await self.head() == commit and await self._restore(commit)

    async def _restore(self, commit: str) -> bool:
        set_aside = await to_its_end(merges.restore, self._git, self._worktree, commit)
        if set_aside:
            self.set_aside.append(set_aside)
        return bool(set_aside)

    async def review(self, commit: str) -> Passed | Rejected | NoVerdict:
        """Ask the first reviewer that no limit stops. Raises `Limited` if there is none."""
        refused: set[str] = set()
        while True:
            model = limits.choose(self._home, config.model_names(self._plan.review), refused)
            asked_at = time.time()
            program = await self._ask(model, commit)
            if program.limit is None:
                limits.note_answer(self._home, model, asked_at)
                break
            limits.take_out(self._home, model, program.limit)
            refused.add(model)
        if program.fault:
            return NoVerdict(program.fault, as_on_screen(program.output))
        return finishing.verdict(as_on_screen(program.stdout))

    async def _ask(self, model: str, commit: str) -> Program:
        """The reviewer has a checkout of its own."""
        settings = config.load(self._home)
        git = self._git
        tip = await self.tip() if self._plan.onto else ""
        earlier_task = "" if self._delegation.options.rework else self._run.before
        base = await asyncio.to_thread(merges.own_base, git, earlier_task or self._worktree.base, commit, tip)
        amendments = await persist(partial(review.amendments, self._host, self._delegation))
        prompt = await asyncio.to_thread(review.prompt, git, self._delegation, amendments, base, commit)
        root = review.checkout_of(self._home, self._delegation.id)
        folder = root / self._worktree.inside
        variables = {**self._variables, **review.identity(self._delegation), "PWD": str(folder)}
        variables = settings.restrained(model, variables)
        command = Command(Step.REVIEW, settings.command(model), folder, variables, prompt, settings.client_of(model))
        try:
            await to_its_end(worktrees.make_scratch, git.caller, self._worktree, root, commit)
            return await self._execute(command)
        finally:
            await to_its_end(worktrees.remove_scratch, git.caller, self._worktree, root)

    @asynccontextmanager
    async def turn(self, queued_at: float) -> AsyncIterator[None]:
        """Wait for the work's turn in its branch's queue, and keep that until the block ends."""
        branch = ids.digest(f"{self._worktree.repository}\0{self._plan.onto}", 16)
        with queue.ticket(self._home.path / "runs" / "landing" / branch, self._delegation.id, queued_at) as take_turn:
            while not take_turn():
                await asyncio.sleep(_POLL_SEC)
            yield

    async def tip(self) -> str:
        """Where the branch stands. It is empty if the branch is new."""
        return await asyncio.to_thread(branches.tip, self._git, self._plan.onto)

    async def contains(self, tip: str, commit: str) -> bool:
        return await asyncio.to_thread(branches.contains, self._git, tip, commit)

    async def merge(self, commit: str, tip: str) -> str | Conflicted:
        """Merge in the worktree, which has all that the test needs. What an earlier try has left there goes first."""
        await self._restore(commit)
        return await to_its_end(merges.merge, self._git, commit, tip, f"Land {self._title}")

    async def move(self, tip: str, merged: str) -> bool:
        """Move the branch, unless it has left that tip."""
        return await to_its_end(self._move, tip, merged)

    def _move(self, tip: str, merged: str) -> bool:
        branches.require_free(self._git, self._plan.onto, by_tool=self._delegation.options.by_tool)
        return branches.move(self._git, self._plan.onto, tip, merged)


def require_program(command: str, folder: Path, variables: Mapping[str, str]) -> None:
    """Refuse a test that could not even start, so that no model is paid for work that can never be done."""
    program = words.split(command)[0]
    if "/" not in program and not shutil.which(program, path=variables.get("PATH")):
        raise Refused(f"cannot run {program}: there is no such program. Check the command and the PATH")
    if "/" in program and not (folder / program).exists():
        raise Refused(f"cannot run {program}: there is no such file in {folder}. Check the command")
