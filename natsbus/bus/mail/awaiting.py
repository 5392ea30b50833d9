"""Waiting for tasks. It reads nothing and takes nobody's wake, so many can wait under one address."""

import math
from collections.abc import Sequence
from contextlib import suppress

from natsbus.bus.host import Host
from natsbus.bus.mail.rows import LONG_TEXTS, rows
from natsbus.bus.outages import look_until
from natsbus.bus.session import Session
from natsbus.bus.tasks import lookup, views
from natsbus.core import wire
from natsbus.core.errors import BusError, NotFound, Refused
from natsbus.core.inbox import Entry
from natsbus.core.task import Status, Task
from natsbus.core.text import quoted
from natsbus.core.views import Row, Waited

MAX_TASKS = 200


class _Watched:
    """One task, as of the last look."""

    def __init__(self, task: Task, owner: Session) -> None:
        self.task = task
        self.owner = owner
        self.news: list[Entry] = []

    async def look(self, inbox: Sequence[Entry]) -> None:
        self.task = await self.owner.host.tasks.find(self.owner.me, self.task.task_id) or self.task
        self.news = list(filter(self._still_true, views.news(self.task, inbox)))

    def _still_true(self, entry: Entry) -> bool:
        """The inbox was read before the task, which may have gone on since."""
        if entry.status == Status.STALLED:
            return entry.id == self.task.alert
        return entry.type != "question" or not self.task.ending

    @property
    def needs_caller(self) -> bool:
        """A stall does until its notice is closed, which is how the caller chooses to go on waiting."""
        return any(entry.id in (self.task.alert, *self.task.questions) for entry in self.news)


async def wait_for(session: Session, typed: Sequence[str], *, any_one: bool, timeout: float | None) -> Waited:
    """Return when all the tasks have ended, or with `any_one` the first, or when one needs the caller.

    Long texts are cut. `whole_row` gives the rest, for one message at a time.
    """
    watched = await _resolve(session, typed)
    owners = {one.owner.me: one.owner for one in watched}
    store = session.host.store

    async def look() -> str | None:
        await session.ready()
        inboxes = {address: await owner.inbox.entries() for address, owner in owners.items()}
        for one in watched:
            await one.look(inboxes[one.owner.me])
        return _outcome(watched, any_one)

    def subjects() -> list[str]:
        boxes = [*owners, session.me.shared_box]
        return [
            *map(wire.public_subject, boxes),
            store.waits.changed(f"{session.host.site.host}.*.{session.me.agent}.>"),
        ]

    outcome = await look_until(store.connection, look, subjects, math.inf if timeout is None else timeout)
    return await _report(session, watched, outcome or "timeout")


async def whole_row(host: Host, row: Row) -> Row:
    """The row with all of its text. It stays cut if retention has just deleted its message."""
    message = await host.mail.find(row.id) if row.cut else None
    if message is None:
        return row
    return row.model_copy(update={"summary": f"{row.summary}{message.summary[-row.cut :]}", "cut": 0})


async def _resolve(session: Session, typed: Sequence[str]) -> list[_Watched]:
    if not 0 < len(typed) <= MAX_TASKS:
        raise Refused(f"Name from 1 to {MAX_TASKS} tasks to wait for. Your inbox lists yours.")
    owners = {session.me: session}
    watched: dict[tuple[str, str], _Watched] = {}
    for one in typed:
        task, _, judged_here = await lookup.find(session, one)
        if not judged_here or task.answer_to.agent != session.me.agent:
            raise NotFound(f"{quoted(one)} is not a task of {session.me.agent}. Only its delegator can wait for it.")
        address = task.answer_to
        if address not in owners:
            owners[address] = Session(session.host, address)
        watched[address.slug, task.task_id] = _Watched(task, owners[address])
    return list(watched.values())


def _outcome(watched: list[_Watched], any_one: bool) -> str | None:
    endings = [one.task.status for one in watched if one.task.ending]
    if len(endings) == len(watched) or (any_one and endings):
        return "done" if all(ending is Status.DONE for ending in endings) else "failed"
    if any(one.needs_caller for one in watched):
        return "attention"
    return None


async def note_shown(host: Host, failure: Entry) -> None:
    """The caller is given this failure, so the owner need not hear of it."""
    with suppress(BusError):  # The owner is then merely notified of it too.
        await host.mail.mark(failure, lambda mark: mark._replace(shown=True))


async def _report(session: Session, watched: list[_Watched], outcome: str) -> Waited:
    host = session.host
    entries = {entry.id: entry for one in watched for entry in one.news}
    for one in watched:  # A result may have been closed already.
        result = None if one.task.result_id in entries else await host.mail.find(one.task.result_id)
        if result:
            entries[result.id] = Entry.of(result)
        del result  # Otherwise it would stay in memory while the others are read.
    for entry in entries.values():
        if entry.result and entry.status in (Status.FAILED, Status.DECLINED):
            await note_shown(host, entry)
    shown = await rows(host, sorted(entries.values()), session.me)
    messages = [Row(**row) for row in shown]
    return Waited(
        outcome=outcome,
        warnings=views.unwatched(host),
        count=len(messages),
        messages=messages,
        waits=[await views.wait_view(host, one.task, one.news, session.me) for one in watched],
        note=LONG_TEXTS if any(row.cut for row in messages) else None,
    )
