"""The work of one job: its agent and then the steps that follow, for as long as those send it back and time is left."""

import asyncio
import logging
import shlex
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

from natsbus.bus.concurrency import to_its_end
from natsbus.bus.host import Host
from natsbus.core import finishing
from natsbus.core.errors import BusError, Unreadable
from natsbus.core.finishing import Finishing, Plan, Step, Submitted
from natsbus.core.task import NOTE
from natsbus.core.usage import by_model
from natsbus.home import runs
from natsbus.home.runs import JOB, Conclusion
from natsbus.runners import checkout, environment
from natsbus.runners.commits import starts
from natsbus.runners.finishing import plans, workplace
from natsbus.runners.finishing.steps import Steps
from natsbus.runners.finishing.workplace import Command, Workplace
from natsbus.runners.git import worktrees
from natsbus.runners.git.command import Git
from natsbus.runners.git.start import Start
from natsbus.runners.jobs import branches, config, intake, limits
from natsbus.runners.jobs.files import DispatchFiles
from natsbus.runners.jobs.job import Job
from natsbus.runners.jobs.running import agent, memory, prompt
from natsbus.runners.jobs.running.agent import Launch
from natsbus.runners.jobs.running.program import Program, output_of, running
from natsbus.runners.jobs.running.progress import Progress

log = logging.getLogger(__name__)

_RECALL_SEC = 15
_MEMORY_COMMAND_SEC = 30


class Requeued(Exception):
    """The job has all that it waited for, and now waits for its turn."""


class Attempts:
    def __init__(self, host: Host, progress: Progress, launched: asyncio.Event, inherited: Program | None) -> None:
        """`launched` is set once the agent runs. `inherited` is the agent or test that ran through an upgrade."""
        job = progress.job
        self.inherited = inherited
        self.awaited: Program | None = None
        """The program whose exit is all that is waited for."""
        self.is_held = False
        self.awaits_commits = False
        self._host = host
        self._progress = progress
        self._launched = launched
        self._files = DispatchFiles(host.home)
        self._log = self._files.job_log(job.id)
        self._resumed = job.attempt > 0 or job.interruptions > 0
        self._clock: asyncio.Timeout | None = None
        self._left_sec = job.timeout_min * 60
        self.run = runs.find(host.home, JOB, job.id) or runs.Run(JOB, job.id)

    @property
    def _job(self) -> Job:
        return self._progress.job

    @property
    def _folder(self) -> Path:
        return Path(self.run.folder)

    @property
    def _variables(self) -> dict[str, str]:
        return environment.inside(self.run.worktree, agent.variables(self._host.home, self._job, self._folder))

    @property
    def _plan(self) -> Plan:
        return plans.of_runner(self._progress.message, self._job.test or "")

    @property
    def _this_attempt(self) -> str:
        return f"attempt {self._job.attempt}"

    def reach(self, **step: Any) -> None:
        """Record how far the job has come, so that the next dispatcher repeats no finished work."""
        self.run = self.run._replace(**step)
        try:
            runs.save(self._host.home, self.run)
        except OSError as error:  # On a full disk the job goes on, and only a crash would repeat work.
            log.warning("cannot record the run of job %s: %s", self._job.id, error.strerror)

    async def make(self, in_worktree: bool) -> Conclusion:
        """Go on from where the run stands, within the job's time."""
        if self.run.finishing.may_have_landed and (ending := await self._finish()):
            return ending
        project = await self._enter_folder(in_worktree)
        try:
            async with asyncio.timeout(self._job.timeout_min * 60) as self._clock:
                ending = None
                while ending is None:
                    ending = await self._attempt(project)
                return ending
        except TimeoutError:
            during = "test" if self._job.step == "needs_verification" else "agent"
            return Conclusion("failed", f"timed out after {self._job.timeout_min:g} minutes, while the {during} ran")
        finally:
            self._clock = None

    async def _enter_folder(self, in_worktree: bool) -> Path:
        """Settle where the job works, and give the project's own folder."""
        home = self._host.home
        settings = await self._allowed()
        project = config.jobs_folder(home, settings, self._job.project)
        code = self._progress.message.options
        is_new = not self.run.folder
        if is_new:
            await asyncio.to_thread(plans.require_possible, home, code, project)
        start = await self._start(project, in_worktree) if is_new or in_worktree else Start()
        in_worktree = in_worktree or start.has_earlier_work
        self._resumed |= bool(start.work) and not code.rework
        if in_worktree:
            self.run = await to_its_end(branches.begin, home, self.run, project, code, start)
        folder = str(project)
        if self.run.worktree:
            folder = str(self.run.worktree.folder)
            self._progress.job = self._job.changed(branch=self.run.worktree.branch)
            if self.run.folder != folder:
                await checkout.prepare(home, self.run.worktree, self._job.project, self._log.try_write)
        if self.run.folder != folder:  # What was done in another folder says nothing about this one.
            before = self.run.before
            if not in_worktree:
                before = await asyncio.to_thread(worktrees.fingerprint, Git(home.caller, folder))
            attempt = max(self._job.attempt, 1)
            self.reach(folder=folder, before=before, attempt=attempt, agents_note=None, finishing=Finishing())
        self._progress.job = self._job.changed(attempt=self.run.attempt)
        if self._job.test and self.run.agents_note is None and not self.run.finishing.returns:
            workplace.require_program(self._job.test, self._folder, self._variables)
        return project

    async def _start(self, project: Path, in_worktree: bool) -> Start:
        """While commits are on their way, the job leaves its place to others. It then queues again."""
        message = self._progress.message
        if self.run.checked_out:
            return Start()
        try:
            return await starts.Gathering(self._host, project, asks=False).start(message, in_worktree=in_worktree)
        except starts.Elsewhere as source:
            self.awaits_commits = self.is_held = True
            self._launched.set()
            await self._progress.move("pending", f"waiting for commits from {source}")
        await starts.of(self._host, message, project, in_worktree=in_worktree)
        self._progress.job = self._job.changed(note="", updated=0)
        raise Requeued

    async def _attempt(self, project: Path) -> Conclusion | None:
        """Gives None if another attempt is to follow."""
        self._progress.job = self._job.changed(attempt=self.run.attempt)
        if self.run.agents_note is None:
            program = await self._run_agent(project)
            if program.fault:
                return Conclusion("failed", f"the agent ({self._job.model}) {program.fault}", program.output[-NOTE:])
            submitted = finishing.after(self.run.finishing, Submitted(), self._plan, self._host.clock.now())
            self.reach(agents_note=program.stdout, finishing=submitted)
        return await self._finish()

    async def _finish(self) -> Conclusion | None:
        """Run the steps that follow the agent. Gives None if they send the work back."""
        place = Workplace(self._host, self._progress.message, self._plan, self.run, self._variables, self._execute)
        with self._clock_stopped():
            state = await Steps(self._plan, self.run.finishing, place, self, self._host.clock.now).run()
        if state.step == Step.ENDED:
            return Conclusion(state.status, state.headline, state.output or self.run.agents_note or "")
        self._log.say(f"back to the agent: {state.headline}")
        self.reach(attempt=self.run.attempt + 1, agents_note=None)
        return None

    def save(self, state: Finishing) -> None:
        self.reach(finishing=state)

    async def show(self, step: Step) -> None:
        await self._allowed()
        await self._progress.move("needs_verification", self._this_attempt, step)

    async def note(self, step: Step, passed: bool, output: str) -> None:
        await self._progress.note_check(step, passed, output)

    async def _execute(self, command: Command) -> Program:
        """The test uses the job's time. A review and a landing each have that much again, and no upgrade cuts in."""
        launch = Launch(list(command.words), dict(command.variables), command.client)
        if command.step == Step.TEST:
            with self._clock_running():
                async with self._running(launch, command.folder) as program:
                    pass  # Leaving the block waits for the program.
            return program
        limit = workplace.within(self._job.timeout_min, command.step)
        async with limit, self._running(launch, command.folder, command.stdin) as program:
            await program.exited.wait()
        return program

    async def _run_agent(self, project: Path) -> Program:
        """Run the first model that no limit stops. Raises `Limited` if there is none."""
        models = config.model_names(self._job.models or self._job.model)
        refused: set[str] = set()
        now = asyncio.get_running_loop().time
        while True:
            settings = await self._allowed()
            model = self._job.model if self.inherited else limits.choose(self._host.home, models, refused)
            self._progress.job = self._job.changed(model=model)
            began = now()
            asked_at = time.time()
            with agent.launch(self._host.home, settings, self._job, self._folder, project) as launch:
                launch = launch._replace(variables=environment.inside(self.run.worktree, launch.variables))
                async with self._running(launch, self._folder, self._prompt(settings)) as program:
                    self._launched.set()
                    await self._progress.move("in_progress", self._this_attempt)
                    await self._follow_trial(program, asked_at)
            if program.limit is None:
                return program
            self._log.say(f"a limit stops {limits.take_out(self._host.home, model, program.limit).text}")
            refused.add(model)
            self._resumed = True
            self._give_back(now() - began)

    async def _follow_trial(self, program: Program, asked_at: float) -> None:
        """A limit and its stalls last until the model has answered."""
        home = self._host.home
        model = self._job.model
        on_trial = self._job.setback or limits.last_of(home, model)
        if on_trial and not await program.answers():
            return
        limits.note_answer(home, model, asked_at)
        await self._progress.note_answer()

    def _give_back(self, seconds: float) -> None:
        clock = self._clock
        if clock and (deadline := clock.when()):
            clock.reschedule(deadline + seconds)

    async def _allowed(self) -> config.Config:
        """Give the settings, or raise `Refused` if they no longer allow the job. Unreadable ones hold it."""
        progress = self._progress
        held = intake.held_note(self._host)
        with self._clock_stopped():
            while True:
                await progress.catch_up()
                try:
                    settings = intake.settings(self._host.home)
                    intake.check(self._host, settings, self._job, progress.message)
                except Unreadable as error:
                    if self._job.note != held:
                        self._log.say(f"held: {error}")
                        await progress.move(self._job.step, held)
                    self.is_held = True
                    await asyncio.sleep(intake.HOLD_SEC)
                    self.is_held = False
                else:
                    return settings

    @contextmanager
    def _clock_stopped(self) -> Iterator[None]:
        """Waiting for the server, the settings, a reviewer or a landing uses none of the job's time."""
        clock = self._clock
        deadline = clock.when() if clock else None
        if clock is None or deadline is None:
            yield
            return
        now = asyncio.get_running_loop().time
        self._left_sec = deadline - now()
        clock.reschedule(None)
        try:
            yield
        finally:
            if not clock.expired():
                clock.reschedule(now() + self._left_sec)

    @contextmanager
    def _clock_running(self) -> Iterator[None]:
        """For a block within one in which the clock is stopped."""
        clock = self._clock
        now = asyncio.get_running_loop().time
        deadline = now() + self._left_sec
        if clock:
            clock.reschedule(deadline)
        try:
            yield
        finally:
            self._left_sec = deadline - now()
            if clock and not clock.expired():
                clock.reschedule(None)

    @asynccontextmanager
    async def _running(
        self, launch: Launch, folder: Path, stdin: AsyncIterator[str] | str = ""
    ) -> AsyncIterator[Program]:
        group = self._files.job_group(self._job.id)
        if self.inherited:
            step = self.inherited.awaited(group)
            self.inherited = None
        else:
            self._log.say(f"attempt {self._job.attempt}: {shlex.join(launch.command)}")
            command, variables, client = launch
            write = self._log.try_write
            step = running(command, folder, variables, stdin, log=write, pid_file=group, client=client)
        async with step as program:
            yield program
            self.awaited = program
            try:
                await program.exited.wait()
            finally:
                self.awaited = None
                self._progress.job = self._job.changed(usage=by_model([*self._job.usage, *program.usage]))

    async def _prompt(self, settings: config.Config) -> AsyncIterator[str]:
        """Give the prompt in parts, so that the agent starts up while the rest is looked up.

        A look-up that fails leaves its part out. It does not fail the job.
        """
        job = self._job
        message = self._progress.message
        has_tools = settings.is_preset(job.model)
        yield prompt.opening(job, message, self.run.finishing.feedback, resumed=self._resumed, has_tools=has_tools)
        try:
            yield prompt.thread(await memory.rest_of_thread(self._host, message))
            async with asyncio.timeout(_RECALL_SEC):
                solved = await memory.solved_before(self._host, message)
            yield prompt.solved(solved)
        except (BusError, OSError) as error:
            cause = str(error) or "the search took too long"
            self._log.say(f"the prompt goes without memory: {cause}")
        command = settings.memory_command
        if command:
            try:
                notes = await output_of(command, self._folder, self._variables, message.summary, _MEMORY_COMMAND_SEC)
                yield prompt.section("From the project's memory", notes)
            except BusError as error:
                self._log.say(f"the memory command failed: {error}")
