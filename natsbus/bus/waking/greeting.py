"""What a session needs to know when it starts, or when a compaction has taken its memory."""

from typing import NamedTuple

from natsbus.bus import leases
from natsbus.bus.session import Session
from natsbus.bus.stranded import Stranded, stranded
from natsbus.bus.waking.turns import Digest, Turns
from natsbus.core.address import Address
from natsbus.core.reservation import Reservation
from natsbus.core.task import Task


class Greeting(NamedTuple):
    me: Address
    pending: Digest
    waits: list[Task]
    reservations: list[Reservation]
    channels: list[Address]
    stranded: list[Stranded]
    """Mail for addresses that may have been this workspace's before it was moved."""


async def greeting(session: Session, turns: Turns) -> Greeting:
    host = session.host
    pending = await turns.pending()
    waits = await host.tasks.of(session.me)
    reservations = await leases.held_by(host, session.me)
    left_behind = []
    if not session.job:
        left_behind = [one for one in await stranded(host) if one.session != session.me and one.may_be(session.me)]
    return Greeting(session.me, pending, waits, reservations, session.memberships.channels, left_behind)
