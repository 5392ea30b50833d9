"""The node's part: it runs the steps for each `done` that a worker or an ordinary session has sent."""

import asyncio
import logging
from contextlib import suppress
from functools import partial

from natsbus.bus.concurrency import to_its_end
from natsbus.bus.host import Host
from natsbus.bus.mail import sending
from natsbus.bus.mail.drafts import Draft
from natsbus.bus.outages import pausing_at_faults, persist
from natsbus.bus.session import Session
from natsbus.bus.tasks import executing
from natsbus.bus.tasks.executing import AlreadyEnded, Held
from natsbus.core import finishing, rounds, times
from natsbus.core.address import Address
from natsbus.core.errors import Refused, Unreadable
from natsbus.core.finishing import Finishing, Impossible, Step, Submitted
from natsbus.core.inbox import Entry
from natsbus.core.mark import Mark
from natsbus.core.message import Envelope
from natsbus.core.presence import WORKING
from natsbus.core.task import Status
from natsbus.home import runs, submissions
from natsbus.home.folder import Home
from natsbus.home.runs import FINISHING, WORKER, Run
from natsbus.home.submissions import Slot, Submission
from natsbus.runners.commits import delivery
from natsbus.runners.finishing import plans, results, review, workplace
from natsbus.runners.finishing.steps import Steps
from natsbus.runners.finishing.workplace import Workplace
from natsbus.runners.jobs import config, limits
from natsbus.runners.jobs.running.program import Program
from natsbus.runners.workers import dismissing

log = logging.getLogger(__name__)

_LOOK_SEC = 0.2
_WATCH_SEC = 1
_LAST_TURN_SEC = 10
_SET_ASIDE = "What changed in the worktree during the checks is no part of the work, and is kept on no branch as"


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
    async with pausing_at_faults(log, f"the result of {slot.delegation_id} waits"):
        await host.ready()
        if delegation := await host.mail.find(slot.delegation_id):
            with suppress(AlreadyEnded, Held):
                await _Result(host, delegation, slot).finish()
        slot.file(host.home).unlink()
        await _forget_if_over(host, slot.delegation_id)


async def _forget_if_over(host: Host, delegation_id: str) -> None:
    delegation = await host.mail.find(delegation_id)
    run = runs.find(host.home, FINISHING, delegation_id)
    if run and (delegation is None or (await host.mail.peek_mark(delegation.to, delegation_id)).has_ended):
        await to_its_end(review.discard_checkout, host.home, run)
        runs.forget(host.home, run)


async def forget_ended(host: Host, cutoff: float) -> None:
    """For retention. A task may end while its executor has the work back."""
    waiting = {slot.delegation_id for slot in submissions.waiting(host.home)}
    for run in runs.recorded(host.home, FINISHING):
        if run.name not in waiting:
            await _forget_if_over(host, run.name)


async def has_other_tasks(host: Host, worker: Address, delegation_id: str) -> bool:
    inbox = await Session(host, worker).inbox.catch_up()
    given = [entry for entry in inbox.open.values() if entry.delegation and entry.box == worker]
    held = [task for task in await host.tasks.under_way() if task.held and task.box == worker]
    # The copy of a task whose judge is away stays held, although this host has released it.
    undelivered = [task for task in held if not await host.mail.find(task.message_id)]
    return bool(undelivered) or any(entry.id != delegation_id for entry in given)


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
        self._remark = ""

    async def finish(self) -> None:
        state = self._run.finishing
        if state.step != Step.ENDED:
            await self._require_open()
        if state.step == Step.BACK and len(state.returns) == self._slot.returns:
            await asyncio.to_thread(self._begin)
        while not self._run.finishing.rests:
            try:
                await self._run_steps()
            except limits.Limited as limited:
                await self._wait_out(limited)
        if self._run.finishing.step == Step.BACK:
            await self._send_back()
        else:
            await self._conclude()

    async def _require_open(self) -> None:
        mark = await persist(partial(self._host.mail.peek_mark, self._delegation.to, self._delegation.id))
        if mark.has_ended:
            raise AlreadyEnded.as_marked(mark)

    def _begin(self) -> None:
        outcome: Submitted | Impossible = Submitted()
        try:
            self._settle_place()
        except Unreadable:
            raise
        except Refused as error:
            outcome = Impossible(str(error).removesuffix("."))
        if self._submission.status == Status.FAILED:
            outcome = Impossible("")
        self.save(finishing.after(self._run.finishing, outcome, self._run.plan, self._host.clock.now()))

    def _settle_place(self) -> None:
        home = self._home
        delegation = self._delegation
        project = delegation.to.agent
        worker = self._worker
        folder = self._submission.folder or str(config.project_folder(home, project, None))
        self._run = self._run._replace(folder=folder, executor=self._submission.executor)
        if worker:
            plan = plans.of_runner(delegation, plans.test_for(home, project, delegation.options))
            self._run = self._run._replace(plan=plan, worktree=worker.worktree, before=worker.before)
        else:
            self._run = self._run._replace(plan=plans.of_session(delegation))
        plans.require_allowed(home, self._host.site, delegation.sender, self._session.me, delegation.options, worker)

    async def _run_steps(self) -> None:
        """If the task ends meanwhile, so do its programs."""
        state = self._run.finishing
        plan = self._run.plan
        if state.step == Step.COMMIT and plan.steps:
            await self.show(plan.steps[0])
        variables = self._home.caller.child_variables(PWD=self._run.folder)
        place = Workplace(self._host.seen_from(self._home), self._delegation, plan, self._run, variables, self._execute)
        steps = asyncio.create_task(Steps(plan, state, place, self, self._host.clock.now).run())
        try:
            while not (await asyncio.wait([steps], timeout=_WATCH_SEC))[0]:
                await self._require_open()
            steps.result()
        finally:
            steps.cancel()
            await asyncio.wait([steps])
        if place.set_aside:
            self._remark = f"{_SET_ASIDE} {', '.join(place.set_aside)}."

    async def _execute(self, command: workplace.Command) -> Program:
        program = await workplace.execute(command)
        if program.usage:
            counted = partial(Mark.with_usage, usages=program.usage, key=times.stamp(self._host.clock.now()))
            await persist(partial(self._host.mail.mark, Entry.of(self._delegation), counted))
        return program

    async def _wait_out(self, limited: limits.Limited) -> None:
        """The task stalls as `limited` until one of its reviewers has answered. This waits for the next try."""
        entry = Entry.of(self._delegation)
        while True:
            await asyncio.sleep(_WATCH_SEC)
            limit = limits.standing(self._home, limited.models)
            mark = await self._host.mail.mark(entry, partial(Mark._replace, setback=limit or limited.setback))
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
        feedback = _paragraphs(state.headline, self._remark, state.output)
        notice = rounds.sent_back(self._delegation, self._session.me, feedback, len(state.returns), now)
        await self._host.mail.append(notice)

    async def _conclude(self) -> None:
        me = self._session.me
        is_last = False
        if self._worker:
            is_last = bool(self._run.finishing.landed) and not await has_other_tasks(self._host, me, self._run.name)
            settle = partial(results.settle_worker, self._home, self._run, self._delegation, is_last=is_last)
            self._run = await to_its_end(settle)
        draft = self._draft()
        if work := self._run.work:
            remark = await delivery.from_this_host(self._host, self._delegation, self._run.worktree, work)
            draft = draft._replace(summary=_paragraphs(draft.summary, remark))
        await sending.deliver(self._session, self._delegation.answer_to, draft, self._delegation)
        if is_last:
            await _end_of_turn(self._host, me)
            await dismiss(self._host, me)

    def _draft(self) -> Draft:
        state = self._run.finishing
        work = self._run.work
        submission = self._submission
        on_branch = results.described(work) if work else ""
        if submission.status == Status.DONE:
            verdict = f"{state.status}: {state.headline}. {on_branch}".strip()
            text = _paragraphs(verdict, state.output, self._remark, submission.summary)
        else:
            text = _paragraphs(submission.summary, on_branch)
        details = {"status": state.status, "verified": state.verified, "attempts": len(state.returns) + 1}
        own_details = {key: value for key, value in (submission.details or {}).items() if key != "landed"}
        return Draft(
            text,
            "response",
            details={**own_details, **details, **(results.details(work) if work else {})},
            files=submission.files,
            context_refs=submission.context_refs,
            key=submission.key,
            made_up_key=True,
            status=Status(state.status).value,
            checked=True,
            commit=work.commit if work and work.commits else "",
            amendments=submission.amendments,
        )


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


async def _end_of_turn(host: Host, worker: Address) -> None:
    """A turn's tokens are counted as it ends."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_LAST_TURN_SEC):
            while (presence := await host.presences.get(worker)) and presence.activity == WORKING:
                await asyncio.sleep(_LOOK_SEC)
