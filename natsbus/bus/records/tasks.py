"""Storing tasks. Each host writes those that its sessions have delegated, and linked hosts copy them.

A task is written to its `open` key, and shelved under its `ended` key when it is finished, so that listing the open
ones ignores history. The newer of the two counts, and each write is a compare-and-set on both.
"""

from natsbus.core import ids
from natsbus.core.address import Address
from natsbus.core.task import Task
from natsbus.store.bucket import Document
from natsbus.store.store import Store

OPEN = "open"
ENDED = "ended"
_SHELF = f"*.{ENDED}.>"


def is_shelved(stored: Document[Task]) -> bool:
    return stored.key.split(".")[1] == ENDED


def _oldest_first(documents: list[Document[Task]]) -> list[Task]:
    return sorted((stored.value for stored in documents), key=lambda task: task.created)


class TaskStore:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._bucket = store.waits

    def key(self, delegator: Address, task_id: str, shelf: str = "*") -> str:
        return self._pattern(delegator, shelf, ids.key_token(task_id))

    def _pattern(self, delegator: Address, shelf: str, token: str) -> str:
        slug = "*" if delegator.shared else delegator.slug
        return f"{self._store.site.host_of(delegator)}.{shelf}.{delegator.agent}.{slug}.{token}"

    def is_genuine(self, stored: Document[Task]) -> bool:
        """A link vouches for the host in a key, and for nothing in the value."""
        task = stored.value
        return stored.key in (self.key(task.answer_to, task.task_id, shelf) for shelf in (OPEN, ENDED))

    def last_seen(self, delegator: Address, task_id: str) -> Document[Task] | None:
        """A session's task as this process last saw it under its open key. It may have changed since."""
        return self._bucket.last_seen(self.key(delegator, task_id, OPEN))

    async def load(self, delegator: Address, task_id: str) -> Document[Task] | None:
        """A session's task. For a shared box it is that of any of the agent's sessions, and rather one that waits."""
        if not delegator.shared:
            return await self._bucket.find(self.key(delegator, task_id))
        found = await self._newest(self.key(delegator, task_id))
        return max(found, key=lambda stored: (stored.value.state == "open", stored.revision), default=None)

    async def find(self, delegator: Address, task_id: str) -> Task | None:
        stored = await self.load(delegator, task_id)
        return stored.value if stored else None

    async def awaited(self, delegator: Address, task_id: str) -> Task | None:
        """The task, if its wait is open."""
        task = await self.find(delegator, task_id)
        return task if task and task.state == "open" else None

    async def of(self, delegator: Address, *, ended: bool = False) -> list[Task]:
        """The open waits of a session, or of all sessions behind a shared box, oldest first."""
        tasks = await self._listed(self._pattern(delegator, "*" if ended else OPEN, "*"))
        return [task for task in tasks if ended or task.state == "open"]

    async def unfinished(self) -> list[Task]:
        """The tasks of this host that have not ended, or are still waited for."""
        return [task for task in await self._listed(f"{self._store.site.host}.{OPEN}.>") if not task.finished]

    async def under_way(self) -> list[Task]:
        """The tasks of all hosts that have not ended."""
        return [task for task in await self._listed(f"*.{OPEN}.>") if not task.ending]

    async def everywhere(self, task_id: str | None = None) -> list[Task]:
        """The tasks of all hosts, oldest first."""
        return await self._listed(f"*.*.*.*.{ids.key_token(task_id) if task_id else '*'}")

    async def since(self, moment: float) -> list[Task]:
        """The unfinished tasks of all hosts, and those that were shelved from that time on, oldest first."""
        # A task that is shelved between the two readings is in both. In the other order it would be in neither.
        unfinished = await self._bucket.all(f"*.{OPEN}.>")
        shelved = await self._bucket.written_since(_SHELF, moment)
        return _oldest_first(self._newest_of([*unfinished, *shelved]))

    async def start_of_last(self, count: int) -> float:
        """The moment `since` which that many tasks were shelved, or zero if there are no more."""
        return await self._bucket.start_of_last(_SHELF, count)

    async def count(self, recent: list[Task]) -> int:
        """How many tasks all hosts have. Of the `recent` ones, those that were opened again may have both keys."""
        count = await self._bucket.count(">")
        for task in recent:
            if not task.finished and (len(task.rounds) > 1 or task.rearms):
                count -= bool(await self._bucket.find(self.key(task.answer_to, task.task_id, ENDED)))
        return count

    async def _listed(self, pattern: str) -> list[Task]:
        return _oldest_first(await self._newest(pattern))

    async def _newest(self, pattern: str) -> list[Document[Task]]:
        return self._newest_of(await self._bucket.all(pattern))

    def _newest_of(self, documents: list[Document[Task]]) -> list[Document[Task]]:
        found = sorted(filter(self.is_genuine, documents), key=lambda stored: stored.revision)
        return list({(stored.value.delegator, stored.value.task_id): stored for stored in found}.values())

    async def put(self, task: Task, revision: int, shelf: str = OPEN) -> Document[Task] | None:
        """Write a task, or give None if somebody else has written it since that revision."""
        key = self.key(task.answer_to, task.task_id, shelf)
        written = await self._bucket.put(key, task, revision, among=self.key(task.answer_to, task.task_id))
        return Document(key, written, task) if written else None

    async def shelve(self, newest: Document[Task]) -> None:
        """Move a finished task out of the open ones. A deletion is not copied, so each host makes its own."""
        task = newest.value
        if not is_shelved(newest):
            if self._store.site.holds(task.answer_to) and await self.put(task, newest.revision, ENDED):
                await self._bucket.delete(newest)
            return
        left_behind = await self._bucket.find(self.key(task.answer_to, task.task_id, OPEN))
        if left_behind and left_behind.revision < newest.revision:
            await self._bucket.delete(left_behind)
