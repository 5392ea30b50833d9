"""Storing an older tool's waits."""

from natsbus.bus.host import Host
from natsbus.core import ids
from natsbus.core.lifecycle import Imported, Opened
from natsbus.core.task import Task


def _here(host: Host, task: Task) -> Task:
    return task._replace(delegator=str(host.site.here(task.answer_to)))


async def open_afresh(host: Host, old: Task) -> bool:
    """Open a wait unless its task is known here, and say whether it is new.

    Its old quiet hours, or a deadline that has passed, would end it on arrival, so neither counts.
    """
    task = _here(host, old)
    if await host.tasks.find(task.answer_to, task.task_id):
        return False
    now = host.clock.now()
    deadline = 0 if task.overdue(now) else task.deadline
    fresh = task._replace(created=min(task.created, now), touched=now, deadline=deadline)
    await host.judge.apply(task.answer_to, task.task_id, Opened(fresh._replace(state="open", ending=None, reason="")))
    return True


async def import_wait(host: Host, old: Task) -> bool:
    """Store a wait, or end the one here if the older tool has ended it since. Says whether it is new."""
    # This record outlasts retention, so that a repeat does not bring back a wait that has ended and been removed.
    key = f"imported-wait.{old.answer_to.key}.{ids.key_token(old.task_id)}"
    earlier = await host.store.state.get(key)
    if earlier == {"state": old.state}:
        return False
    is_new = not earlier and await open_afresh(host, old)
    if old.state != "open":
        await host.judge.apply(host.site.here(old.answer_to), old.task_id, Imported(_here(host, old)))
    await host.store.state.put(key, {"state": old.state})
    return is_new


async def judge_open_returns(host: Host) -> None:
    """The questions and results that the older tool had not dealt with count for their tasks."""
    for entry in await host.inboxes.entries():
        if entry.imported and entry.returning and (message := await host.mail.at(entry.seq)):
            await host.judge.hear(message)
