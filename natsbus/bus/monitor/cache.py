"""The unfinished tasks that concern this host, with their marks and mail, kept current at the cost of the changes."""

import math
from typing import NamedTuple

from natsbus.bus.concurrency import each
from natsbus.bus.host import Host
from natsbus.bus.records.tasks import OPEN, is_shelved
from natsbus.bus.tasks import views
from natsbus.core.address import Address
from natsbus.core.inbox import Entry
from natsbus.core.mark import Mark, furthest
from natsbus.core.task import MOVED, Task
from natsbus.store.bucket import Document


class Key(NamedTuple):
    delegator: Address
    task_id: str

    @classmethod
    def of(cls, task: Task) -> "Key":
        return cls(task.answer_to, task.task_id)


class TaskCache:
    def __init__(self, host: Host) -> None:
        self.tasks: dict[Key, Document[Task]] = {}
        """Those that this host judges."""
        self.guests: dict[Key, Task] = {}
        """Those of other hosts whose executors are here, until they end."""
        self.open_mail: list[Entry] = []
        """All that is open here, but for plain notices."""
        self.unsettled: set[Key] = set()
        """The tasks of any host that may have left this one something to do. The monitor takes out what it has done."""
        self.to_review: set[Key] = set()
        """The held tasks whose earlier tasks may have ended."""
        self._host = host
        self._marks: dict[str, Mark] = {}
        self._mail: dict[str | None, list[Entry]] = {}
        self._generation = 0
        self._tasks_cursor = 0
        self._marks_cursor = 0

    @property
    def delegation_ids(self) -> set[str]:
        return {task.message_id for task in self._all()}

    def mark(self, task: Task) -> Mark:
        return self._marks.get(task.message_id, Mark())

    def news(self, task: Task) -> list[Entry]:
        return views.news(task, self._mail.get(task.task_id, ()))

    async def refresh(self) -> None:
        await self._host.ready()
        await self._follow_tasks()
        await self._follow_marks()
        if await self._follow_hand_overs():
            await self._follow_marks()
        # The mail comes last, so that a question which a task names is missing from it only if it is closed.
        self.open_mail = await self._host.inboxes.entries(math.inf)
        self._mail = views.by_task(entry for entry in self.open_mail if entry.returning or entry.alert)

    async def _follow_tasks(self) -> None:
        host = self._host
        store = host.store
        end = await store.waits.stream.last_seq()
        changed = []
        starts_afresh = self._generation != store.generation
        if starts_afresh:
            self.tasks = {}
            self.guests = {}
            self._marks = {}
            self._marks_cursor = await store.marks.stream.last_seq()
            changed = await store.waits.all(f"*.{OPEN}.>")
            self.unsettled |= {Key.of(stored.value) for stored in filter(host.tasks.is_genuine, changed)}
            # A delegation's task may have been shelved before this host saw any of it.
            delegations = [entry for entry in await host.inboxes.entries() if entry.delegation and entry.task_id]
            self.unsettled |= {Key(entry.answer_to, str(entry.task_id)) for entry in delegations}
        elif end > self._tasks_cursor:
            changed = await store.waits.since(">", self._tasks_cursor)
        for stored in filter(host.tasks.is_genuine, changed):
            self._note(stored)
        self._want_reviews({Key.of(stored.value) for stored in changed})
        self._generation = store.generation
        self._tasks_cursor = end

    def _note(self, stored: Document[Task]) -> None:
        task = stored.value
        key = Key.of(task)
        is_own = self._host.site.holds(task.answer_to)
        if is_own and not task.finished:
            self.tasks[key] = stored
        else:
            self.tasks.pop(key, None)
        if not is_own and task.rounds and not task.ending and self._host.site.holds(task.box):
            self.guests[key] = task
        else:
            self.guests.pop(key, None)
        if is_own and is_shelved(stored):  # It is this monitor's own doing.
            return
        if task.owed or any(map(task.ending_of, task.rounds)) or task.finished:
            self.unsettled.add(key)

    def _want_reviews(self, changed: set[Key]) -> None:
        for task in self._all():
            earlier = [Key(task.answer_to._replace(slug=one.slug), one.task_id) for one in task.after]
            if task.held and not changed.isdisjoint([Key.of(task), *earlier]):
                self.to_review.add(Key.of(task))

    def _all(self) -> list[Task]:
        return [*(stored.value for stored in self.tasks.values()), *self.guests.values()]

    async def _follow_marks(self) -> None:
        store = self._host.store
        end = await store.marks.stream.last_seq()
        under_way = [task for task in self._all() if task.rounds and not task.ending]
        under_way = [task for task in under_way if task.released_on or not task.held]
        followed = {task.message_id: task for task in under_way}
        marks = {message_id: mark for message_id, mark in self._marks.items() if message_id in followed}
        if marks and end > self._marks_cursor:
            for document in await store.marks.since(">", self._marks_cursor):
                message_id = document.key.rpartition(".")[2]
                if message_id in marks:  # The owner's mail has a mark on each host.
                    is_owners = followed[message_id].box.is_owners
                    marks[message_id] = furthest([document.value, marks[message_id]]) if is_owners else document.value
        new = [task for message_id, task in followed.items() if message_id not in marks]
        fetched = await each(lambda task: self._host.mail.peek_mark(task.box, task.message_id), new)
        before = self._marks
        self._marks = marks | {task.message_id: mark for task, mark in zip(new, fetched, strict=True)}
        self._want_reviews({key for key, task in self.guests.items() if self._has_new_verdict(task, before)})
        self._marks_cursor = end

    async def _follow_hand_overs(self) -> bool:
        """A guest that was moved within this host is still watched, before its judge knows. True if there was one."""
        found = False
        for key, task in list(self.guests.items()):
            if self.mark(task).verdict != MOVED:
                continue
            moved = await self._host.mail.after_hand_overs(task)
            if moved != task and self._host.site.holds(moved.box):
                self.guests[key] = moved
                found = True
        return found

    def _has_new_verdict(self, task: Task, before: dict[str, Mark]) -> bool:
        return self.mark(task).verdict != before.get(task.message_id, Mark()).verdict
