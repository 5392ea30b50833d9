"""`land`: the last step alone, for tasks that have ended. It runs in its caller's process, on any host."""

import asyncio
from pathlib import Path
from typing import NamedTuple

from natsbus.bus.concurrency import to_its_end
from natsbus.bus.host import Host
from natsbus.bus.session import Session
from natsbus.bus.tasks import lookup
from natsbus.core import lifecycle
from natsbus.core.errors import NotFound, Refused
from natsbus.core.finishing import Finishing, Plan, Step
from natsbus.core.inbox import Entry
from natsbus.core.message import Envelope
from natsbus.core.task import NOTE, Status, Task
from natsbus.core.text import quoted
from natsbus.core.views import Landed, Landing
from natsbus.home import checkouts, runs
from natsbus.home.folder import Home
from natsbus.home.pidfile import PidFile
from natsbus.home.runs import LAND, Run
from natsbus.runners import checkout
from natsbus.runners.commits import fetching
from natsbus.runners.finishing import plans, results, sessions, workplace
from natsbus.runners.finishing.steps import Steps
from natsbus.runners.finishing.workplace import Workplace
from natsbus.runners.git import branches, worktrees
from natsbus.runners.git.command import Git
from natsbus.runners.jobs import admission, config

MAX_TASKS = 200


class _Candidate(NamedTuple):
    task: Task
    delegation: Envelope
    commit: str
    branch: str
    folder: Path
    """Its project's folder in the repository that it lands in."""
    plan: Plan


async def land(session: Session, typed: list[str], onto: str | None) -> Landed:
    """Nothing lands unless every task can be tried. One that then fails keeps none of the others back."""
    if not 0 < len(typed) <= MAX_TASKS:
        raise Refused(f"Name from 1 to {MAX_TASKS} tasks to land. `natsbus report` lists those that are ready.")
    if onto is not None:
        branches.check_name(onto)
    home = Home(session.caller, session.host.home.path)
    found = [await _find(session, one) for one in typed]
    tasks = sorted({(task.delegator, task.task_id): task for task in found}.values(), key=lambda task: task.ended_at)
    candidates = [await _candidate(session, home, task, onto) for task in tasks]
    await to_its_end(_clear_leftovers, home)
    landings = [one if isinstance(one, Landing) else await _land(session.host, home, one) for one in candidates]
    return Landed(outcome="done" if all(one.landed for one in landings) else "failed", tasks=landings)


async def _find(session: Session, typed: str) -> Task:
    """The caller's own task, or else any delegator's, as the report lists them all."""
    try:
        return (await lookup.find(session, typed)).task
    except NotFound:
        named_so = await session.host.tasks.everywhere(typed.strip()) if typed.strip() else []
        others = list({task.delegator: task for task in named_so}.values())
        if not others:
            raise
    if len(others) > 1:
        named = ", ".join(f"{task.message_id} of {task.delegator}" for task in others)
        raise Refused(f"Several tasks are called {quoted(typed)}. Name one by its message: {named}.")
    return (await lookup.of_task(session.host, others[0])).task


async def _candidate(session: Session, home: Home, task: Task, onto: str | None) -> _Candidate | Landing:
    """Gives a `Landing` for a task that has nothing to land."""
    host = session.host
    if not task.ending:
        raise Refused(f"{task.task_id} has not ended, so nothing has landed. Wait for it: natsbus wait {task.task_id}")
    if task.status is not Status.DONE:
        return Landing(task_id=task.task_id, note=f"its status is {task.status}")
    delegation = await host.mail.find(task.message_id)
    result = await host.mail.find(task.result_id)
    if delegation is None or result is None or not result.commit:
        return Landing(task_id=task.task_id, note="its result has no commits")

    project = task.box.agent
    code = delegation.options
    ran_here = host.site.holds(task.box)
    is_callers_own = host.site.holds(task.answer_to) and lookup.speaks_for_delegator(session, task)
    if (test := plans.other_test(home, project, code)) and not (ran_here or is_callers_own):
        admission.check(config.load(home), host.site, project, task.answer_to, test)
    folder, branch = await asyncio.to_thread(_place, home, task, onto)
    try:
        await fetching.result(host, result, Git(home.caller, folder))
    except Refused as error:
        raise Refused(f"The repository of {folder} lacks the commits of {task.task_id}. {error}") from None
    plan = Plan(plans.test_for(home, project, code), onto=branch)
    return _Candidate(task, delegation, result.commit, str((result.details or {}).get("branch") or ""), folder, plan)


def _place(home: Home, task: Task, onto: str | None) -> tuple[Path, str]:
    """The repository is the caller's, or outside of any the project's."""
    root = checkouts.root_of(home.caller.folder) if home.caller.folder else None
    try:
        folder = config.jobs_folder(home, config.load(home), task.box.agent)
    except Refused:
        if root is None:
            raise
        folder = root
    if root and checkouts.root_of(folder) != root:
        folder = root
    git = Git(home.caller, folder)
    branch = onto or git.attempt("branch", "--show-current")
    if not branch:
        raise Refused(f"No branch is checked out in {folder}. Name one with --onto.")
    branches.require_room(git, branch)
    return folder, branch


class _CallersPlace(Workplace):
    def _move(self, tip: str, merged: str) -> bool:
        """Only here does a branch move that is checked out."""
        onto = self._plan.onto
        branches.require_room(self._git, onto)
        if folder := branches.checked_out_in(self._git, onto):
            return branches.fast_forward(self._git._replace(folder=folder), onto, tip, merged)
        return branches.move(self._git, onto, tip, merged)


class _NoRecord:
    """The task has ended, and a landing that is cut short is simply asked for again."""

    def save(self, state: Finishing) -> None:
        pass

    async def show(self, step: Step) -> None:
        pass

    async def note(self, step: Step, passed: bool, output: str) -> None:
        pass


async def _land(host: Host, home: Home, one: _Candidate) -> Landing:
    task_id = one.task.task_id
    onto = one.plan.onto
    git = Git(home.caller, one.folder)
    commit = await asyncio.to_thread(branches.tip, git, onto)
    note = f"it was on {onto} already"
    if not await asyncio.to_thread(branches.contains, git, commit, one.commit):
        try:
            state = await _merge_and_test(host, home, one)
        except Refused as error:
            return Landing(task_id=task_id, note=str(error))
        if not state.landed:
            return Landing(task_id=task_id, note=_failure(state, one))
        commit = state.merged
        note = f"`{one.plan.test}` passed" if one.plan.test else "it has no test"
    await _record(host, one)
    await _tidy(host, git, one)
    return Landing(task_id=task_id, landed=onto, commit=commit, note=note)


async def _merge_and_test(host: Host, home: Home, one: _Candidate) -> Finishing:
    name = one.delegation.id
    lock = await asyncio.to_thread(_lock_file(home, name).acquire)
    if lock is None:
        raise Refused("another call is landing it")
    with lock:
        try:
            run = await to_its_end(_check_out, home, one)
            if run.worktree and one.plan.test:
                await checkout.prepare(home, run.worktree, one.task.box.agent)
            variables = home.caller.child_variables(PWD=run.folder)
            place = _CallersPlace(host.seen_from(home), one.delegation, one.plan, run, variables, workplace.execute)
            state = Finishing(Step.LANDING, one.commit, queued_at=host.clock.now())
            return await Steps(one.plan, state, place, _NoRecord(), host.clock.now).run()
        finally:
            await to_its_end(_discard, home, name)


def _root(home: Home, name: str) -> Path:
    return home.path / "runs" / "landing" / name


def _lock_file(home: Home, name: str) -> PidFile:
    root = _root(home, name)
    root.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    return PidFile(root.with_suffix(".lock"))


def _check_out(home: Home, one: _Candidate) -> Run:
    name = one.delegation.id
    planned = worktrees.plan(home.caller, one.folder, _root(home, name), f"natsbus/land-{name}")
    run = Run(LAND, name, str(planned.folder))
    return checkout.check_out(home, run, planned._replace(base=one.commit))


def _discard(home: Home, name: str) -> None:
    """Nobody has worked in the worktree, and its merge can be made again."""
    run = runs.find(home, LAND, name)
    if run and run.worktree:
        worktrees.discard(home.caller, run.worktree)
        worktrees.shared_git(home.caller, run.worktree).attempt("branch", "--delete", "--force", run.worktree.branch)
        runs.forget(home, run)
    _lock_file(home, name).path.unlink(missing_ok=True)


def _clear_leftovers(home: Home) -> None:
    for run in runs.recorded(home, LAND):
        if lock := _lock_file(home, run.name).acquire():
            with lock:
                _discard(home, run.name)


def _failure(state: Finishing, one: _Candidate) -> str:
    onto = one.plan.onto
    if state.conflicts:
        files = results.named(state.conflicts)
        return f"it conflicts with {quoted(onto)} in {files}. To resolve that there: git merge {one.commit}"
    if state.step == Step.BACK:
        return f"merged with {quoted(onto)}, `{one.plan.test}` fails:\n{state.output[-NOTE:]}".strip()
    return state.headline


async def _record(host: Host, one: _Candidate) -> None:
    """The result cannot change. Each host writes only its own tasks and marks."""
    onto = one.plan.onto
    if host.site.holds(one.task.answer_to):
        await host.judge.apply(one.task.answer_to, one.task.task_id, lifecycle.Landed(one.task.result_id, onto))
    elif host.site.holds(one.task.box):
        await host.mail.mark(Entry.of(one.delegation), lambda mark: mark._replace(landed=onto))


async def _tidy(host: Host, git: Git, one: _Candidate) -> None:
    """The task's worker and its own branch are no longer needed."""
    box = one.task.box
    worker = runs.worker_at(host.home, box) if host.site.holds(box) else None
    if worker and not await sessions.has_other_tasks(host, box, one.delegation.id):
        await sessions.dismiss(host, box)
    if one.branch.startswith("natsbus/") and one.branch != one.plan.onto:
        await to_its_end(branches.drop_if_in, git, one.branch, one.plan.onto)
