"""The node's part: it fetches what this host's tasks start from as soon as they are known, and what results bring."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path

from natsbus.bus.calls import Fields
from natsbus.bus.host import Host
from natsbus.bus.outages import pausing_at_faults
from natsbus.bus.records.tasks import OPEN
from natsbus.core.address import Address
from natsbus.core.errors import Refused, Unreachable
from natsbus.core.inbox import Entry
from natsbus.core.message import Envelope
from natsbus.core.task import Task
from natsbus.home import runs
from natsbus.runners.commits import delivery, fetching, joining, starts, transfers
from natsbus.runners.jobs import admission, config
from natsbus.store.change_signal import ChangeSignal
from natsbus.store.objects import Objects, Remote

log = logging.getLogger(__name__)

_LOOK_SEC = 20
_PAUSE_SEC = 0.05
_LONE_PAUSE_SEC = 0.3
_TURN_SEC = 5
_COPY_SEC = 3
_KEPT_SEC = 86_400
_OPEN_TASKS = f"*.{OPEN}.>"

Fetch = Callable[[], Awaitable[object]]


async def serve_chunks(host: Host) -> None:
    if not host.site.linked:
        await asyncio.Future()
    await Remote(host.home.url, host.site).serve()


async def serve(host: Host) -> None:
    """Without a link, only a task with options for its code gives it a reason to look at the mail."""
    store = host.store
    running: dict[str, asyncio.Task[None]] = {}
    turns: dict[Address, asyncio.Lock] = defaultdict(asyncio.Lock)
    cursor = None
    async with ChangeSignal(store.connection) as change_signal, asyncio.TaskGroup() as group:
        while True:
            await host.ready()
            linked = host.site.linked
            await change_signal.arm([store.waits.changed(_OPEN_TASKS), *(["bus.*.*"] if linked else [])])
            changed = await store.waits.since(_OPEN_TASKS, cursor or 0)
            tasks = [stored.value for stored in changed if host.tasks.is_genuine(stored)]
            due: dict[str, Fetch] = {}
            if linked or cursor is None or any(any(task.code) or task.after for task in tasks):
                for entry in (await host.inboxes.catch_up()).in_transit.values():
                    due[entry.id] = partial(_let_in, host, entry, turns[Address.exact(entry.sender).shared_box])
            for task in tasks if linked else ():
                if _may_lack_commits(host, task):
                    due[f"{task.message_id} {task.held}"] = partial(_fetch_ahead, host, task)
            cursor = changed[-1].revision if changed else cursor or 0
            running = {key: task for key, task in running.items() if not task.done()}
            running |= {key: group.create_task(_run(fetch)) for key, fetch in due.items() if key not in running}
            await change_signal.wait(_LOOK_SEC)
            await change_signal.arm(())
            await asyncio.sleep(_PAUSE_SEC if linked else _LONE_PAUSE_SEC)


def _may_lack_commits(host: Host, task: Task) -> bool:
    if task.ending or task.begun or not task.rounds or not host.site.holds(task.box):
        return False
    return bool(task.code.base or task.after or len(task.rounds) > 1)


async def _run(fetch: Fetch) -> None:
    while True:
        async with pausing_at_faults(log, "commits wait"):
            await fetching.patiently(fetch)
            return


async def _let_in(host: Host, entry: Entry, turn: asyncio.Lock) -> None:
    message = await host.mail.find(entry.id)
    if message is None or (await host.mail.peek_mark(entry.box, entry.id)).fetched:
        return
    if message.delegation:
        remark = await joining.join(host, message)
    else:
        remark = await _in_turn(host, message, turn)
    await host.mail.mark(entry, lambda mark: mark._replace(fetched=True, fetch_note=remark))
    await host.judge.hear(message)  # After a crash, whoever reads it first has it judged.


async def _in_turn(host: Host, result: Envelope, turn: asyncio.Lock) -> str:
    """One project's results come one after another, since they share commits. None waits long behind a large one."""
    async with AsyncExitStack() as stack:
        with suppress(TimeoutError):
            async with asyncio.timeout(_TURN_SEC):
                await stack.enter_async_context(turn)
        return await delivery.from_another_host(host, result)


async def _fetch_ahead(host: Host, task: Task) -> None:
    """A refusal is met again when the task starts, and then fails it."""
    present = await host.tasks.find(task.answer_to, task.task_id)
    if present is None or present.ending or present.message_id != task.message_id:
        return
    delegation = None if task.held else await host.mail.find(task.message_id)
    if not (task.held or delegation):
        raise Unreachable("The delegation has yet to arrive.")
    with suppress(Refused):
        sender = delegation.sender if delegation else task.answer_to
        folder, in_worktree = _place(host, task, sender)
        if delegation:
            await starts.Gathering(host, folder).start(delegation, in_worktree=in_worktree)
        elif in_worktree:
            await starts.Gathering(host, folder).base(task.answer_to, task.task_id, task.code)


def _place(host: Host, task: Task, sender: Address) -> tuple[Path, bool]:
    """Where a task will be done, and whether in a worktree. Refuses unless its sender may have work done there."""
    home = host.home
    project = task.box.agent
    worker = None if task.box.shared else runs.worker_at(home, task.box)
    if not (worker or task.box.shared):
        raise Refused("An ordinary session works with the commits that it has.")
    settings = config.load(home)
    if not (worker and host.site.holds(sender)):
        admission.check(settings, host.site, project, sender, None)
    if worker:
        return Path(worker.folder), worker.gets_worktree
    return config.jobs_folder(home, settings, project), task.code.needs_worktree or settings.wants_worktree(project)


async def fetch_base(host: Host, by: Address, arguments: Fields) -> Fields:
    """Answer a sender once the base of its task is here."""
    give_up = time.monotonic() + _COPY_SEC
    while (task := await host.tasks.find(by, arguments["task_id"])) is None and time.monotonic() < give_up:
        await asyncio.sleep(_PAUSE_SEC)
    if task is None or not task.rounds or not host.site.holds(task.box):
        return {}
    try:
        folder, in_worktree = _place(host, task, by)
    except Refused:  # The sender hears of that from the dispatcher.
        return {}
    if not in_worktree:
        return {}
    base = await fetching.patiently(partial(starts.Gathering(host, folder).base, by, task.task_id, task.code))
    return {"used": bool(base), "unrelated": not base}


async def remove_old(host: Host, cutoff: float) -> None:
    """For retention: what transfers have left that nobody has finished."""
    yesterday = host.clock.now() - _KEPT_SEC
    await Objects(host.store.connection).delete_older(yesterday)
    await asyncio.to_thread(transfers.remove_old, host.home, yesterday, cutoff)
