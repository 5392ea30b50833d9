"""Tasks that were sent with `gather`: their good results wake the delegator once, with the last."""

from collections.abc import Iterable, Sequence

from natsbus.bus.session import Session
from natsbus.bus.tasks import ledger
from natsbus.home import sleep
from natsbus.model.inbox import Entry
from natsbus.model.task import Status
from natsbus.model.wait import ORPHAN_SEC, Wait


async def withheld(session: Session, results: Iterable[Entry], inbox: Sequence[Entry]) -> set[str]:
    """The ids of those results that do not wake the session yet, because tasks of their group are unfinished."""
    unfinished: dict[tuple[str, ...], bool] = {}
    found = set()
    for entry in results:
        wait = await gathering_wait(session, entry)
        if wait is None:
            continue
        if wait.gathered not in unfinished:
            unfinished[wait.gathered] = await _any_unfinished(session, wait, inbox)
        if unfinished[wait.gathered]:
            found.add(entry.id)
    return found


async def gathering_wait(session: Session, entry: Entry) -> Wait | None:
    """The entry's wait, if the entry is a good result of a task in a group."""
    if not entry.result or entry.status not in (None, Status.DONE):
        return None
    wait = await session.host.waits.find(session.me, str(entry.task_id))
    if not (wait and wait.gathered):
        return None
    if entry.status is None:  # It comes from the first release, where only the mark tells of a failure.
        task = await ledger.observe(session.host, wait, [entry])
        return wait if task.status is Status.DONE else None
    return wait


async def _any_unfinished(session: Session, wait: Wait, inbox: Sequence[Entry]) -> bool:
    for task_id in wait.gathered:
        sibling = await session.host.waits.find(session.me, task_id, ended=True)
        if sibling is None:
            # Either the send has yet to reach this one, or it crashed before it did.
            if sleep.awake_since(session.host.home, wait.created) < ORPHAN_SEC:
                return True
        elif sibling.state == "open" and not sibling.verdict:
            if ledger.new_result(sibling, ledger.about(sibling, session.me, inbox)) is None:
                return True
    return False
