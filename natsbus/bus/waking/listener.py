"""The listener: it turns a session's mail into wakes.

The consumer brings each new message at once. What is due is decided by the inbox's marks, so a listener
that dies loses nothing and one that restarts repeats nothing.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from typing import Any

from natsbus.bus.mail.rows import rows
from natsbus.bus.outages import persist
from natsbus.bus.session import Session
from natsbus.bus.tasks import gathering
from natsbus.bus.waking import midturn
from natsbus.bus.waking.recorder import record_wakes
from natsbus.core import times, wire
from natsbus.core.errors import Unreachable
from natsbus.core.inbox import Entry
from natsbus.core.presence import BEAT_SEC, LIMITED, Presence
from natsbus.core.wake import Wakes, due, is_exempt, starts_turn
from natsbus.core.wire import Stored
from natsbus.store.change_signal import ChangeSignal
from natsbus.store.consumer import Consumer

HandOver = Callable[[list[dict[str, Any]]], Awaitable[None]]

_TOGETHER_SEC = 0.03
"""Messages this close to each other make one wake."""
_LONGEST_WAKE_SEC = 0.5
_FRESH_SEC = 0.1
_RECORD_SEC = 5
"""How long a listener that has woken its session goes on trying to record that."""


class Listener:
    def __init__(
        self,
        session: Session,
        hand_over: HandOver,
        *,
        kind: str = "watch",
        everything: bool = False,
        mentions_only: bool = False,
        standby: bool = False,
    ) -> None:
        """A `standby` listener yields to any other, and resumes after it."""
        self.replaced = False
        self._session = session
        self._host = session.host
        self._hand_over = hand_over
        self._kind = kind
        self._everything = everything
        self._mentions_only = mentions_only
        self._standby = standby
        self._signal = ChangeSignal(self._host.store.connection, self._concerns_me)
        self._consumer = Consumer(self._host.store, session.me, self._on_delivery)
        self._delivered: list[Stored] = []
        self._unrecorded: list[Entry] = []
        self._wakes = Wakes()
        self._holding = False
        self._is_limited = False
        self._hold_in_doubt = False
        """True once the session's presence has changed since `_hold` read it."""
        self._needs_whole_look = True
        """False while nothing but deliveries has happened since the last turn."""
        self._others_have_claims = False
        self._gathering = False
        self._awaits_commits = False
        self._retry_at = math.inf
        self._wake_began = 0.0
        self._together_until = 0.0
        self._senders: set[str] = set()
        """Those that have been counted for the present wake."""

    @property
    def woke(self) -> bool:
        return bool(self._wake_began)

    async def run(self, timeout: float | None = None, *, follow: bool = False) -> bool:
        """Listen until the first wake, or with `follow` until the timeout. True if anything woke."""
        timeout_at = math.inf if timeout is None else time.monotonic() + timeout

        def end() -> float:
            if follow or not self.woke:
                return timeout_at
            return self._wake_began + _RECORD_SEC if self._unrecorded else self._together_until

        async with self._session.attached(self._kind) as client_id, self._signal:
            if not self._standby:
                await self._session.beat(lambda presence: presence._replace(listener=client_id))
            try:
                await self._listen(client_id, end)
            except Unreachable:
                if not self.woke:
                    raise
            finally:
                with suppress(Unreachable):
                    await self._consumer.release()
        return self.woke

    async def _listen(self, client_id: str, end: Callable[[], float]) -> None:
        def give_up_at_the_end(error: Unreachable) -> None:
            if time.monotonic() >= end():  # A wake moves the end, so it is asked anew each time.
                raise error

        while True:
            await persist(lambda: self._turn(client_id), on_outage=give_up_at_the_end)
            left_sec = end() - time.monotonic()
            if left_sec <= 0 or self.replaced:
                return
            await self._signal.wait(min(left_sec, self._retry_at - self._host.clock.now(), BEAT_SEC))

    def _on_delivery(self, stored: Stored) -> None:
        if stored.small:
            self._delivered.append(stored)
        else:  # Large ones could pile up during a wake. A whole look at the inbox finds them.
            self._needs_whole_look = True
        self._signal.fire()

    def _concerns_me(self, subject: str) -> bool:
        """Another session's presence matters only while its claim could lapse, and a wait only while gathering."""
        store = self._host.store
        me = self._session.me
        self._hold_in_doubt |= subject == store.presence.changed(store.shared_key(me))
        concerns = self._others_have_claims or self._gathering or subject.endswith(f".{me.slug}")
        concerns |= self._awaits_commits
        self._needs_whole_look |= concerns
        return concerns

    def _subjects(self) -> list[str]:
        store = self._host.store
        me = self._session.me
        return [
            store.presence.changed(store.shared_key(me._replace(slug="*"))),
            store.members.changed(self._session.memberships.key),
            store.waits.changed(f"{store.site.host}.*.{me.key}.*"),
            # A runner may leave a delegation in the shared box to the sessions, or stop.
            store.marks.changed(store.shared_key(me.shared_box, "*")),
            store.reports.changed(f"{store.site.host}.jobs"),
            *(self._session.mailbox.transit_subjects() if self._awaits_commits else ()),
        ]

    async def _turn(self, client_id: str) -> None:
        session = self._session
        await session.ready()
        only_deliveries = bool(self._delivered) and self._signal.unbroken and not self._needs_whole_look
        self._needs_whole_look = False
        try:
            await self._signal.arm(self._subjects())
            await self._look(client_id, only_deliveries)
        except Unreachable:
            self._needs_whole_look = True
            raise

    async def _look(self, client_id: str, only_deliveries: bool) -> None:
        session = self._session
        me = session.me
        position = self._consumer.position
        self._retry_at = math.inf
        await self._wake(client_id, await self._fresh(), ())
        if not (only_deliveries and self._holding):
            if not await self._hold(client_id):
                return
            await session.memberships.load()
            await self._consumer.bind(
                [wire.box_filter(box) for box in (me, me.shared_box, *session.memberships.channels)]
            )
            # Mail from before the binding is never delivered, and its announcement may not have come yet.
            session.mailbox.doubt()
        self._others_have_claims = True  # Set first, so that a claim which ends during the look is noticed.
        entries = await session.glance(0 if self._everything else math.inf, just_asked=True)
        if session.inbox.in_transit and not self._awaits_commits:
            self._needs_whole_look = True
            self._signal.fire()  # The next turn starts to watch for the end of that.
        self._awaits_commits = bool(session.inbox.in_transit)
        live_claims = await self._host.presences.live_claims(entries)
        self._others_have_claims = any(one.id in live_claims and one.holder != str(me) for one in entries)
        await self._wake(client_id, await self._without_gathered(entries), live_claims)
        await self._consumer.ack(position)

    async def _fresh(self) -> list[Entry]:
        """Deliveries that are too new for anybody to have read.

        They need no look at the inbox, which saves the wake three round trips.
        """
        delivered = self._delivered
        self._delivered = []
        session = self._session
        oldest = self._host.clock.now() - _FRESH_SEC
        entries = []
        for stored in delivered:
            entry = Entry.of(self._host.mail.decode(stored))
            session.mailbox.expect(entry)
            if self._holding and times.unstamp(stored.time) > oldest:
                entries.append(entry)
        news = [entry for entry in entries if session.sees(entry) and session.inbox.is_news(entry)]
        # A report on a task has to be judged first, and a runner may come before the session.
        if any(entry.returning or entry.could_be_job or entry.in_transit for entry in news):
            return []
        return news

    async def _without_gathered(self, entries: list[Entry]) -> list[Entry]:
        unwoken = [entry for entry in entries if entry.result and due(entry, self._session.me, ())]
        self._gathering = bool(unwoken)  # Set first, so that a task which ends during the look is noticed.
        withheld = await gathering.withheld(self._session, unwoken)
        self._gathering = bool(withheld)
        if withheld:  # The group may wait for a task whose send crashed, and nothing announces that.
            self._retry_at = min(self._retry_at, self._host.clock.now() + gathering.SENDING_SEC)
        return [entry for entry in entries if entry.id not in withheld]

    async def _hold(self, client_id: str) -> bool:
        """Whether this is the session's one listener."""

        def claim(presence: Presence) -> Presence:
            return presence._replace(listener=presence.listener or client_id)

        self._hold_in_doubt = False
        presence = await self._presence()
        self._is_limited = presence.activity == LIMITED
        if not presence.listener:  # The other one has left, or this one was silent for so long that it was dropped.
            presence = await self._session.beat(claim)
            self._holding = False
        if presence.listener != client_id:
            self._holding = False
            self.replaced = not self._standby
            await self._consumer.release()
        elif not self._holding:
            await self._consumer.release()
            self._wakes = await self._host.wakes.of(self._session.me)
            self._holding = True
        return self._holding

    async def _may_wake(self, client_id: str) -> bool:
        """Another listener may have taken over in the middle of a look. No wake is spent on a limited session."""
        if not self._hold_in_doubt:
            return not self._is_limited
        presence = await self._presence()
        return presence.listener == client_id and presence.activity != LIMITED

    async def _presence(self) -> Presence:
        return await self._host.presences.get(self._session.me) or Presence()

    async def _wake(self, client_id: str, entries: list[Entry], live_claims: Collection[str]) -> None:
        await self._record()
        me = self._session.me
        waiting = [entry for entry in entries if due(entry, me, live_claims, self._everything, self._mentions_only)]
        if self._standby:
            waiting = self._for_idle_client(waiting)
        if time.monotonic() > self._together_until:
            self._senders = set()
        allowed = [entry for entry in waiting if await self._allowed(entry)]
        if not allowed or not await self._may_wake(client_id):
            return
        await self._hand_over(await rows(self._host, allowed, me))
        # It is recorded only now: dying in between repeats one wake, where the other order would lose it.
        now = time.monotonic()
        if now > self._together_until:
            self._wake_began = now
        self._together_until = min(now + _TOGETHER_SEC, self._wake_began + _LONGEST_WAKE_SEC)
        self._unrecorded = allowed
        await asyncio.shield(self._record())

    def _for_idle_client(self, entries: list[Entry]) -> list[Entry]:
        """Those that should start a client's turn now. During a turn, its hooks tell it of mail."""
        worth_a_turn = list(filter(starts_turn, entries))
        busy_until = midturn.busy_until(self._session) if worth_a_turn else 0
        if busy_until > self._host.clock.now():
            self._retry_at = min(self._retry_at, busy_until)
            return []
        return worth_a_turn

    async def _allowed(self, entry: Entry) -> bool:
        """Apply the cap, and keep a return in the shared box for the session that waits for it."""
        until = None
        if not entry.alert and entry.sender not in self._senders:
            until = self._wakes.postponed_until(entry.sender, self._host.home.settings.wake_cap, self._host.clock.now())
        if entry.returning and (until or entry.box.shared):
            task = await self._host.tasks.awaited(entry.box, str(entry.task_id))
            if task and task.answer_to != self._session.me:
                return False
            if task and is_exempt(entry, task):
                return True
        self._retry_at = min(self._retry_at, until or math.inf)
        return until is None

    async def _record(self) -> None:
        # The other routes send a fixed line, or print where no model may look.
        shows_lines = self._kind in ("hook", "plugin")
        counted = await record_wakes(self._session, self._unrecorded, told=shows_lines) - self._senders
        if counted:
            self._wakes = await self._host.wakes.count(self._session.me, counted, self._host.clock.now())
            self._senders |= counted
        self._unrecorded = []
