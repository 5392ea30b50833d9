"""A `watch` whose output wakes nobody. It prints what a listener would, and leaves the wake to one that can use it."""

import time

from natsbus.bus.mail.rows import rows
from natsbus.bus.outages import look_until
from natsbus.bus.session import Session
from natsbus.bus.waking.listener import HandOver
from natsbus.core.inbox import Entry
from natsbus.core.wake import due, wakes


class PassiveWatch:
    """It has the part of `Listener`'s interface that a watch uses."""

    replaced = False

    def __init__(self, session: Session, hand_over: HandOver, *, everything: bool, mentions_only: bool) -> None:
        self.woke = False
        self._session = session
        self._hand_over = hand_over
        self._everything = everything
        self._mentions_only = mentions_only
        self._seen: set[str] | None = None

    async def run(self, timeout: float, *, follow: bool) -> bool:
        session = self._session
        end = time.monotonic() + timeout
        while True:
            left_sec = max(end - time.monotonic(), 0)
            news = await look_until(session.host.store.connection, self._news, session.subjects, left_sec)
            if news:
                await self._hand_over(await rows(session.host, news, session.me))
                self.woke = True
            if not (news and follow):
                return self.woke

    async def _news(self) -> list[Entry]:
        await self._session.ready()
        entries = await self._session.everything()
        seen = self._seen
        self._seen = {entry.id for entry in entries}
        if seen is None:
            return [
                entry for entry in entries if due(entry, self._session.me, (), self._everything, self._mentions_only)
            ]
        # What has come since is shown even if the session's listener was quicker.
        new = [entry for entry in entries if entry.id not in seen and not entry.imported]
        return [entry for entry in new if self._everything or wakes(entry, self._mentions_only)]
