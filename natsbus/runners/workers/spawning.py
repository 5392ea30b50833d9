"""`spawn`.

The client starts last, once its task is stored. A spawn that fails before that undoes its steps. One that is killed
leaves its record, from which the next spawn or a dismissal undoes them. A worker that starts later or on another host
is only ordered here.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from natsbus.bus import calls
from natsbus.bus.concurrency import to_its_end
from natsbus.bus.mail import awaiting, sending
from natsbus.bus.mail.drafts import Draft, Outgoing
from natsbus.bus.session import Session
from natsbus.bus.tasks import delegating
from natsbus.clients.setup.options import project_folder
from natsbus.core import records
from natsbus.core.address import Address, name
from natsbus.core.errors import BusError, Refused, Unreachable
from natsbus.core.inbox import Entry
from natsbus.core.task import Status
from natsbus.core.views import Sent, Spawned, WorkerView
from natsbus.home import runs
from natsbus.home.folder import Home
from natsbus.home.identity import first_identity
from natsbus.home.runs import Order
from natsbus.runners.commits import bases
from natsbus.runners.finishing import options
from natsbus.runners.workers import directory, dismissing, orders, places
from natsbus.runners.workers.spec import WorkerSpec
from natsbus.runners.workers.starting import Starting, request_for, slugs_in_use

_START_SEC = 30
_POLL_SEC = 0.1


async def spawn(session: Session, spec: WorkerSpec, draft: Draft, to: str | None, after: Sequence[str] = ()) -> Spawned:
    """`to` is the worker's agent with its host, or only a host after an `@`. By default both are the caller's."""
    host = session.host
    home = Home(session.caller, host.home.path)
    box = await _shared_box(session, home, to)
    spec = spec.checked()
    if host.site.holds(box):
        spec = spec._replace(project=spec.project or str(project_folder(home)))
    code = options.parse(draft.code)._replace(own_branch=spec.branch)
    if spec.worktree or code.needs_worktree or not host.site.holds(box):
        project = Path(spec.project) if host.site.holds(box) else None
        code = await asyncio.to_thread(bases.settle, session, code, project, is_own=True)
    await delegating.require_one_host(host, box, code.onto)
    # With these, the task's id follows before the worker has a name.
    draft = draft._replace(key=draft.key or session.attempt.new_key(), made_up_key=True, named=box)
    draft = draft._replace(code=code, job={"worker": records.dump(spec._replace(slug="", branch=""))})
    trial = await _send(session, box, draft._replace(dry_run=True), after)

    if after or draft.in_reply_to or not host.site.holds(box):  # The node gathers what it starts from.
        task = Order(str(trial.task_id), trial.id, is_held=bool(after))
        worker = await _order(session, home, box, spec, task, draft)
        sent = await _send(session, Address.exact(worker.address), draft, after)
        warnings = await bases.warnings(session, code, sent)
        return (await _once_started(session, worker, sent)).model_copy(update={"warnings": warnings})

    request = await asyncio.to_thread(request_for, home, box.agent, spec, code)
    await dismissing.clear_abandoned(session)
    names = await slugs_in_use(host, box.agent)
    spawning = _Spawning(session, home)
    try:
        await to_its_end(spawning.take_place, request, names, str(trial.task_id))
        return await spawning.run(draft, request)
    except BaseException:
        await to_its_end(spawning.undo)
        raise
    finally:
        spawning.let_go()


async def _shared_box(session: Session, home: Home, to: str | None) -> Address:
    """A worker belongs to its caller's agent. The owner is no project, so then the folder decides."""
    host = session.host
    agent, at, host_name = (to or "").partition("@")
    if not agent:
        agent = first_identity(home).address.agent if session.me.is_owners else session.me.agent
    if not at:
        return host.site.here(Address(agent))
    await host.directory.require_host(name(host_name, "host"))
    return host.site.on(name(host_name, "host"), Address(agent))


async def _send(session: Session, to: Address, draft: Draft, after: Sequence[str] = ()) -> Sent:
    (sent,) = await sending.send(session, [Outgoing(to, draft)], after=after)
    return sent


async def _order(session: Session, home: Home, box: Address, spec: WorkerSpec, task: Order, draft: Draft) -> WorkerView:
    host = session.host
    if host.site.holds(box):
        if not home.node.held():
            raise Refused("Only the node can start a worker later, and it is not running. Run `natsbus up`.")
        return directory.view(host, await orders.place(host, home, session.me, box.agent, spec, task, draft.code))
    arguments = {"agent": box.agent, "spec": spec, "task": task, "code": draft.code}
    document = {key: records.dump(value) for key, value in arguments.items()}
    return WorkerView.model_validate(await calls.call(host, session.me, host.site.host_of(box), "spawn", document))


async def _once_started(session: Session, ordered: WorkerView, sent: Sent) -> Spawned:
    """Wait a while for a worker whose task is not held, so that its window or its failure is known."""
    host = session.host
    worker = ordered
    if sent.status == Status.CANCELLED:
        raise Refused(f"No worker starts, and its task {sent.task_id} is cancelled: an earlier task is not done.")
    with suppress(TimeoutError, Unreachable):
        async with asyncio.timeout(_START_SEC):
            while worker.waiting and sent.status != Status.HELD:
                await asyncio.sleep(_POLL_SEC)
                task = await host.tasks.find(session.me, str(sent.task_id))
                if task and task.ending:
                    if task.status is not Status.DONE:
                        if result := await host.mail.result_of(task):
                            await awaiting.note_shown(host, Entry.of(result))
                        raise Refused(f"The task {task.task_id} has ended. {task.ending.note}")
                    break
                worker = next((one for one in await directory.listing(host) if one.address == worker.address), worker)
    return Spawned(**worker.model_dump(), id=sent.id)


class _Spawning:
    """One spawn that starts its worker itself, and how far it has come."""

    def __init__(self, session: Session, home: Home) -> None:
        self._session = session
        self._home = home
        self._lock: IO[str] | None = None
        self._starting: Starting
        self._may_have_task = False

    def take_place(self, request: places.Request, names: places.Names, task_id: str) -> None:
        worker, self._lock = places.take(self._home, request, names)
        self._starting = Starting(self._home, worker._replace(task_id=task_id))

    async def run(self, draft: Draft, request: places.Request) -> Spawned:
        host = self._session.host
        starting = self._starting
        await starting.prepare(request)

        self._may_have_task = True
        try:
            sent = await _send(self._session, host.site.here(starting.worker.session), draft)
        except Refused:
            self._may_have_task = False
            raise
        except Unreachable:
            raise Unreachable(
                "The bus stopped answering, so no worker was started. Spawn again when it is back, "
                f"which also cancels the task {starting.worker.task_id} if that was stored."
            ) from None
        await to_its_end(starting.launch)
        listed = await asyncio.to_thread(directory.view, host, starting.worker)
        return Spawned(
            **listed.model_dump(), id=sent.id, warnings=await bases.warnings(self._session, draft.code, sent)
        )

    def undo(self) -> None:
        """If a task may be stored, the record stays. The task then stalls, and the next spawn cancels it."""
        if self._lock is None:
            return
        worker = self._starting.worker._replace(delegated=False)
        with suppress(BusError, OSError):  # What cannot be undone now is left to the next spawn, with the record.
            self._starting.undo()
            if self._may_have_task:
                runs.save(self._home, worker)
            else:
                places.give_up(self._home, worker)

    def let_go(self) -> None:
        if self._lock:
            self._lock.close()
