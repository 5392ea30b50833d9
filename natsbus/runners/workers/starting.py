"""The steps from a worker's record to its running client, and their undoing. They need the worker's lock."""

from pathlib import Path

from natsbus.bus.concurrency import to_its_end
from natsbus.bus.host import Host
from natsbus.clients.makes import CLIENTS
from natsbus.core.address import Address
from natsbus.core.code import Code
from natsbus.home import runs
from natsbus.home.folder import Home
from natsbus.home.runs import Run
from natsbus.runners import checkout, environment
from natsbus.runners.finishing import plans, workplace
from natsbus.runners.git import worktrees
from natsbus.runners.git.command import Git
from natsbus.runners.git.start import Start
from natsbus.runners.workers import invocation, leftovers, places, tmux
from natsbus.runners.workers.spec import WorkerSpec


def request_for(home: Home, agent: str, spec: WorkerSpec, code: Code, start: Start | None = None) -> places.Request:
    """Refuse a worker that this host could not start."""
    program = invocation.program_of(CLIENTS[spec.client], home.caller)
    tmux.require(home.caller)
    project = Path(spec.project)
    plans.require_possible(home, code, project)
    start = start or Start.of(code)
    worktree = spec.worktree or code.needs_worktree or start.has_earlier_work
    return places.Request(agent, spec._replace(worktree=worktree), project, program, code, start)


async def slugs_in_use(host: Host, agent: str) -> places.Names:
    sessions = await host.presences.all(agent, host.site.host)
    live = {address.slug for address, presence in sessions.items() if host.presences.live(presence)}
    with_mail = {entry.box.slug for entry in await host.inboxes.entries() if entry.box.agent == agent}
    with_mail |= {task.answer_to.slug for task in await host.tasks.of(host.site.here(Address(agent)))}
    return places.Names(live, with_mail, earlier={address.slug for address in sessions})


class Starting:
    def __init__(self, home: Home, worker: Run) -> None:
        self.worker = worker
        self._home = home
        self._invocation: invocation.Invocation

    def plan(self, request: places.Request) -> None:
        """For a worker that was ordered. Its worktree starts from the repository as it is now."""
        self.worker = places.plan(self._home, self.worker._replace(code=request.code), request)

    async def prepare(self, request: places.Request) -> None:
        """Make its worktree and open its window, in which the client waits for `launch`. The other calls block."""
        await to_its_end(self._check_out, request)
        if self.worker.worktree:
            await checkout.prepare(self._home, self.worker.worktree, request.agent)
        await to_its_end(self._open_window)

    def _check_out(self, request: places.Request) -> None:
        home = self._home
        self._invocation = invocation.Invocation(home, self.worker, request.program, request.project)
        if self.worker.worktree:
            places.hide(self.worker.worktree)
            self.worker = checkout.check_out(home, self.worker, self.worker.worktree)
        else:
            self.worker = self.worker._replace(before=worktrees.fingerprint(Git(home.caller, request.project)))

    def _open_window(self) -> None:
        home = self._home
        if test := plans.test_for(home, self.worker.session.agent, self.worker.code):
            variables = environment.inside(self.worker.worktree, home.caller.variables)
            workplace.require_program(test, Path(self.worker.folder), variables)
        window = tmux.open_window(home.caller, self.worker.session.slug, self._invocation.launcher)
        self.worker = self.worker._replace(window=window)
        runs.save(home, self.worker)

    def launch(self) -> None:
        self.worker = self.worker._replace(delegated=True, order=None)
        runs.save(self._home, self.worker)
        self._invocation.allow()

    def undo(self) -> None:
        """Take away its window and its worktree. Its record is left to the caller."""
        caller = self._home.caller
        worker = self.worker
        if worker.window:
            leftovers.end(caller, worker, worker.window)
            tmux.close_window(caller, worker.window)
        if worker.worktree and (worker.checked_out or worker.order):
            worktrees.discard(caller, worker.worktree)
        if worker.order:
            self.worker = worker._replace(window=None, worktree=None, checked_out=False, folder=worker.order.project)
