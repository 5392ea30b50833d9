"""The node's part: it runs the steps for each `done` that a worker or an ordinary session has sent."""

import asyncio
import logging
from contextlib import suppress
from functools import partial
from typing import Any

from natsbus.bus.concurrency import to_its_end
from natsbus.bus.host import Host
from natsbus.bus.mail import sending
from natsbus.bus.mail.drafts import Draft
from natsbus.bus.outages import persist
from natsbus.bus.session import Session
from natsbus.bus.tasks import executing
from natsbus.bus.tasks.executing import AlreadyEnded, Held
from natsbus.core import finishing, rounds
from natsbus.core.address import Address
from natsbus.core.errors import BusError, Refused, Unreadable
from natsbus.core.finishing import Finishing, Impossible, Plan, Step, Submitted
from natsbus.core.inbox import Entry, Mark
from natsbus.core.message import Envelope
from natsbus.core.task import Status
from natsbus.home import runs, submissions
from natsbus.home.folder import Home
from natsbus.home.runs import FINISHING, WORKER, Run
from natsbus.home.submissions import Slot, Submission
from natsbus.runners.finishing import plans, results, workplace
from natsbus.runners.finishing.steps import Steps
from natsbus.runners.finishing.workplace import Workplace
from natsbus.runners.jobs import config, limits
from natsbus.runners.jobs.admission import TIMEOUT_MIN
from natsbus.runners.workers import dismissing

log = logging.getLogger(__name__)

_LOOK_SEC = 0.2
_WATCH_SEC = 1
_FAULT_SEC = 2


async def serve(host: Host) -> None:
    """One executor's results are taken one at a time, since they share its folder."""
    busy: dict[str, asyncio.Task[None]] = {}
    executors: dict[Slot, str] = {}
    async with asyncio.TaskGroup() as group:
        while True:
            busy = {executor: task for executor, task in busy.items() if not task.done()}
            waiting = submissions.waiting(host.home)
            executors = {slot: executors.get(slot) or submissions.load(host.home, slot).executor for slot in waiting}
            for slot, executor in executors.items():
                if executor not in busy:
                    busy[executor] = group.create_task(_take(host, slot))
            await asyncio.sleep(_LOOK_SEC)


async def _take(host: Host, slot: Slot) -> None:
    """After a fault the submission is still there, and is taken again."""
    try:
        await host.ready()
        if delegation := await host.mail.find(slot.delegation_id):
            with suppress(AlreadyEnded, Held):
                await _Result(host, delegation, slot).finish()
        slot.file(host.home).unlink()
        await _forget_if_over(host, slot.delegation_id)
    except Exception as error:
        log.warning("the result of %s waits: %s", slot.delegation_id, error, exc_info=not isinstance(error, BusError))
        await asyncio.sleep(_FAULT_SEC)


async def _forget_if_over(host: Host, delegation_id: str) -> None:
    delegation = await host.mail.find(delegation_id)
    if delegation is None or (await host.mail.peek_mark(delegation.to, delegation_id)).has_ended:
        runs.forget(host.home, Run(FINISHING, delegation_id))


async def forget_ended(host: Host, cutoff: float) -> None:
    """For retention. A task may end while its executor has the work back."""
    waiting = {slot.delegation_id for slot in submissions.waiting(host.home)}
    for run in runs.recorded(host.home, FINISHING):
        if run.name not in waiting:
            await _forget_if_over(host, run.name)


async def has_other_tasks(host: Host, worker: Address, delegation_id: str) -> bool:
    given = [entry for entry in await Session(host, worker).inbox.entries() if entry.delegation and entry.box == worker]
    held = [task for task in await host.tasks.under_way() if task.held and task.box == worker]
    return bool(held) or any(entry.id != delegation_id for entry in given)


async def dismiss(host: Host, worker: Address) -> None:
    """The work has landed, whatever becomes of its worker."""
    try:
        await dismissing.dismiss(Session(host, worker), str(worker))
    except Refused as error:
        log.warning("%s was not dismissed: %s", worker, error)


class _Result:
    """One `done` on its way. Each part of that is safe to repeat."""

    def __init__(self, host: Host, delegation: Envelope, slot: Slot) -> None:
        self._host = host
        self._delegation = delegation
        self._slot = slot
        self._submission: Submission = submissions.load(host.home, slot)
        executor = self._submission.executor
        self._home = Home(host.home.caller._replace(variables=self._submission.variables), host.home.path)
        self._session = Session(host, Address.exact(executor))
        self._worker = runs.find(host.home, WORKER, executor)
        self._run = runs.find(host.home, FINISHING, delegation.id) or Run(FINISHING, delegation.id)

    async def finish(self) -> None:
        delegation = self._delegation
        plan = plans.of_session(delegation)
        if self._worker or self._run.worktree:
            plan = plans.of_runner(delegation, plans.test_for(self._home, delegation.to.agent, delegation.options))
        state = self._run.finishing
        if state.step == Step.BACK and len(state.returns) == self._slot.returns:
            await self._begin(plan)
        while not self._run.finishing.rests:
            try:
                await self._run_steps(plan)
            except limits.Limited as limited:
                await self._wait_out(limited)
        if self._run.finishing.step == Step.BACK:
            await self._send_back()
        else:
            await self._conclude()

    async def _begin(self, plan: Plan) -> None:
        outcome: Submitted | Impossible = Submitted()
        try:
            await asyncio.to_thread(self._settle_place, plan)
        except Unreadable:
            raise
        except Refused as error:
            outcome = Impossible(str(error).removesuffix("."))
        self.save(finishing.after(self._run.finishing, outcome, plan, self._host.clock.now()))

    def _settle_place(self, plan: Plan) -> None:
        delegation = self._delegation
        worker = self._worker
        plans.require_allowed(
            self._home, self._host.site, delegation.sender, self._session.me, delegation.options, worker
        )
        folder = self._submission.folder or str(config.project_folder(self._home, delegation.to.agent, None))
        self._run = self._run._replace(folder=folder, executor=self._submission.executor)
        if worker:
            self._run = self._run._replace(worktree=worker.worktree, before=worker.before)

    async def _run_steps(self, plan: Plan) -> None:
        """If the task ends meanwhile, so do its programs."""
        state = self._run.finishing
        if state.step == Step.COMMIT and plan.steps:
            await self.show(plan.steps[0])
        variables = self._home.caller.child_variables(PWD=self._run.folder)
        execute = partial(workplace.execute, limit_min=TIMEOUT_MIN)
        place = Workplace(self._home, self._delegation, plan, self._run, variables, execute)
        steps = asyncio.create_task(Steps(plan, state, place, self, self._host.clock.now).run())
        try:
            while not (await asyncio.wait([steps], timeout=_WATCH_SEC))[0]:
                mark = await persist(partial(self._host.mail.peek_mark, self._delegation.to, self._delegation.id))
                if mark.has_ended:
                    raise AlreadyEnded.as_marked(mark)
            steps.result()
        finally:
            steps.cancel()
            await asyncio.wait([steps])

    async def _wait_out(self, limited: limits.Limited) -> None:
        """The task stalls as `limited` until one of its reviewers is back."""
        entry = Entry.of(self._delegation)
        while True:
            await asyncio.sleep(_WATCH_SEC)
            limit = limits.standing(self._home, limited.models)
            mark = await self._host.mail.mark(entry, partial(Mark._replace, setback=limit))
            if mark.has_ended:
                raise AlreadyEnded.as_marked(mark)
            if limit is None:
                return

    def save(self, state: Finishing) -> None:
        self._run = self._run._replace(finishing=state)
        runs.save(self._home, self._run)

    async def show(self, step: Step) -> None:
        await persist(partial(executing.show_step, self._host, Entry.of(self._delegation), step))

    async def note(self, step: Step, passed: bool, output: str) -> None:
        await persist(partial(executing.note_check, self._host, Entry.of(self._delegation), step, passed, output))

    async def _send_back(self) -> None:
        """The step is cleared first, so that the task holds the turn which the message begins."""
        state = self._run.finishing
        await executing.show_step(self._host, Entry.of(self._delegation), "", state.headline)
        now = self._host.clock.now()
        notice = rounds.sent_back(self._delegation, self._session.me, state.feedback, len(state.returns), now)
        await self._host.mail.append(notice)

    async def _conclude(self) -> None:
        state = self._run.finishing
        submission = self._submission
        is_workers_last = bool(self._worker and state.landed)
        is_workers_last = is_workers_last and not await has_other_tasks(
            self._host, self._session.me, self._delegation.id
        )
        sentences = [f"{state.status}: {state.headline}."]
        details: dict[str, Any] = {"status": state.status, "verified": state.verified}
        details["attempts"] = len(state.returns) + 1
        if self._worker and self._run.folder:
            self._run = await to_its_end(results.settle_worker, self._home, self._run, is_last=is_workers_last)
        if self._run.work:
            sentences.append(results.described(self._run.work))
            details |= results.details(self._run.work)
        draft = Draft(
            "\n\n".join(filter(None, [" ".join(sentences), state.output, submission.summary])),
            "response",
            details={**(submission.details or {}), **details},
            files=submission.files,
            context_refs=submission.context_refs,
            key=submission.key,
            made_up_key=True,
            status=Status(state.status).value,
            checked=True,
        )
        await sending.deliver(self._session, self._delegation.answer_to, draft, self._delegation)
        if is_workers_last:
            await dismiss(self._host, self._session.me)
