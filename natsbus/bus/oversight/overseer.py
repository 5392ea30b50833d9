"""The node's watch over this host's tasks.

It looks at the board when something has changed or a time has run out, and sleeps otherwise. The board only tells it
where to look: every change goes through the ledger, which reads the task afresh. Its timers live in memory, so a
restart can delay a stall, and never loses or repeats one.
"""

import asyncio
import logging
import math
import time
from collections.abc import Iterator
from typing import NamedTuple

from natsbus.bus.concurrency import Pooled, each
from natsbus.bus.host import Host
from natsbus.bus.oversight import expiry
from natsbus.bus.oversight.board import Board, Key
from natsbus.bus.oversight.clock import AwakeClock
from natsbus.bus.tasks import delegating, ledger, stopping
from natsbus.errors import Refused, Unreachable
from natsbus.home import sleep
from natsbus.model.address import EXTERNAL
from natsbus.model.sleep import Sleep
from natsbus.model.stall import Patience, suspicions
from natsbus.model.task import Change, Event, Reason, Task
from natsbus.model.wait import ORPHAN_SEC, Wait
from natsbus.store.doorbell import Doorbell

log = logging.getLogger(__name__)

_TICK_SEC = 0.2
_CLOCK_SEC = 0.5
_EMPTY_BOARD_SEC = 0.6
_LOOK_ANYWAY_SEC = 20
"""Nothing announces that a session has been silent for too long, or that a dispatcher was killed."""
_SETTLE_SEC = 3
"""After a sleep or a cut, this long goes to what the other host has to tell, before its tasks are judged."""
_RETRY_SEC = 2


class _Suspicion(NamedTuple):
    """A reason that holds for one delegation. A sign of life makes it another suspicion, with a new timer."""

    message_id: str
    last_sign: float
    reason: Reason


class Overseer:
    def __init__(self, host: Host) -> None:
        settings = host.home.settings
        self._host = host
        self._board = Board(host)
        self._clock = AwakeClock()
        self._patience = Patience(settings.gone_grace_sec, settings.stall_min * 60, settings.worker_start_sec)
        self._quiet_sec = settings.wait_quiet_hours * 3600
        self._mail = Pooled(host.inboxes.entries)
        self._timers: dict[Key, dict[_Suspicion, float]] = {}
        """For each task, since when each suspicion has held."""
        self._outage: Unreachable | None = None
        """What has cut the present look short."""
        self._reachable_since: dict[str, float] = {}
        self._imported: dict[str, bool] = {}
        """For each delegation that is known to be stored, whether it came from an older tool."""
        self._reviewed: dict[Key, object] = {}
        """For each held task, how the tasks before it stood when it was last reviewed."""
        self._next_look = 0.0
        self._next_expiry = math.inf
        """On the wall clock, since a deadline passes during a sleep too."""
        self._now = 0.0
        self._sleeps: tuple[Sleep, ...] = ()
        """As of the present look."""

    async def run(self) -> None:
        async with Doorbell(self._host.store.connection) as doorbell:
            while True:
                ticking = asyncio.create_task(self._keep_time())
                try:
                    await doorbell.arm(self._board.subjects())
                    await self._look()
                finally:
                    ticking.cancel()
                await self._until_something_happens(doorbell)

    async def _keep_time(self) -> None:
        """Read the clock during a look too. Otherwise a long look would pass for a sleep, and put off every stall."""
        while True:
            self._clock.now()
            await asyncio.sleep(_CLOCK_SEC)

    async def _until_something_happens(self, doorbell: Doorbell) -> None:
        while not await doorbell.rings_within(_TICK_SEC):
            if self._time_is_up() or self._a_client_died():
                return
        # The pause lets the recipient's wake go first. Not listening meanwhile makes a busy bus cost one look a tick.
        await doorbell.arm(())
        has_work = self._board.waits or self._host.site.linked
        await asyncio.sleep(_TICK_SEC if has_work else _EMPTY_BOARD_SEC)

    def _time_is_up(self) -> bool:
        return self._clock.now() >= self._next_look or time.time() >= self._next_expiry

    def _a_client_died(self) -> bool:
        if not self._board.waits:
            return False
        if self._board.a_worker_died():
            return True
        local = (seen for session, seen in self._board.presences.items() if self._host.site.holds(session))
        return any(self._host.presences.dead(client) for presence in local for client in presence.clients)

    async def _look(self) -> None:
        board = self._board
        await board.refresh()
        await stopping.obey_orders(self._host, board.entries)
        self._now = self._clock.now()
        self._sleeps = sleep.sleeps(self._host.home)
        self._next_look = self._now + _LOOK_ANYWAY_SEC
        self._next_expiry = math.inf
        self._reachable_since = {name: self._reachable_since.get(name, self._now) for name in board.reachable}
        self._outage = None
        await each(self._tend_if_possible, list(board.waits.values()))
        if self._outage:
            raise self._outage
        self._timers = {key: timers for key, timers in self._timers.items() if key in board.waits}
        self._reviewed = {key: seen for key, seen in self._reviewed.items() if key in board.waits}
        if len(self._imported) > 2 * len(board.waits):
            current = {wait.message_id for wait in board.waits.values()}
            self._imported = {key: value for key, value in self._imported.items() if key in current}

    def _look_again_at(self, awake_time: float) -> None:
        self._next_look = min(self._next_look, awake_time)

    async def _tend_if_possible(self, wait: Wait) -> None:
        """One task, or a full disk, must not keep the others from being tended. A failure resets no timer."""
        if self._outage:
            return
        try:
            if not await self._tend(wait):
                self._timers.pop(Key.of(wait), None)
        except Unreachable as error:
            self._outage = error
        except Refused as error:
            log.warning("task %s was not tended: %s", wait.task_id, error)
            self._look_again_at(self._now + _RETRY_SEC)

    async def _tend(self, wait: Wait) -> bool:
        """Do what a task needs, and tell whether its timers run on."""
        news = self._board.news(wait)
        task = self._board.task(wait, news)
        unrecorded = not task.ending and (task.mark.moved or ledger.new_result(wait, news))
        if wait.owed or wait.state != "open" or unrecorded:
            if await self._bring_up_to_date(wait):
                return False
        elif wait.held:
            await self._review(wait)
        elif wait.message_id and not await self._confirm(wait):
            return False
        if await self._expire(task, wait) or not wait.message_id or wait.held:
            return False
        return await self._judge(task, wait)

    async def _bring_up_to_date(self, wait: Wait) -> bool:
        """False if nothing changed, because the delegation that the task was handed over with has yet to arrive."""
        task = await ledger.change(self._host, wait, self._mail)
        if task is None or wait.state != "open":
            self._board.waits.pop(Key.of(wait), None)
            return True
        return task.wait != wait or bool(wait.owed)

    async def _review(self, wait: Wait) -> None:
        """Deliver or cancel a held task, if something has happened to the tasks before it."""
        earlier = self._board.standing_of_earlier(wait)
        if self._reviewed.get(Key.of(wait)) != earlier:
            await delegating.review(self._host, wait)
            self._reviewed[Key.of(wait)] = earlier

    async def _confirm(self, wait: Wait) -> bool:
        """Whether the delegation is stored. A wait whose sender crashed before storing it is removed in time."""
        if wait.message_id in self._imported:
            return True
        if delegation := await self._host.mail.find(wait.message_id):
            self._imported[wait.message_id] = delegation.imported
            return True
        if sleep.awake_since(self._host.home, wait.touched) <= ORPHAN_SEC:
            self._look_again_at(self._now + _RETRY_SEC)
        else:
            await ledger.strike(self._host, wait)
            self._board.waits.pop(Key.of(wait), None)
        return False

    async def _expire(self, task: Task, wait: Wait) -> bool:
        due = expiry.due_at(task, wait, self._quiet_sec, self._sleeps)
        if due is None:
            return False
        if due > time.time():
            self._next_expiry = min(self._next_expiry, due)
            return False
        settled_at = self._settled_at(wait)
        if settled_at > self._now:  # A result that was sent in time may be on its way.
            self._look_again_at(settled_at)
            return False
        await expiry.expire(self._host, wait, self._mail, self._quiet_sec)
        return True

    def _settled_at(self, wait: Wait) -> float:
        site = self._host.site
        if not wait.message_id or wait.held or site.holds(wait.box):
            return 0
        linked_at = self._reachable_since.get(site.host_of(wait.box), 0)
        return max(self._clock.woke_at, linked_at) + _SETTLE_SEC

    async def _judge(self, task: Task, wait: Wait) -> bool:
        """Keep the task's timers, and stall it or let it recover. False if it has no timers now."""
        if self._imported.get(wait.message_id) or wait.delegated_to == EXTERNAL.agent:
            return False
        place = self._board.whereabouts(task, wait)
        holding = suspicions(task, place, self._patience)
        if wait.reason and task.reason not in holding and (place.reachable or task.reason is None):
            await self._apply(wait, task, Change(Event.RECOVERED))
            return False  # Every timer starts anew.
        key = Key.of(wait)
        before = self._timers.get(key, {})
        since = self._timers[key] = {}
        ripe = []
        for reason, patience in holding.items():
            suspicion = _Suspicion(wait.message_id, task.mark.last_sign, reason)
            # What was last heard of a host that is out of reach starts no timer, and proves nothing.
            provable = place.reachable or reason is Reason.UNREACHABLE
            if not provable and suspicion not in before:
                continue
            since[suspicion] = before.get(suspicion, self._now)
            ripe_at = max(since[suspicion] + patience, self._settled_at(wait))
            if provable and ripe_at <= self._now:
                ripe.append(reason)
            elif provable:
                self._look_again_at(ripe_at)
        if ripe and _is_graver(ripe[0], task.reason):
            await self._apply(wait, task, Change(Event.STALLED, reason=ripe[0], note=place.unstarted))
        return True

    async def _apply(self, wait: Wait, judged: Task, change: Change) -> None:
        def decide(task: Task) -> Iterator[Change]:
            current = task.wait or wait
            as_judged = (current.message_id, task.mark.last_sign) == (wait.message_id, judged.mark.last_sign)
            if as_judged and task.allows(change.event):
                yield change

        await ledger.change(self._host, wait, self._mail, decide)


def _is_graver(reason: Reason, current: Reason | None) -> bool:
    order = list(Reason)
    return current is None or order.index(reason) < order.index(current)
