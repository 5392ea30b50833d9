"""Workers that start later, because they come after other tasks or another host has asked for them.

An order takes the worker's name at once. The node starts the client when its task is in its box.
"""

import asyncio
import json
import logging
from contextlib import suppress
from functools import partial
from pathlib import Path

from natsbus.bus.concurrency import to_its_end
from natsbus.bus.host import Host
from natsbus.bus.mail import answering
from natsbus.bus.outages import pausing_at_faults, persist
from natsbus.bus.session import Session
from natsbus.core.address import Address
from natsbus.core.code import Code
from natsbus.core.errors import Refused, StoreFull, Unreadable
from natsbus.core.message import Envelope
from natsbus.home import runs
from natsbus.home.folder import Home, read_text, write_file
from natsbus.home.runs import WORKER, Order, Run
from natsbus.runners.commits import starts
from natsbus.runners.finishing import plans
from natsbus.runners.jobs import admission, config, control
from natsbus.runners.workers import directory, places
from natsbus.runners.workers.spec import WorkerSpec
from natsbus.runners.workers.starting import Starting, request_for, slugs_in_use
from natsbus.store.change_signal import ChangeSignal

log = logging.getLogger(__name__)

_LOOK_SEC = 0.5
_TASK_COMES_WITHIN_SEC = 600


async def place(host: Host, home: Home, by: Address, agent: str, spec: WorkerSpec, task: Order, code: Code) -> Run:
    """Take a worker's name. `home` has the variables that its client is to get. It is safe to repeat."""
    for worker in runs.recorded(home, WORKER):
        if worker.order and (worker.order.delegator, worker.order.message_id) == (str(by), task.message_id):
            return worker
    request = await asyncio.to_thread(request_for, home, agent, spec, code)
    order = task._replace(delegator=str(by), at=host.clock.now(), branch=spec.branch)
    order = order._replace(project=spec.project, worktree=request.spec.worktree)
    worker, lock = await to_its_end(places.take, home, request, await slugs_in_use(host, agent), order)
    with lock:
        if host.site.holds(by):  # There may be keys among them.
            write_file(_variables_file(home, worker), json.dumps(home.caller.child_variables()))
    return worker


def admitted(host: Host, by: Address, agent: str, spec: WorkerSpec, code: Code) -> WorkerSpec:
    """Another host's spec as this one grants it. Whoever may start jobs in a project may spawn there."""
    home = host.home
    settings = config.load(home)
    admission.check(settings, host.site, agent, by, plans.other_test(home, agent, code))
    folder = config.jobs_folder(home, settings, agent)
    return spec._replace(project=str(folder), worktree=spec.worktree or settings.allow[agent].worktree)


async def serve(host: Host) -> None:
    """The node's part: start the workers whose time has come, and tell the other hosts of all workers."""
    starting: dict[str, asyncio.Task[None]] = {}
    announcer = directory.Announcer(host)
    async with ChangeSignal(host.store.connection) as change_signal, asyncio.TaskGroup() as group:
        while True:
            workers = runs.recorded(host.home, WORKER)
            ordered = [worker for worker in workers if worker.order]
            await persist(host.ready)  # A start goes on while the server restarts.
            await persist(partial(change_signal.arm, ["bus.*.*"] if ordered else []))
            starting = {name: task for name, task in starting.items() if not task.done()}
            for worker in ordered:
                if worker.name not in starting:
                    starting[worker.name] = group.create_task(_tend(host, worker))
            await persist(partial(announcer.tell_of, workers))
            await change_signal.wait(_LOOK_SEC)


async def _tend(host: Host, worker: Run) -> None:
    async with pausing_at_faults(log, f"{worker.name} does not start yet"):
        with suppress(places.Taken):
            if delegation := await _delegation_of(host, worker):
                await _start(host, worker, delegation)
            elif await _is_void(host, worker):
                await to_its_end(_withdraw, host.home, worker)


async def _delegation_of(host: Host, worker: Run) -> Envelope | None:
    box = host.site.here(worker.session)
    order = worker.order or Order()
    for entry in await host.inboxes.entries():
        if entry.delegation and (entry.id, entry.box, str(entry.sender)) == (order.message_id, box, order.delegator):
            return await host.mail.find(entry.id)
    return None


async def _is_void(host: Host, worker: Run) -> bool:
    """Whether its task has ended or was handed over, or its spawn was cut short before the send."""
    order = worker.order or Order()
    box = host.site.here(worker.session)
    task = await host.tasks.find(Address.exact(order.delegator), worker.task_id)
    own_round = task.round_of(box) if task else None
    if task and own_round and own_round.id == order.message_id:
        return bool((await host.judge.standing(task)).ending_of(own_round))
    return host.clock.now() > order.at + _TASK_COMES_WITHIN_SEC


def _withdraw(home: Home, worker: Run) -> None:
    with places.hold(home, worker):
        if runs.find(home, WORKER, worker.name) == worker:
            Starting(home, worker).undo()
            places.give_up(home, worker)


async def _start(host: Host, worker: Run, delegation: Envelope) -> None:
    """A start that is refused fails the task. One that a crash has cut short begins again."""
    order = worker.order or Order()
    home = _with_its_variables(host.home, worker)
    spec = WorkerSpec(worker.client, worker.model, worker.session.slug, order.worktree, order.branch, order.project)
    find_start = partial(starts.of, host, delegation, Path(order.project), in_worktree=order.worktree)
    with suppress(Refused):  # Without the lock, it can be dismissed while it waits for commits.
        await find_start()
    with await asyncio.to_thread(places.enter, home, worker):
        starting = Starting(home, worker)
        try:
            await to_its_end(starting.undo)
            if not host.site.holds(delegation.sender):  # The owner may have changed the settings since.
                admitted(host, delegation.sender, worker.session.agent, spec, delegation.options)
            start = await find_start()
            request = await asyncio.to_thread(request_for, home, worker.session.agent, spec, delegation.options, start)
            await to_its_end(starting.plan, request)
            await starting.prepare(request)
        except (Unreadable, StoreFull):
            raise
        except Refused as error:
            await to_its_end(starting.undo)
            await answering.fail(Session(host, worker.session), delegation, f"the worker did not start. {error}")
            await to_its_end(places.give_up, home, worker)
        else:
            if not (await host.mail.peek_mark(delegation.to, delegation.id)).has_ended:
                await to_its_end(starting.launch)
                _variables_file(home, worker).unlink(missing_ok=True)


def _variables_file(home: Home, worker: Run) -> Path:
    return runs.worker_folder(home, worker) / "variables.json"


def _with_its_variables(home: Home, worker: Run) -> Home:
    """Those of its `spawn`, if that ran on this host."""
    saved = read_text(_variables_file(home, worker))
    return Home(home.caller._replace(variables=json.loads(saved)), home.path) if saved else control.for_agents(home)
