"""Tasks that were sent with `gather`: their good results wake the delegator once, with the last."""

from collections.abc import Iterable

from natsbus.bus.session import Session
from natsbus.core.inbox import Entry
from natsbus.core.task import Status, Task

SENDING_SEC = 10
"""A task of a group that has not been sent after this long never will be."""


async def withheld(session: Session, results: Iterable[Entry]) -> set[str]:
    """The ids of those results that do not wake the session yet, because tasks of their group are unfinished."""
    unfinished: dict[tuple[str, ...], bool] = {}
    found = set()
    for entry in results:
        # Its wait may be closed already, since a close ends that before it closes the result.
        task = await session.host.tasks.find(session.me, str(entry.task_id)) if entry.result else None
        if not (task and task.gathered and task.status is Status.DONE):
            continue
        if task.gathered not in unfinished:
            unfinished[task.gathered] = await _any_unfinished(session, task)
        if unfinished[task.gathered]:
            found.add(entry.id)
    return found


async def _any_unfinished(session: Session, task: Task) -> bool:
    host = session.host
    for task_id in task.gathered:
        sibling = await host.tasks.find(session.me, task_id)
        if sibling is None:
            if host.clock.awake_since(task.created) < SENDING_SEC:
                return True
        elif sibling.state == "open" and not sibling.ending:
            return True
    return False
