"""Learning whether a link that was just made works."""

import asyncio
import time

from natsbus.bus.host import Host
from natsbus.core.errors import Refused
from natsbus.core.links import Contact

_TIMEOUT_SEC = 3


async def comes_up(host: Host, peer: str) -> bool:
    """Whether the peer is reached within a few seconds. Raises `Refused` if it turns this host away."""
    give_up = time.monotonic() + _TIMEOUT_SEC
    while True:
        contacts = await host.peers.contacts()
        contact = contacts.get(peer, Contact(peer))
        if contact.fault:
            raise Refused(f"The link to {peer} does not work: {contact.fault}.")
        if contact.reachable or time.monotonic() > give_up:
            return contact.reachable
        await asyncio.sleep(0.05)
