"""Reading and writing heartbeats."""

from collections.abc import Callable, Iterable
from functools import cached_property, partial

from natsbus.bus.records.peers import Peers
from natsbus.core.address import Address
from natsbus.core.inbox import Entry
from natsbus.core.mark import Mark
from natsbus.core.presence import BLOCKED, Client, Presence
from natsbus.core.sleep import Sleep
from natsbus.home import dispatching, processes
from natsbus.home.clock import Clock
from natsbus.home.folder import Home
from natsbus.home.machine import Machine, this_machine
from natsbus.store.bucket import Document
from natsbus.store.cache import Cached
from natsbus.store.store import Store

_CACHED_BOXES = 256


class Presences:
    def __init__(self, store: Store, home: Home, clock: Clock, peers: Peers) -> None:
        self._clock = clock
        self._peers = peers
        self._store = store
        self._home = home
        self._cached: dict[str, Cached[list[Document[Presence]]]] = {}
        self._ttl_sec = home.settings.session_ttl_min * 60

    @cached_property
    def machine(self) -> Machine:
        return this_machine(self._home)

    def state(self, presence: Presence | None) -> str:
        return presence.state(self._clock.now(), self._ttl_sec) if presence else "gone"

    def live(self, presence: Presence | None) -> bool:
        return self.state(presence) != "gone"

    def dead(self, client: Client) -> bool:
        """A process that was killed could not say goodbye."""
        is_here = self.machine.same_as(Machine(client.machine, client.machine_id))
        if is_here:
            process = processes.find(client.pid)
            if process is None or client.started not in (0, process.started):
                return True
            if client.kind == "app":  # It sends no heartbeats.
                return False
        patience_sec = max(self._ttl_sec, 3600)
        if self._clock.now() - client.seen <= patience_sec:  # This spares nearly every call a look at the sleeps.
            return False
        return self._clock.awake_since(client.seen) > patience_sec

    def address(self, document: Document[Presence]) -> Address:
        host, agent, slug = document.key.split(".")
        return self._store.site.on(host, Address(agent, slug))

    async def _checked(self, found: dict[Address, Presence]) -> dict[Address, Presence]:
        """Here, without dead clients. Elsewhere, on this host's clock and as of the last contact."""
        site = self._store.site
        contacts = {} if all(map(site.holds, found)) else await self._peers.contacts()
        sleeps = self._clock.sleeps()
        checked = {}
        for address, presence in found.items():
            if site.holds(address):
                checked[address] = self._as_it_is(presence, sleeps)
            elif contact := contacts.get(site.host_of(address)):
                checked[address] = presence.from_afar(contact, self._clock.now())
        return checked

    def _as_it_is(self, stored: Presence, sleeps: tuple[Sleep, ...]) -> Presence:
        return stored.burying(self.dead)._replace(sleeps=sleeps)

    async def get(self, session: Address) -> Presence | None:
        presence = await self._store.presence.get(self._store.shared_key(session))
        if presence is None:
            return None
        return (await self._checked({session: presence})).get(session)

    async def all(self, agent: str = "*", host: str = "*") -> dict[Address, Presence]:
        found = await self._store.presence.all(f"{host}.{agent}.*")
        return await self._checked({self.address(one): one.value for one in found})

    async def behind(self, box: Address) -> dict[Address, Presence]:
        """The sessions that see a box. For use just after a request, when it usually needs none of its own."""
        return await self._matching(self._store.shared_key(box._replace(slug="*") if box.shared else box))

    async def of_agent(self, agent: str) -> dict[Address, Presence]:
        """An agent's sessions on all hosts. Like `behind`, it is as current as the caller's last request."""
        return await self._matching(f"*.{agent}.*")

    async def _matching(self, pattern: str) -> dict[Address, Presence]:
        bucket = self._store.presence
        if pattern not in self._cached and len(self._cached) < _CACHED_BOXES:
            fetch = partial(bucket.all, pattern)
            self._cached[pattern] = Cached(self._store.connection, fetch, lambda: [bucket.changed(pattern)])
        cached = self._cached.get(pattern)
        found = await (cached.get() if cached else bucket.all(pattern))
        return await self._checked({self.address(one): one.value for one in found})

    async def update(
        self, session: Address, change: Callable[[Presence], Presence], *, stayed: bool = False
    ) -> Presence:
        """A session that comes back from gone begins a new life, unless it `stayed` and was merely frozen."""

        def apply(stored: Presence) -> Presence:
            before = self._as_it_is(stored, self._clock.sleeps())
            was_gone = not self.live(before)
            begins_anew = was_gone and not stayed
            after = change(before._replace(activity="", setback=None) if begins_anew else before)
            if after.activity != BLOCKED:
                after = after._replace(blocked_at=0, asks="")
            elif not after.blocked_at:
                after = after._replace(blocked_at=self._clock.now())
            if was_gone and self.live(after):
                has_lived = begins_anew and before.seen
                after = after._replace(forgotten=False, life=after.life + 1 if has_lived else after.life)
            return after._replace(sleeps=())

        return await self._store.presence.update(self._store.shared_key(session), apply, Presence())

    def upholds(self, mark: Mark, holder: Presence | None) -> bool:
        """Whether a claim still holds. One that has lapsed never comes back."""
        if mark.finishing:  # The work is done, and needs its session only if it goes back.
            return True
        return holder is not None and self.live(holder) and holder.life == mark.claim_life

    async def live_claims(self, entries: Iterable[Entry], *, for_runner: bool = False) -> set[str]:
        """The ids of the entries whose claims still hold. For a session, so does that of a runner that is up."""
        shared = [entry for entry in entries if entry.claimable]
        claimed = [entry for entry in shared if entry.holder]
        holders = {entry.holder for entry in claimed}
        presences = {holder: await self.get(Address.exact(str(holder))) for holder in sorted(map(str, holders))}
        live = {entry.id for entry in claimed if self.upholds(entry.mark, presences[str(entry.holder)])}
        jobs = [entry for entry in shared if entry.could_be_job and not (entry.mark.refused or entry.mark.outcome)]
        if jobs and not for_runner:
            takes_jobs_in = dispatching.projects(self._home)
            live |= {entry.id for entry in jobs if self._store.site.holds(entry.box) and takes_jobs_in(entry.box.agent)}
        return live
