"""Which of the items that need the owner this host is to tell of, and from when."""

import asyncio
import math

from natsbus.bus import attention
from natsbus.bus.host import Host
from natsbus.core import times
from natsbus.core.address import Address
from natsbus.core.text import counted
from natsbus.core.views import Need
from natsbus.node import needs
from natsbus.outbound.notify.delivery_log import DeliveryLog, Others
from natsbus.outbound.notify.targets import Target
from natsbus.store.change_signal import ChangeSignal

_LASTING_SEC = 2
"""A listener that is being restarted, or a circle that is being undone, is no news."""
_CATCH_UP_SEC = 5
"""After a start, a sleep or a cut link, this long goes to hearing what the other hosts have done meanwhile."""


class Agenda:
    def __init__(self, host: Host, record: DeliveryLog) -> None:
        self._host = host
        self._record = record
        self._clock = host.clock
        self._due: list[Need] = []
        """What this host is to tell, or has told."""
        self._first_seen: dict[str, float] = {}
        self._others = Others()
        self._link_came_at = 0.0
        self._looking = asyncio.Condition()

    def untold(self, target: Target) -> list[Need]:
        return [need for need in self._due if not self._record.has(need, target)]

    async def has_news_for(self, target: Target) -> None:
        async with self._looking:
            await self._looking.wait_for(lambda: self.untold(target))

    async def caught_up(self) -> None:
        """Return once this host would know what has been done on the others."""
        while self._catch_up_sec():
            await asyncio.sleep(0.5)

    def _catch_up_sec(self) -> float:
        if not self._host.site.linked:
            return 0
        now = self._clock.awake()
        in_touch_since = max(self._clock.woke_at, self._link_came_at)
        return max(in_touch_since + _CATCH_UP_SEC - now, 0)

    async def keep_looking(self) -> None:
        loop = asyncio.get_running_loop()
        async with ChangeSignal(self._host.store.connection) as change_signal:
            alarm = None
            async for _ in needs.at_each_change(self._host, change_signal):
                if alarm:
                    alarm.cancel()
                next_due = await self.look()
                if next_due < math.inf:
                    alarm = loop.call_later(next_due - self._clock.now(), change_signal.fire)

    async def look(self) -> float:
        """Find what is due, and give the time at which the next item will be."""
        host = self._host
        async with self._looking:
            listed = await attention.everything(host, needs.of_store(host))
            others = await Others.read(host)
            if others.reachable - self._others.reachable:
                self._link_came_at = self._clock.awake()
            self._others = others

            now = self._clock.now()
            news = _one_for_each_cause([need for need in listed if need.notifies])
            self._first_seen = {need.id: self._first_seen.get(need.id, now) for need in news}
            # Once one target has had an item, the others get it from this host too.
            ours = [need for need in news if self._record.has(need) or others.leave_to(host.site.host, need)]
            due_at = {need.id: self._due_at(need, now) for need in ours}
            self._due = [need for need in ours if due_at[need.id] <= now]
            self._looking.notify_all()

            self._record.forget_past({need.cause or need.id for need in listed})
            await self._record.post()
        return min((at for at in due_at.values() if at > now), default=math.inf)

    def _due_at(self, need: Need, now: float) -> float:
        due_at = now
        if need.kind == "blocked":
            home = self._host.home
            since = times.unstamp(str(need.since))
            due_at = since + home.settings.blocked_sec
            if need.host == self._host.site.host:
                due_at += self._clock.asleep_since(since)
        elif need.delegator:
            due_at = self._first_seen[need.id] + _LASTING_SEC
        has_two_hosts = need.delegator and need.session and need.host != _host_of(self._host, need.session)
        if need.host != self._host.site.host or has_two_hosts:  # The other one may have told it already.
            due_at = max(due_at, now + self._catch_up_sec())
        return due_at


def _host_of(host: Host, session: str) -> str:
    return host.site.host_of(Address.exact(session))


def _one_for_each_cause(needs: list[Need]) -> list[Need]:
    """The first item of each cause stands for the others, under the name of the cause."""
    groups: dict[str, list[Need]] = {}
    for need in needs:
        groups.setdefault(need.cause or need.id, []).append(need)
    news = []
    for cause, (first, *others) in groups.items():
        more = f", which stops {counted(len(others), 'more task')}" if others else ""
        news.append(first.model_copy(update={"id": cause, "title": first.title + more}))
    return news
