"""Where in a neighbour's stream to start copying each origin's mail.

The server remembers its place in a stream. After a restore or an upgrade there is no such place, so
the two hosts agree on one: just after the newest message that the copying host has.
"""

from typing import NamedTuple

from natsbus.bus.host import Host
from natsbus.bus.probe import PROBE_SLUG
from natsbus.core import ids, wire
from natsbus.core.wire import Stored
from natsbus.store.store import RETURNED_KEY


class ResumePoint(NamedTuple):
    """How much of one origin's mail a host has."""

    origin: str
    newest_id: str = ""
    """The newest message with an id that every host knows."""
    further: int = 0
    """How many messages follow that one. They are from plain clients, and have no such id."""
    doctor_id: str = ""
    """The very newest message, if it is a test by `doctor`. Those are soon deleted, so the other fields ignore them."""


def _common_id(stored: Stored) -> str | None:
    """The id by which every host knows a message, if it has one."""
    message_id = stored.subject.rpartition(".")[2]
    return message_id if ids.is_common(message_id) else None


def _is_from_doctor(stored: Stored) -> bool:
    return wire.box_of(stored.subject).slug == PROBE_SLUG


async def resume_point(host: Host, origin: str) -> ResumePoint:
    """How much of the origin's mail this host has."""
    mail = host.store.mail
    pattern = wire.origin_filter(origin)
    newest = await mail.last(pattern)
    if newest is None:
        return ResumePoint(origin)
    newest_id = _common_id(newest)
    if newest_id and not _is_from_doctor(newest):
        return ResumePoint(origin, newest_id)

    # A stream reads only forwards, so finding the last common id takes a scan from the start.
    found = ResumePoint(origin)
    async for stored in mail.scan(pattern, 0, newest.seq):
        if _is_from_doctor(stored):
            continue
        message_id = _common_id(stored)
        found = ResumePoint(origin, message_id) if message_id else found._replace(further=found.further + 1)
    if newest_id:
        return found._replace(doctor_id=newest_id)
    return found


async def start_after(host: Host, theirs: ResumePoint) -> int | None:
    """The sequence in this host's stream after which the asker has nothing. None if it is too early to say."""
    doctors_test = await host.mail.find(theirs.doctor_id)
    if doctors_test:
        return doctors_test.seq

    store = host.store
    own_mail = theirs.origin == host.site.host
    newest = await host.mail.find(theirs.newest_id)
    if theirs.newest_id in (await store.state.get(RETURNED_KEY) or {}):
        newest = None  # It was lost and given back, so it lies behind mail that the asker may lack.
    if theirs.newest_id and not newest:
        # The asker is ahead of this host. With our own mail, it has all that was in our backup.
        # With mail that we relay, the answer must wait until we have caught up.
        return store.meta.restored_at if own_mail else None

    seq = newest.seq if newest else 0
    further = theirs.further
    if not further:
        return seq
    # Skip the plain clients' messages that the asker has too. It can have none that were sent after a restore.
    async for stored in store.mail.scan(wire.origin_filter(theirs.origin), seq):
        if _is_from_doctor(stored):
            continue
        sent_since_restore = own_mail and 0 < store.meta.restored_at < stored.seq
        if not further or sent_since_restore or _common_id(stored):
            break
        seq = stored.seq
        further -= 1
    return seq
