"""Chat handles. The handle `api` in the swarm `web` is the session `api/web`."""

import re

from natsbus.bus.host import Host
from natsbus.bus.outages import persist
from natsbus.bus.session import Session
from natsbus.core.address import EXTERNAL, SYSTEM, Address, name
from natsbus.core.channel import NO_SWARM, parse_channel
from natsbus.core.errors import Refused
from natsbus.core.text import quoted
from natsbus.store.change_signal import ChangeSignal

_HANDLE = re.compile(r"@?[A-Za-z0-9][A-Za-z0-9_.-]*")
_RESERVED = ("all", EXTERNAL.agent, SYSTEM.agent)
_ASK_WHO = " `who` shows who is here. A handle can be written to once it has made a call."
_RECHECK_SEC = 3600


def _valid_name(typed: str, what: str) -> str:
    if not _HANDLE.fullmatch(typed.strip()):
        raise Refused(f"{quoted(typed)} is not a valid {what}. Use letters, digits and '-', such as api.")
    return name(typed.strip(), what)


async def address_of(host: Host, agent: str, swarm: str | None) -> Address:
    """The session that a handle stands for. The swarm may be left out while the handle is in only one."""
    agent = _valid_name(agent, "handle")
    if agent in _RESERVED:
        raise Refused(f"The handle {quoted(agent)} is reserved. Choose another.")
    if swarm:
        return Address(agent, _valid_name(swarm, "swarm"))
    swarms = await _swarms_of(host, agent)
    if not swarms:
        return Address(agent, NO_SWARM)
    if len(swarms) > 1:
        raise Refused(f"{agent} is in several swarms. Pass swarm, as one of: {', '.join(sorted(swarms))}.")
    return Address(agent, swarms[0])


async def _swarms_of(host: Host, agent: str) -> list[str]:
    """The swarms that a handle's name could mean on this host.

    Those in which it is live go before the rest, and among them those in which it still has a channel.
    """
    here = host.site.host
    known = await host.presences.all(agent, here)
    handles = {address.slug: presence for address, presence in known.items() if presence.handle}
    live = [swarm for swarm, presence in handles.items() if host.presences.live(presence)]
    swarms = live or list(handles)
    if len(swarms) <= 1:
        return swarms
    memberships = await host.store.members.all(f"{here}.member.{agent}.*")
    in_channels = {document.key.rpartition(".")[2] for document in memberships if document.value.seats}
    with_channels = [swarm for swarm in swarms if swarm in in_channels]
    return with_channels or swarms


async def arrive(session: Session) -> None:
    """Record a handle's heartbeat. A handle has no process of its own, so each use of it counts as one."""
    if session.presence and session.presence.handle and session.fresh:
        return
    await session.beat(lambda presence: presence._replace(handle=True, ended=False))


async def depart(session: Session) -> None:
    """Take a handle out of a swarm, unless that is its only one."""
    known = await session.host.presences.all(session.me.agent, session.host.site.host)
    handles = [presence for presence in known.values() if presence.handle]
    if len(handles) > 1:
        await session.beat(lambda presence: presence._replace(handle=False, ended=True))


async def moved(session: Session) -> None:
    """Return when the handle's name alone has come to mean another swarm."""
    store = session.host.store
    async with ChangeSignal(store.connection) as change_signal:

        async def has_moved() -> bool:
            in_any_swarm = store.shared_key(session.me._replace(slug="*"))
            try:
                await change_signal.arm([store.presence.changed(in_any_swarm)])
                meant = await address_of(session.host, session.me.agent, None)
            except Refused:
                # The handle is in several swarms now, so it stays where it is.
                return False
            return meant.slug != session.me.slug

        while not await persist(has_moved):
            await change_signal.wait(_RECHECK_SEC)


async def target(session: Session, typed: str) -> Address:
    """Where `#channel` or `@name` leads from a handle. A bare name is looked for in the handle's swarm first."""
    host = session.host
    me = session.me
    if typed.strip().startswith("#"):
        return parse_channel(typed, me.slug)
    address = Address.parse(typed)
    if address.shared and not address.host:
        known = await host.presences.all(address.agent)
        handles = [one for one, presence in known.items() if presence.handle and one.slug == me.slug]
        if handles:
            # Several hosts can have the handle. Anybody else goes before the caller, and this host before others.
            return min(handles, key=lambda one: (one == me, one.host != me.host, one.host))
    return await host.directory.resolve(typed, remedy=_ASK_WHO)
