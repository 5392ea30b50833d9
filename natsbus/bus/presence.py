"""Reading and writing heartbeats."""

import os
import socket
import time
from collections.abc import Callable, Iterable

from natsbus.home.folder import Home
from natsbus.model.address import Address
from natsbus.model.inbox import Entry
from natsbus.model.presence import Client, Presence
from natsbus.store.bucket import Document
from natsbus.store.store import Store

MACHINE = socket.gethostname()


def running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True


class Presences:
    def __init__(self, store: Store, home: Home) -> None:
        self._store = store
        self._ttl_sec = home.settings.session_ttl_min * 60

    def state(self, presence: Presence | None) -> str:
        return presence.state(time.time(), self._ttl_sec) if presence else "gone"

    def live(self, presence: Presence | None) -> bool:
        return self.state(presence) != "gone"

    def dead(self, client: Client) -> bool:
        """A process that was killed could not say goodbye."""
        if client.machine == MACHINE and not running(client.pid):
            return True
        return time.time() - client.seen > max(self._ttl_sec, 3600)

    def address(self, document: Document[Presence]) -> Address:
        host, agent, slug = document.key.split(".")
        return self._store.site.on(host, Address(agent, slug))

    def _checked(self, address: Address, presence: Presence) -> Presence:
        return presence.without(self.dead) if self._store.site.holds(address) else presence

    async def get(self, session: Address) -> Presence | None:
        presence = await self._store.presence.get(self._store.shared_key(session))
        return presence and self._checked(session, presence)

    async def all(self, agent: str = "*", host: str = "*") -> dict[Address, Presence]:
        found = await self._store.presence.all(f"{host}.{agent}.*")
        return {(address := self.address(one)): self._checked(address, one.value) for one in found}

    async def update(self, session: Address, change: Callable[[Presence], Presence]) -> Presence:
        key = self._store.shared_key(session)
        return await self._store.presence.update(key, lambda old: change(old.without(self.dead)), Presence())

    async def live_claims(self, entries: Iterable[Entry]) -> set[str]:
        """The sessions whose claims on these entries still hold."""
        holders = {entry.box._replace(slug=entry.mark.claimed_by) for entry in entries if entry.mark.claimed_by}
        return {str(holder) for holder in holders if self.live(await self.get(holder))}
