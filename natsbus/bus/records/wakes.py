"""Who has woken each session in the last hour, for the wake cap."""

from collections.abc import Collection

from natsbus.core import times
from natsbus.core.address import Address
from natsbus.core.wake import Wakes
from natsbus.home.clock import Clock
from natsbus.store.store import Store


class WakeCounts:
    def __init__(self, store: Store, clock: Clock, cap: int) -> None:
        self._clock = clock
        self._store = store
        self._cap = cap

    async def of(self, session: Address) -> Wakes:
        return await self._store.wakes.get(session.key) or Wakes()

    async def count(self, session: Address, senders: Collection[str], now: float) -> Wakes:
        return await self._store.wakes.update(session.key, lambda old: old.with_wake(senders, now), Wakes())

    async def capped(self, sender: Address, session: Address) -> str | None:
        """Why the sender cannot wake a session of this host now, if the cap is the reason."""
        if not self._store.site.holds(session):
            return None
        recent = await self.of(session)
        until = recent.postponed_until(str(sender), self._cap, self._clock.now())
        if until is None:
            return None
        return f"{sender} reached the wake cap of {self._cap} an hour; the wake follows at {times.stamp(until)}"
