"""This host's open tasks in memory, kept current at the cost of what has changed."""

from collections import defaultdict
from typing import NamedTuple

from natsbus.bus.concurrency import each
from natsbus.bus.host import Host
from natsbus.bus.records.peers import CONTACTS_KEY
from natsbus.bus.tasks import ledger, views
from natsbus.home import workers
from natsbus.model import ids
from natsbus.model.address import Address
from natsbus.model.inbox import Entry, Mark
from natsbus.model.presence import BLOCKED, WORKING, Presence
from natsbus.model.stall import Whereabouts
from natsbus.model.task import Task
from natsbus.model.wait import Wait


class Key(NamedTuple):
    agent: str
    slug: str
    task_id: str

    @classmethod
    def of(cls, wait: Wait) -> "Key":
        return cls(wait.agent, wait.slug, wait.task_id)


class Board:
    def __init__(self, host: Host) -> None:
        self.waits: dict[Key, Wait] = {}
        """Those under the open keys, among which may be ended ones that a crash left unshelved."""
        self.entries: list[Entry] = []
        self.presences: dict[Address, Presence] = {}
        self.reachable: set[str] = set()
        self._host = host
        self._marks: dict[str, Mark] = {}
        self._shelved: dict[Key, int] = {}
        """The version in which each task that a held one comes after was last seen to be shelved."""
        self._mail: dict[str | None, list[Entry]] = {}
        self._dispatching: dict[str, bool] = {}
        self._live_in: dict[Address, set[Address]] = {}
        self._workers: dict[Address, workers.Worker] = {}
        """This host's spawned clients."""
        self._running: list[workers.Worker] = []
        self._generation = 0
        self._waits_cursor = 0
        self._marks_cursor = 0

    def subjects(self) -> list[str]:
        """Whatever changes the board is announced on one of these."""
        store = self._host.store
        buckets = (store.waits, store.marks, store.presence, store.reports)
        return ["bus.*.*", store.state.changed(CONTACTS_KEY), *(bucket.changed(">") for bucket in buckets)]

    async def refresh(self) -> None:
        await self._host.ready()
        await self._follow_waits()
        await self._follow_marks()
        self.entries = await self._host.inboxes.entries()
        if self.waits:
            self._mail = views.by_task(entry for entry in self.entries if not entry.delegation)
            await self._find_whereabouts()
            self._find_workers()

    async def _follow_waits(self) -> None:
        store = self._host.store
        end = await store.waits.stream.last_seq()
        if self._generation != store.generation:
            self._marks = {}
            self._marks_cursor = await store.marks.stream.last_seq()
            self.waits = {Key.of(one.value): one.value for one in await store.waits.all("open.>")}
            self._generation = store.generation
        elif end > self._waits_cursor:
            for document in await store.waits.since(">", self._waits_cursor):
                self._note(document.value, shelved=document.key.startswith("ended."))
        self._waits_cursor = end
        if self._shelved:
            held = [wait for wait in self.waits.values() if wait.held]
            awaited = {Key(wait.agent, *earlier) for wait in held for earlier in wait.after}
            self._shelved = {key: version for key, version in self._shelved.items() if key in awaited}

    def _note(self, wait: Wait, *, shelved: bool) -> None:
        key = Key.of(wait)
        known = self.waits.get(key)
        if not shelved:
            self.waits[key] = wait
            return
        self._shelved[key] = wait.version
        if known and (known.created, known.version) <= (wait.created, wait.version):
            del self.waits[key]

    async def _follow_marks(self) -> None:
        store = self._host.store
        end = await store.marks.stream.last_seq()
        followed = {wait.message_id: wait for wait in self.waits.values() if wait.message_id and not wait.held}
        marks = {message_id: mark for message_id, mark in self._marks.items() if message_id in followed}
        if marks and end > self._marks_cursor:
            for document in await store.marks.since(">", self._marks_cursor):
                message_id = document.key.rpartition(".")[2]
                if message_id in marks:
                    marks[message_id] = document.value
        new = [wait for message_id, wait in followed.items() if message_id not in marks]
        fetched = await each(lambda wait: self._host.mail.peek_mark(wait.box, wait.message_id), new)
        self._marks = marks | {wait.message_id: mark for wait, mark in zip(new, fetched, strict=True)}
        self._marks_cursor = end

    async def _find_whereabouts(self) -> None:
        host = self._host
        self.presences = await host.presences.all()
        contacts = await host.peers.contacts()
        self.reachable = {host.site.host, *(name for name, contact in contacts.items() if contact.reachable)}
        reports = await host.peers.reports()
        self._dispatching = {name: report.dispatching for name, report in reports.items()}
        self._dispatching[host.site.host] = host.home.dispatcher.held()
        self._live_in = defaultdict(set)
        for session, presence in self.presences.items():
            if host.presences.live(presence) and presence.app != "job":
                self._live_in[session.shared_box].add(session)

    def _find_workers(self) -> None:
        host = self._host
        spawned = workers.recorded(host.home)
        self._workers = {host.site.here(one.session): one for one in spawned}
        self._running = [one for one in spawned if workers.lives(host.home, one)]

    def a_worker_died(self) -> bool:
        """One that has not started is in no presence, so nothing else would tell."""
        return not all(workers.lives(self._host.home, worker) for worker in self._running)

    def news(self, wait: Wait) -> list[Entry]:
        """The task's open questions, results and alerts."""
        entries = self._mail.get(wait.task_id)
        return ledger.about(wait, wait.owner(self._host.site), entries) if entries else []

    def standing_of_earlier(self, wait: Wait) -> object:
        """A value that changes whenever one of the tasks before a held one may have ended."""
        standing = []
        for earlier in wait.after:
            key = Key(wait.agent, earlier.slug, earlier.task_id)
            known = self.waits.get(key)
            # The late result of an expired wait shows only in the inbox.
            results = [entry.id for entry in self._mail.get(earlier.task_id, ()) if entry.result]
            standing.append((known.version if known else None, self._shelved.get(key), results))
        return wait.message_id, self._generation, standing

    def task(self, wait: Wait, news: list[Entry]) -> Task:
        mark = self._marks.get(wait.message_id, Mark())
        lapsed = False
        if mark.claimed_by and not mark.outcome:
            holder = self.presences.get(wait.box._replace(slug=mark.claimed_by))
            lapsed = not self._host.presences.upholds(mark, holder)
        return Task(mark, wait, bool(news) and ledger.question_open(wait, news), lapsed)

    def whereabouts(self, task: Task, wait: Wait) -> Whereabouts:
        site = self._host.site
        box = wait.box
        mark = task.mark
        name = site.host_of(box)
        in_the_box = box.shared and (task.lapsed or not mark.claimed_by)
        if in_the_box:
            is_job = mark.status == "pending" or mark.claimed_by == ids.job_slug(wait.message_id)
            nobody_left = not self._live_in.get(box, set()) - {wait.owner(site)}
            queued = is_job and not mark.outcome and self._dispatching.get(name, False)
            return Whereabouts(name in self.reachable, gone=task.lapsed and nobody_left, queued=queued)
        presence = self.presences.get(box._replace(slug=mark.claimed_by) if box.shared else box)
        if box in self._workers:
            return self._of_worker(task, wait, presence or Presence())
        if presence is None:
            return Whereabouts(name in self.reachable)
        gone = not self._host.presences.live(presence)
        return Whereabouts(name in self.reachable, gone=gone, blocked=presence.activity == BLOCKED)

    def _of_worker(self, task: Task, wait: Wait, presence: Presence) -> Whereabouts:
        """A worker's process tells what its presence cannot, before its hooks have run or if they never do."""
        worker = self._workers[wait.box]
        live = self._host.presences.live(presence)
        # The user may have opened another client in its place.
        ended = worker not in self._running and not (live and presence.clients)
        in_a_turn = live and not ended and presence.activity in (WORKING, BLOCKED)
        has_started = in_a_turn or task.begun or task.mark.idle or task.mark.outcome
        if worker.window and wait.task_id == worker.task_id and not has_started:
            return Whereabouts(gone=ended, unstarted=worker.window.attach)
        has_left = bool(presence.seen) and not live
        return Whereabouts(gone=ended or has_left, blocked=presence.activity == BLOCKED)
