"""The node's watch over tasks. It follows the executors' marks, finds stalls, and finishes what a crash left.

It looks when something has changed or a time has run out, and sleeps otherwise. While the judge of a
task that runs here is out of reach, it finds that task's stalls too, so that the owner can be told here.
"""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Iterable

from natsbus.bus.concurrency import each
from natsbus.bus.host import Host
from natsbus.bus.monitor import retries
from natsbus.bus.monitor.cache import Key, TaskCache
from natsbus.bus.monitor.executors import Executors
from natsbus.bus.monitor.timers import Timers
from natsbus.bus.records.peers import CONTACTS_KEY
from natsbus.bus.tasks import delegating
from natsbus.core import ids, lifecycle, rounds, stall, times
from natsbus.core.address import EXTERNAL, SYSTEM
from natsbus.core.errors import Refused, Unreachable
from natsbus.core.inbox import Entry
from natsbus.core.lifecycle import DealtWith, Event, Expired, Recovered, Reported, Stalled, Touched
from natsbus.core.sleep import Sleep
from natsbus.core.stall import Timeouts
from natsbus.core.task import UNDER_WAY, Task
from natsbus.store.bucket import Document
from natsbus.store.change_signal import ChangeSignal

log = logging.getLogger(__name__)

_TICK_SEC = 0.2
_WITHOUT_TASKS_SEC = 0.6
_LOOK_ANYWAY_SEC = 20
"""Nothing announces that a session has been silent for too long, or that a dispatcher was killed."""
_CATCH_UP_SEC = 3
"""After a sleep or a cut, this long goes to what the other host has to tell, before its tasks are judged."""
_RETRY_SEC = 2


class Monitor:
    def __init__(self, host: Host) -> None:
        settings = host.home.settings
        self._host = host
        self._clock = host.clock
        self._cache = TaskCache(host)
        self._executors = Executors(host)
        self._timeouts = Timeouts(settings.gone_grace_sec, settings.stall_min * 60, settings.worker_start_sec)
        self._quiet_hours = settings.wait_quiet_hours
        self._timers = Timers(host)
        self._reachable_since: dict[str, float] = {}
        self._next_look = 0.0
        self._next_expiry = math.inf
        """On the wall clock, since a deadline passes during a sleep too."""
        self._awake = 0.0
        self._sleeps: tuple[Sleep, ...] = ()
        """Both as of the present look."""

    async def run(self) -> None:
        store = self._host.store
        buckets = (store.waits, store.marks, store.presence, store.reports)
        subjects = ["bus.*.*", store.state.changed(CONTACTS_KEY), *(bucket.changed(">") for bucket in buckets)]
        self._timers.load()
        async with ChangeSignal(store.connection) as change_signal:
            while True:
                await change_signal.arm(subjects)
                await self.look()
                self._look_again_at(self._timers.save() or math.inf)
                await self._until_something_happens(change_signal)

    async def _until_something_happens(self, change_signal: ChangeSignal) -> None:
        while not await change_signal.fires_within(_TICK_SEC):
            time_is_up = self._clock.awake() >= self._next_look or self._clock.now() >= self._next_expiry
            if time_is_up or (self._has_tasks and self._executors.one_has_died()):
                return
        # The pause lets the recipient's wake go first. Not listening meanwhile makes a busy bus cost one look a tick.
        await change_signal.arm(())
        has_work = self._cache.tasks or self._host.site.linked
        await asyncio.sleep(_TICK_SEC if has_work else _WITHOUT_TASKS_SEC)

    @property
    def _has_tasks(self) -> bool:
        return bool(self._cache.tasks or self._cache.guests)

    async def look(self) -> None:
        """Do all that is due now."""
        cache = self._cache
        await cache.refresh()
        await self._executors.refresh()
        self._awake = self._clock.awake()
        self._sleeps = self._clock.sleeps()
        self._next_look = self._awake + _LOOK_ANYWAY_SEC
        self._next_expiry = math.inf
        reachable = self._executors.reachable
        self._reachable_since = {name: self._reachable_since.get(name, self._awake) for name in reachable}
        self._timers.keep_only(cache.delegation_ids)
        await self._for_each(self._settle, cache.unsettled)
        await self._for_each(self._review, cache.to_review)
        await self._for_each(self._tend, cache.tasks)
        await self._for_each(self._tend_guest, cache.guests)
        next_try = await retries.try_again(self._host, self._executors.presences, cache.open_mail)
        self._next_expiry = min(self._next_expiry, next_try)

    async def _for_each(self, work: Callable[[Key], Awaitable[None]], keys: Iterable[Key]) -> None:
        """One task, or a full disk, must not keep the others from being tended. A failure resets no timer."""
        outages: list[Unreachable] = []

        async def attempt(key: Key) -> None:
            try:
                if not outages:
                    await work(key)
            except Unreachable as error:
                outages.append(error)
            except Refused as error:
                log.warning("task %s was not tended: %s", key.task_id, error)
                self._look_again_at(self._awake + _RETRY_SEC)

        await each(attempt, sorted(keys))
        if outages:
            raise outages[0]

    def _look_again_at(self, awake_time: float) -> None:
        self._next_look = min(self._next_look, awake_time)

    async def _settle(self, key: Key) -> None:
        await self._host.judge.settle(key.delegator, key.task_id)
        self._cache.unsettled.discard(key)

    async def _review(self, key: Key) -> None:
        if stored := self._cache.tasks.get(key):
            await delegating.review(self._host, stored.value)
        elif key in self._cache.guests and not await delegating.release_here(self._host, self._cache.guests[key]):
            self._look_again_at(self._awake + _RETRY_SEC)
            return
        self._cache.to_review.discard(key)

    async def _tend(self, key: Key) -> None:
        """Each write calls for another look, so one step at a time is enough."""
        stored = self._cache.tasks[key]
        task = stored.value
        if await self._catch_up(stored) or (task.state == "open" and await self._expire(stored)):
            return
        if task.told_of_expiry and any(entry.id == task.alert for entry in self._cache.news(task)):
            return  # The delegator has yet to decide.
        if (event := self._examine(task)) is not None:
            await self._host.judge.apply_as_seen(stored, event)

    def _examine(self, task: Task) -> Event | None:
        if task.status not in UNDER_WAY or not task.rounds or task.imported or task.box == EXTERNAL:
            return None
        mark = self._cache.mark(task)
        place = self._executors.whereabouts(task, mark)
        if any(entry.task_id == task.task_id for entry in self._host.inboxes.in_transit):
            place = place._replace(queued=True)  # It waits for commits, and not for its executor.
        holding = stall.suspicions(task, mark, place, self._timeouts)
        finding = stall.examine(task, holding, place, self._timers.of(task), self._awake, self._caught_up_at(task))
        self._timers.set(task, finding.timers)
        self._look_again_at(finding.next_look)
        return finding.event

    async def _tend_guest(self, key: Key) -> None:
        """Keep on the delegation's mark why it has stalled, for as long as its judge cannot say."""
        copy = self._cache.guests[key]
        mark = self._cache.mark(copy)
        task = rounds.without_the_judge(copy, mark, self._executors.has_lapsed(copy, mark), self._clock.now())
        event = self._examine(task)
        stalled = mark.stalled, mark.cause
        if self._host.site.host_of(key.delegator) in self._executors.reachable or isinstance(event, Recovered):
            stalled = "", ""
        elif isinstance(event, Stalled):
            stalled = event.reason, event.cause
        if stalled == (mark.stalled, mark.cause):
            return
        if delegation := await self._host.mail.find(task.message_id):
            await self._host.mail.mark(Entry.of(delegation), lambda mark: mark.with_stall(*stalled))

    async def _catch_up(self, stored: Document[Task]) -> bool:
        """Record what the task's mark and its mail show, if nobody has. True if there was something."""
        host = self._host
        task = stored.value
        news = [entry for entry in self._cache.news(task) if entry.returning]
        for entry in news:
            message = None if entry.id in task.heard else await host.mail.at(entry.seq)
            if message and lifecycle.hear(task, message, self._clock.now()) != task:
                await host.judge.hear(message)
                return True
        mark = self._cache.mark(task)
        still_open = {entry.id for entry in news}
        events: list[Event] = [DealtWith(question) for question in task.questions if question not in still_open]
        if task.questions and task.rounds and host.site.linked and not mark.asked_by:
            await self._close_answered(task, news)
        if task.rounds and not task.ending:
            events.append(Reported(task.message_id, mark, self._executors.has_lapsed(task, mark)))
        for event in events:
            if lifecycle.step(task, event, self._clock.now()) != task:
                await host.judge.apply_as_seen(stored, event)
                return True
        return False

    async def _close_answered(self, task: Task, news: list[Entry]) -> None:
        """The owner may have answered on another host, where the question could not be closed."""
        thread = await self._host.mail.thread(ids.thread_of(task.message_id))
        answered = {message.in_reply_to for message in thread if message.answer and message.from_person}
        for entry in news:
            if entry.id in answered:
                await self._host.mail.close_unread(entry)

    async def _expire(self, stored: Document[Task]) -> bool:
        """End a wait whose time is up. True if its time seemed to be."""
        task = stored.value
        now = self._clock.now()
        due = stall.expires_at(task, self._quiet_hours * 3600, self._sleeps, now)
        if due > now:
            self._next_expiry = min(self._next_expiry, due)
            return False
        if self._caught_up_at(task) > self._awake:  # A result that was sent in time may be on its way.
            self._look_again_at(self._caught_up_at(task))
            return False
        last_word = 0 if task.overdue(now) and not task.ending else await self._last_word(task)
        event = Touched(last_word) if last_word > task.touched else Expired(self._quiet_hours)
        await self._host.judge.apply_as_seen(stored, event)
        return True

    async def _last_word(self, task: Task) -> float:
        """When somebody last wrote in the task's thread."""
        thread = await self._host.mail.thread(ids.thread_of(task.message_id)) if task.rounds else []
        written = [times.unstamp(message.ts) for message in thread if message.sender != SYSTEM]
        return max((at for at in written if at <= self._clock.now()), default=0)

    def _caught_up_at(self, task: Task) -> float:
        site = self._host.site
        if not task.rounds or task.held or site.holds(task.box):
            return 0
        linked_at = self._reachable_since.get(site.host_of(task.box), 0)
        return max(self._clock.woke_at, linked_at) + _CATCH_UP_SEC
