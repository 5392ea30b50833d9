"""A round trip through the mail stream, in a box that no session has."""

import os
import time

from natsbus.bus.host import Host
from natsbus.core import times, wire
from natsbus.core.address import SYSTEM, Address
from natsbus.core.errors import BusError
from natsbus.core.message import Envelope, new_id
from natsbus.store.change_signal import ChangeSignal

PROBE_SLUG = "_doctor"
_PATIENCE_SEC = 3


async def round_trip(host: Host) -> float:
    """Store a message, hear it on its public subject, and read it back. Gives the seconds that took."""
    store = host.store
    box = store.site.here(SYSTEM._replace(slug=PROBE_SLUG))
    message = _probe(box, host.clock.now())
    async with ChangeSignal(store.connection) as change_signal:
        await change_signal.arm([wire.public_subject(box)])
        began = time.monotonic()
        await host.mail.append(message, message.encode())
        stored_at = time.monotonic()
        await change_signal.wait(_PATIENCE_SEC)
        heard = time.monotonic() - stored_at < _PATIENCE_SEC
        found = await host.mail.find(message.id)
        seconds = time.monotonic() - began
    await _delete_probes(host, box)
    if not heard:
        raise BusError("A message was stored, and then not delivered.")
    if not found:
        raise BusError("A message was stored, and then not found.")
    return seconds


def _probe(box: Address, now: float) -> Envelope:
    message_id = new_id(SYSTEM, box, os.urandom(8).hex(), None)
    return Envelope(
        id=message_id,
        sender=SYSTEM,
        to=box,
        summary="A probe of `natsbus doctor`.",
        ts=times.stamp(now),
        thread_id=message_id,
    )


async def _delete_probes(host: Host, box: Address) -> None:
    stream = host.store.mail
    seqs = [stored.seq async for stored in stream.scan(wire.box_filter(box))]
    if host.site.linked:
        # A link resumes from a host's newest message, so the last probe has to stay.
        seqs = seqs[:-1]
    for seq in seqs:
        await stream.delete(seq)
