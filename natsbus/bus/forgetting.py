"""Removing a session that is gone for good."""

from natsbus.bus.channels import membership
from natsbus.bus.host import Host
from natsbus.bus.mail import answering, closing
from natsbus.bus.session import Session
from natsbus.bus.tasks.executing import AlreadyEnded
from natsbus.core.address import Address
from natsbus.core.errors import NotFound, Refused
from natsbus.core.inbox import Entry
from natsbus.core.presence import Presence
from natsbus.core.task import Status
from natsbus.core.views import Forgotten


async def forget(host: Host, typed: str) -> Forgotten:
    """The tasks in its box are declined, so that their delegators are woken and no work is lost."""
    await host.ready()
    address = await local_session(host, typed, command="forget")
    if not await host.presences.get(address) and not await _own_mail(Session(host, address)):
        raise NotFound(f"There is no session {address}. `natsbus status` lists them.")
    return await remove(host, address, f"{address} is gone and was forgotten", only_if_gone=True)


async def remove(host: Host, address: Address, why: str, *, only_if_gone: bool = False) -> Forgotten:
    """Remove a session whose client has ended. The delegators of its tasks are told `why`."""
    session = Session(host, address)
    own_mail = await _own_mail(session)

    def forgotten(presence: Presence) -> Presence:
        if only_if_gone and host.presences.live(presence):
            raise Refused(f"{address} is live, so it is not forgotten. End its client first.")
        return presence.after_its_client()._replace(clients=(), listener="", forgotten=True)

    if await host.presences.get(address):
        await host.presences.update(address, forgotten)
    await membership.leave(session, None)
    declined = []
    for entry in own_mail:
        if not entry.delegation:
            await closing.close(session, entry.id, None, closing.How())
        elif await _decline(session, entry, why):
            declined.append(str(entry.task_id))
    return Forgotten(address=str(address), closed=len(own_mail), declined=declined)


async def _own_mail(session: Session) -> list[Entry]:
    return [entry for entry in await session.inbox.entries() if entry.box == session.me]


async def local_session(host: Host, typed: str, *, command: str) -> Address:
    """The session of this host that an address means. One on another host is refused, for `command` to be run there."""
    address = Address.parse(typed)
    if address.shared:
        raise Refused(f"{address} is an agent. Name one of its sessions, as `natsbus status` lists them.")
    here = host.site.here(address)
    if not address.host and await host.presences.get(here):
        return here
    found = await host.directory.resolve(typed, allow_unknown=True)
    if host.site.holds(found):
        return found
    if address.host or await host.presences.get(found):
        raise Refused(f"{found} is on {host.site.host_of(found)}. Run `natsbus {command}` there.")
    return here


async def _decline(session: Session, entry: Entry, why: str) -> bool:
    try:
        await answering.update_status(session, entry.id, Status.DECLINED, why)
    except AlreadyEnded:  # Its delegator has just cancelled it, or sent it elsewhere.
        return False
    return True
