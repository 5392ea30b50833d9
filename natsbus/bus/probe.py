"""A round trip through the mail stream, in a box that no session has."""

import os
import time

from natsbus.bus.host import Host
from natsbus.errors import BusError
from natsbus.model import times, wire
from natsbus.model.address import SYSTEM
from natsbus.model.message import Envelope, new_id
from natsbus.store.doorbell import Doorbell

_PATIENCE_SEC = 3


async def round_trip(host: Host) -> float:
    """Store a message, hear it on its public subject, and read it back. Gives the seconds that took."""
    store = host.store
    box = store.site.here(SYSTEM._replace(slug="_doctor"))
    message_id = new_id(SYSTEM, box, os.urandom(8).hex(), None)
    message = Envelope(message_id, SYSTEM, box, "A probe of `natsbus doctor`.", times.stamp(time.time()), message_id)
    async with Doorbell(store.connection) as doorbell:
        await doorbell.arm([wire.public_subject(box)])
        began = time.monotonic()
        await host.mail.append(message, message.encode())
        stored = time.monotonic()
        await doorbell.wait(_PATIENCE_SEC)
        heard = time.monotonic() - stored < _PATIENCE_SEC
        found = await host.mail.find(message_id)
        seconds = time.monotonic() - began
    probes = [one.seq async for one in store.mail.scan(wire.box_filter(box))]
    for seq in probes[:-1] if store.site.linked else probes:  # a link resumes from a host's newest message
        await store.mail.delete(seq)
    if not (heard and found):
        raise BusError(f"A message was stored, and then not {'found' if heard else 'delivered'}.")
    return seconds
