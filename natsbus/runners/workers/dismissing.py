"""`dismiss`. Each step is safe to repeat, and the record goes last."""

import asyncio
from contextlib import suppress
from pathlib import Path

from natsbus.bus import calls, forgetting
from natsbus.bus.concurrency import to_its_end
from natsbus.bus.host import Host
from natsbus.bus.session import Session
from natsbus.bus.tasks import cancelling, lookup
from natsbus.clients.waking.standby import wait_for_listeners
from natsbus.core.address import Address
from natsbus.core.errors import NotFound, Refused
from natsbus.core.text import listed, printable
from natsbus.core.views import Dismissed, WorkerView
from natsbus.home import client_registry, processes, runs, submissions
from natsbus.home.folder import Home
from natsbus.home.runs import FINISHING, WORKER, Run, Window, Worktree
from natsbus.runners import checkout
from natsbus.runners.workers import directory, leftovers, places, tmux

_NAMED = 8
_CHECKS_SEC = 10
_POLL_SEC = 0.05


async def dismiss(session: Session, typed: str, *, leave_worktree: bool = False) -> Dismissed:
    if remote := await _elsewhere(session.host, Address.parse(typed)):
        return await _dismiss_there(session, remote, leave_worktree)
    worker = await worker_named(session.host, typed)
    if worker.window and worker.window.process in processes.ancestors(session.caller):
        raise Refused("A worker cannot dismiss itself. Send your result, and leave that to whoever spawned you.")
    return await dismiss_here(session, worker, leave_worktree=leave_worktree)


async def _elsewhere(host: Host, address: Address) -> WorkerView | None:
    """The other host's worker that an address means. Without a host in it, one of this host goes first."""
    name = str(address._replace(host=""))
    if address.host in ("", host.site.host) and runs.find(host.home, WORKER, name):
        return None
    workers = await directory.elsewhere(host)
    named = [one for one in workers if Address.parse(one.address).key == address.key]
    found = [one for one in named if address.host in ("", one.host)]
    if not found and address.host not in ("", host.site.host):
        theirs = listed([one.address for one in workers if one.host == address.host], _NAMED)
        raise NotFound(f"There is no worker {address}. The workers on {address.host}: {theirs or 'none'}.")
    if len(found) > 1:
        raise Refused(f"Several hosts have a worker {name}. Name one, such as {address._replace(host=found[0].host)}.")
    return found[0] if found else None


async def _dismiss_there(session: Session, worker: WorkerView, leave_worktree: bool) -> Dismissed:
    """Only this host can cancel the caller's tasks, and it does so once the other has agreed."""
    host = session.host
    address = Address.exact(worker.address)
    which = {"worker": str(address._replace(host=worker.host))}
    await calls.call(host, session.me, worker.host, "may_dismiss", which)
    cancelled = await _cancel_own_tasks(session, address)
    arguments = {**which, "cancelled": cancelled, "leave_worktree": leave_worktree}
    dismissed = await calls.call(host, session.me, worker.host, "dismiss", arguments)
    return Dismissed.model_validate(dismissed | {"cancelled": cancelled})


async def clear_abandoned(session: Session) -> None:
    """Undo the spawns that were cut short before they had given their worker its task."""
    home = session.host.home
    for worker in runs.recorded(home, WORKER):
        if not (worker.delegated or worker.order) and not runs.busy_file(home, worker).held():
            with suppress(Refused):  # Another call is at it.
                await dismiss_here(session, worker)


async def worker_named(host: Host, typed: str) -> Run:
    address = Address.parse(typed)
    recorded = runs.recorded(host.home, WORKER)
    if address.host in ("", host.site.host):
        for worker in recorded:
            if worker.session == address._replace(host=""):
                return worker

    spawned = f"The workers here: {listed([worker.name for worker in recorded], _NAMED) or 'none'}."
    if address.shared:
        raise Refused(f"{address} names no session. Give a worker's whole address. {spawned}")
    found = await forgetting.local_session(host, typed, command="dismiss")
    if host.presences.live(await host.presences.get(found)):
        raise Refused(f"{found} was not started by `natsbus spawn`, so it is not ended. Quit it where it runs.")
    raise NotFound(f"There is no worker {found}. {spawned}")


async def dismiss_here(session: Session, seen: Run, *, leave_worktree: bool = False) -> Dismissed:
    host = session.host
    home = Home(session.caller, host.home.path)
    with await asyncio.to_thread(places.hold, home, seen):
        if runs.find(home, WORKER, seen.name) != seen:
            raise Refused(f"Another call has just spawned or dismissed {seen.name}. Try again.")
        worker = await to_its_end(places.follow, home, seen)
        if worker != seen:
            runs.save(home, worker)
        if worker.window:
            await _end_client(host, home, worker, worker.window)

        address = host.site.here(worker.session)
        dismissed = Dismissed(address=str(address))
        # The user may have opened another client in its place.
        if not client_registry.read(home).holder(worker.name):
            cancelled = await _cancel_own_tasks(session, address)
            forgotten = await forgetting.remove(host, address, f"{address} was dismissed")
            dismissed = Dismissed(address=str(address), cancelled=cancelled, declined=forgotten.declined)
            await _end_of_checks(host, worker)
        if worker.worktree:
            dismissed = await to_its_end(_put_away, home, worker.worktree, dismissed, leave_worktree)
        if leave_worktree or not dismissed.kept_because:
            await to_its_end(places.give_up, home, worker)
        return dismissed


async def _end_client(host: Host, home: Home, worker: Run, window: Window) -> None:
    client = client_registry.read(home).holder(worker.name)
    await to_its_end(leftovers.end, home.caller, worker, window)
    await to_its_end(tmux.close_window, home.caller, window)
    if client and not processes.runs(client.process):
        await wait_for_listeners(host, host.site.here(worker.session))


async def _end_of_checks(host: Host, worker: Run) -> None:
    """The node may be testing or merging in the worktree. It stops once it sees that the task has ended."""

    def is_checked() -> bool:
        waiting = {slot.delegation_id for slot in submissions.waiting(host.home)}
        own = [run for run in runs.recorded(host.home, FINISHING) if run.executor == worker.name]
        return any(run.name in waiting and not run.finishing.rests for run in own)

    with suppress(TimeoutError):
        async with asyncio.timeout(_CHECKS_SEC):
            while host.home.node.held() and is_checked():
                await asyncio.sleep(_POLL_SEC)


async def _cancel_own_tasks(session: Session, address: Address) -> list[str]:
    """The caller needs no word that its own tasks are declined."""
    cancelled = []
    for task in await session.host.tasks.of(session.me):
        if task.rounds and task.box == address:
            with suppress(Refused):  # Its result is in.
                await cancelling.cancel(session, await lookup.of_task(session.host, task), f"{address} was dismissed")
                cancelled.append(task.task_id)
    return cancelled


def _put_away(home: Home, worktree: Worktree, dismissed: Dismissed, leave: bool) -> Dismissed:
    """Remove the worktree if it may go, and add to the result what git says of it."""
    root = Path(worktree.root)
    keep_because = ""
    if leave:
        keep_because = "it was to be left as it is"
    elif user := _client_in(home, root) or leftovers.working_in(home.caller, root):
        keep_because = f"{user} works in it"
    work = checkout.put_away(home, worktree, keep_because=keep_because)
    facts = {
        "worktree": printable(worktree.root),
        "worktree_removed": not work.kept,
        "kept_because": printable(work.kept_because) or None,
        "deleted": [printable(path) for path in work.deleted],
        "branch": printable(work.branch) if work.branch else None,
        "commits": work.commits,
    }
    return dismissed.model_copy(update=facts)


def _client_in(home: Home, root: Path) -> str | None:
    """A running client or worker whose folder is in the worktree, such as one that this worker has spawned."""
    registry = client_registry.read(home)
    folders = {record.address: record.folder for record in registry.records if registry.lives(record)}
    for worker in runs.recorded(home, WORKER):
        if not worker.worktree and runs.lives(home, worker):
            folders[worker.name] = worker.folder
    return next((address for address, folder in folders.items() if Path(folder).is_relative_to(root)), None)
