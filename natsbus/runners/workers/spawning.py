"""`spawn`.

The client starts last, once its task is stored. A spawn that fails before that undoes its steps. One that is killed
leaves its record, from which the next spawn or a dismissal undoes them.
"""

import asyncio
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import IO

from natsbus.bus.concurrency import to_its_end
from natsbus.bus.host import Host
from natsbus.bus.mail import sending
from natsbus.bus.mail.drafts import Draft
from natsbus.bus.session import Session
from natsbus.bus.tasks import delegating
from natsbus.clients.makes import CLIENTS, NAMES
from natsbus.clients.setup.options import project_folder
from natsbus.core.address import Address, name
from natsbus.core.code import Code
from natsbus.core.errors import BusError, Refused, Unreachable
from natsbus.core.views import Spawned
from natsbus.home import runs
from natsbus.home.folder import Home
from natsbus.home.identity import first_identity
from natsbus.home.runs import Run
from natsbus.runners import checkout, environment
from natsbus.runners.finishing import options, plans, workplace
from natsbus.runners.git import worktrees
from natsbus.runners.git.command import Git
from natsbus.runners.workers import dismissing, leftovers, places, starts, tmux


async def spawn(
    session: Session,
    client_name: str,
    text: str,
    slug: str | None,
    worktree: bool | str,
    deadline: str | datetime | None,
    code: Code,
) -> Spawned:
    host = session.host
    home = Home(session.caller, host.home.path)
    client = CLIENTS[NAMES.parse(client_name)]
    program = starts.program_of(client, home.caller)
    tmux.require(home.caller)
    code = options.parse(code)
    request = places.Request(
        agent=_agent_of(session, home),
        client=client.name,
        project=project_folder(home),
        slug=None if slug is None else name(slug, "session"),
        worktree=worktree is not False or code.needs_worktree,
        branch=worktree if isinstance(worktree, str) else None,
        onto=code.onto,
    )
    await delegating.require_one_host(host, host.site.here(Address(request.agent)), code.onto)
    await asyncio.to_thread(plans.require_possible, home, code, request.project)
    # With a key, the trial and the send give the task the same id.
    draft = Draft(text, "request", response_by=deadline, code=code, key=session.attempt.new_key(), made_up_key=True)

    await dismissing.clear_abandoned(session)
    names = await _names(host, request.agent)
    spawning = _Spawning(session, home)
    try:
        await to_its_end(spawning.take_place, request, names)
        return await spawning.run(draft, program, request.project)
    except BaseException:
        await to_its_end(spawning.undo)
        raise
    finally:
        spawning.let_go()


async def _names(host: Host, agent: str) -> places.Names:
    sessions = await host.presences.all(agent, host.site.host)
    live = {address.slug for address, presence in sessions.items() if host.presences.live(presence)}
    with_mail = {entry.box.slug for entry in await host.inboxes.entries() if entry.box.agent == agent}
    with_mail |= {task.answer_to.slug for task in await host.tasks.of(host.site.here(Address(agent)))}
    return places.Names(live, with_mail, earlier={address.slug for address in sessions})


def _agent_of(session: Session, home: Home) -> str:
    """A worker belongs to its caller's agent. The owner is no project, so then the folder decides."""
    if session.me.is_owners:
        return first_identity(home).address.agent
    return session.me.agent


class _Spawning:
    """One spawn, and how far it has come."""

    def __init__(self, session: Session, home: Home) -> None:
        self._session = session
        self._home = home
        self._lock: IO[str] | None = None
        self._worker: Run
        self._may_have_task = False

    def take_place(self, request: places.Request, names: places.Names) -> None:
        self._worker, self._lock = places.take(self._home, request, names)

    async def run(self, draft: Draft, program: Path, project: Path) -> Spawned:
        address = self._session.host.site.here(self._worker.session)
        trial = await sending.deliver(self._session, address, draft._replace(dry_run=True))
        self._worker = self._worker._replace(task_id=str(trial.task_id), code=draft.code)
        start = await to_its_end(self._check_out, program, project)
        if self._worker.worktree:
            await checkout.prepare(self._home, self._worker.worktree, address.agent)
        await to_its_end(self._open_window, start)

        self._may_have_task = True
        try:
            sent = await sending.deliver(self._session, address, draft)
        except Refused:
            self._may_have_task = False
            raise
        except Unreachable:
            raise Unreachable(
                "The bus stopped answering, so no worker was started. Spawn again when it is back, "
                f"which also cancels the task {trial.task_id} if that was stored."
            ) from None
        await to_its_end(self._launch, start)
        listed = await asyncio.to_thread(dismissing.view, self._session.host, self._worker)
        return Spawned(**listed.model_dump(), id=sent.id)

    def _check_out(self, program: Path, project: Path) -> starts.Start:
        start = starts.Start(self._home, self._worker, program, project)
        if self._worker.worktree:
            places.hide(self._worker.worktree)
            self._worker = checkout.check_out(self._home, self._worker, self._worker.worktree)
        else:
            self._worker = self._worker._replace(before=worktrees.fingerprint(Git(self._home.caller, project)))
        return start

    def _open_window(self, start: starts.Start) -> None:
        if test := plans.test_for(self._home, self._worker.session.agent, self._worker.code):
            variables = environment.inside(self._worker.worktree, self._home.caller.variables)
            workplace.require_program(test, Path(self._worker.folder), variables)
        window = tmux.open_window(self._home.caller, self._worker.session.slug, start.launcher)
        self._worker = self._worker._replace(window=window)
        runs.save(self._home, self._worker)

    def _launch(self, start: starts.Start) -> None:
        runs.save(self._home, self._worker._replace(delegated=True))
        start.allow()

    def undo(self) -> None:
        """If a task may be stored, the record stays. The task then stalls, and the next spawn cancels it."""
        if self._lock is None:
            return
        caller = self._home.caller
        worker = self._worker
        with suppress(BusError, OSError):  # What cannot be undone now is left to the next spawn, with the record.
            if worker.window:
                leftovers.end(caller, worker, worker.window)
                tmux.close_window(caller, worker.window)
            if worker.worktree and worker.checked_out:
                worktrees.discard(caller, worker.worktree)
            if self._may_have_task:
                runs.save(self._home, worker)
            else:
                places.give_up(self._home, worker)

    def let_go(self) -> None:
        if self._lock:
            self._lock.close()
