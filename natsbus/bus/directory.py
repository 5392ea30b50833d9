"""Where a typed address leads, and what its sender should know about who is there."""

from typing import NamedTuple

from natsbus.bus.presence import Presences
from natsbus.bus.records.peers import Peers
from natsbus.core.address import EXTERNAL, OWNER, OWNER_ALIASES, Address
from natsbus.core.channel import parse_channel
from natsbus.core.errors import NotFound, Refused
from natsbus.core.links import UNWATCHED
from natsbus.core.presence import BLOCKED, LIMITED, WORKING, Presence
from natsbus.core.text import listed, quoted, suggestion
from natsbus.home.clock import Clock
from natsbus.home.folder import Home
from natsbus.store.store import Store

_LISTED = 8


class Warnings(NamedTuple):
    queued: bool = False
    """Whether the message has to wait for a link."""
    warnings: tuple[str, ...] = ()
    note: str = ""
    """When a recipient that is in mid-turn will see the message."""


class Urgency(NamedTuple):
    """What a message does for its recipient's attention."""

    wakes: bool
    interrupts: bool
    since: float
    """When the message was written."""


class Directory:
    def __init__(self, store: Store, home: Home, clock: Clock, presences: Presences, peers: Peers) -> None:
        self._clock = clock
        self._peers = peers
        self._store = store
        self._home = home
        self._presences = presences
        self._seen = {EXTERNAL.agent, OWNER.agent}

    async def resolve(self, typed: str, *, allow_unknown: bool = False, remedy: str = "") -> Address:
        """The box that a typed address names. `remedy` ends the error for an unknown name, as it suits the caller."""
        if typed.strip().startswith("#"):
            return parse_channel(typed)
        address = Address.parse(typed)
        site = self._store.site
        if address.shared and address.agent in OWNER_ALIASES and not await self._is_agent(address.agent):
            address = address._replace(agent=OWNER.agent)
        listed = self._home.roster().agents
        if not allow_unknown:
            if address.agent not in listed:
                await self.require_agent(address.agent, remedy)
            await self.require_host(address.host, remedy)
        host = address.host or listed.get(address.agent)
        if not host:
            host = await self._locate(address) if site.linked and not address.is_owners else site.hub
        return site.on(host, address)

    async def require_host(self, host: str, remedy: str = "") -> None:
        site = self._store.site
        if host in ("", site.host, site.hub):
            return
        roster = self._home.roster()
        known = {site.host, site.hub, *roster.hosts, *roster.agents.values(), *await self._peers.contacts()} - {""}
        if host not in known:
            raise NotFound(f"Unknown host {quoted(host)}.{suggestion(host, known)}{remedy}")

    async def _locate(self, address: Address) -> str:
        """The one host that knows the session, or failing that the agent. Else the hub."""
        site = self._store.site
        sessions = await self._presences.all(address.agent)
        hosts = {site.host_of(session) for session in sessions if session.slug == address.slug}
        if not hosts:
            hosts = set(map(site.host_of, sessions))
        if not hosts:
            hosts = {host for host, report in (await self._peers.reports()).items() if address.agent in report.projects}
            hosts |= {site.host for rule in self._home.roster().rules if rule.agent == address.agent}
        return hosts.pop() if len(hosts) == 1 else site.hub

    async def ambiguity(self, typed: Address, chosen: Address) -> list[str]:
        """A warning if an address with no host could as well have meant a session on another host."""
        site = self._store.site
        if typed.host or chosen.is_owners or not site.linked or self._home.roster().agents.get(typed.agent):
            return []
        sessions = await self._presences.of_agent(typed.agent)
        if typed.shared:
            namesakes = [session for session, presence in sessions.items() if self._presences.live(presence)]
        else:
            namesakes = [session for session in sessions if session.slug == typed.slug]
        others = sorted({site.host_of(session) for session in namesakes} - {site.host_of(chosen)})
        if not others:
            return []
        spellings = " or ".join(str(typed._replace(host=host)) for host in others)
        return [f"This goes to {typed} on {site.host_of(chosen)}. For the one on another host, write {spellings}."]

    async def require_agent(self, agent: str, remedy: str = "") -> None:
        if not await self._is_agent(agent):
            known = await self._listed_agents() | {session.agent for session in await self._presences.all()}
            raise NotFound(f"Unknown agent {quoted(agent)}.{suggestion(agent, known | {OWNER.agent})}{remedy}")

    async def _is_agent(self, agent: str) -> bool:
        if agent in self._seen or agent in self._home.roster().agents:
            return True
        if await self._store.presence.find(f"*.{agent}.*"):
            self._seen.add(agent)
            return True
        return agent in await self._listed_agents()

    async def _listed_agents(self) -> set[str]:
        """The agents that any host has in its roster, or once had."""
        reports = await self._peers.reports()
        return self._home.agents().union(*(report.agents for report in reports.values()))

    def check_route(self, sender: Address, to: Address) -> None:
        reason = self._home.roster().denied.get((sender.agent, to.agent))
        if reason is not None:
            because = f": {reason}" if reason else ""
            raise Refused(
                f"The roster does not let {sender.agent} write to {to.agent}{because}. "
                f"Go through another agent, or change {self._home.roster_file}."
            )

    def spell(self, address: Address) -> str:
        """The spelling that leads to this very box when it is typed on this host."""
        site = self._store.site
        host = site.host_of(address)
        plain = host == site.host and self._home.roster().agents.get(address.agent, "") in ("", host)
        return str(address if plain or address == EXTERNAL else address._replace(host=host))

    async def warnings_for(self, sender: Address, to: Address, urgency: Urgency, *, attended: bool = False) -> Warnings:
        """What a sender should know. A box is `attended` if a dispatcher will take the message."""
        site = self._store.site
        if to == EXTERNAL or to.is_owners:  # The owner sees it on this host too, and needs no listener.
            return Warnings()
        if to.channel:
            return await self._channel_warnings(to)
        if not site.holds(to):
            host = site.host_of(to)
            contact = (await self._peers.contacts()).get(host)
            if contact and contact.unwatched:
                return Warnings(True, (f"{host} may not be reachable: {UNWATCHED}. The message is queued.",))
            if contact and contact.fault:
                return Warnings(True, (f"{host} is not reachable: {contact.fault}. The message is queued.",))
            if not (contact and contact.reachable):
                why = "not reachable now" if contact else "not linked to this host"
                return Warnings(True, (f"{host} is {why}. The message is queued, and goes by itself when it is.",))
        if attended:
            return Warnings()
        behind = await self._presences.behind(to)
        if to.shared:  # A job's agent sees no other mail of its project.
            behind = {session: seen for session, seen in behind.items() if session != sender and seen.app != "job"}
        live = [presence for presence in behind.values() if self._presences.live(presence)]
        if not live:
            return Warnings(warnings=(await self._absence(sender, to, has_run=bool(behind)),))
        if urgency.wakes and all(presence.activity == LIMITED for presence in live):
            return Warnings(warnings=(f"{to} has reached a usage limit, and is woken only after that.",))
        return _attention(to, live, urgency, self._clock.now())

    async def _absence(self, sender: Address, to: Address, has_run: bool) -> str:
        siblings = await self._presences.behind(to.shared_box)
        live = sorted(str(one) for one, seen in siblings.items() if self._presences.live(seen) and one != sender)
        names = listed(live, _LISTED) or "none"
        if to.shared:
            why = "has no live session"
        elif has_run:
            why = "is not live"
        else:
            why = "has never run"
        return f"{to} {why}; the message waits for it. Live sessions of {to.agent}: {names}."

    async def _channel_warnings(self, channel: Address) -> Warnings:
        warnings = []
        for name, contact in (await self._peers.contacts()).items():
            if contact.reachable:
                continue
            members = await self._store.members.all(f"{name}.member.>")
            if any(membership.channel == str(channel) for member in members for membership in member.value.seats):
                warnings.append(f"{name} is not reachable now. The post is queued for its members.")
        return Warnings(bool(warnings), tuple(warnings))


def _attention(to: Address, live: list[Presence], urgency: Urgency, now: float) -> Warnings:
    """When the live sessions behind a box will see a message."""
    free = [presence for presence in live if presence.activity not in (WORKING, BLOCKED)]
    in_a_read = any(presence.woken_by(now) == "read" for presence in live)
    # The message is stored by now, so it may have woken a listener that has left already.
    just_woken = any(presence.listened_until > urgency.since for presence in live)
    if urgency.wakes and (in_a_read or just_woken or any(presence.listening(now) for presence in free)):
        return Warnings()
    if any(presence.activity == WORKING for presence in live):
        when = "at its next turn"
        if urgency.interrupts:
            when = "after its next tool call"
        elif urgency.wakes:
            when = "when its turn ends"
        return Warnings(note=f"{to} is working, and sees this {when}.")
    if not free:
        return Warnings(warnings=(f"{to} stands at a permission prompt, and sees this after its user has answered.",))
    if urgency.wakes:
        return Warnings(
            warnings=(f"{to} is not listening: nothing will wake it, and it sees this when it next looks.",)
        )
    return Warnings()
