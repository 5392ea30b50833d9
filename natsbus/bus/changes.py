"""Noticing that anything at all has changed on this host's bus, for a view that shows all of it."""

import asyncio

from natsbus.bus.host import Host
from natsbus.store.change_signal import ChangeSignal


async def version(host: Host) -> str:
    """A token that changes with each message, and with each write of the state that a view can show."""
    store = host.store
    streams = [store.mail, store.state.stream]
    streams += [bucket.stream for bucket in store.shared]
    last_seqs = await asyncio.gather(*(stream.last_seq() for stream in streams))
    return ".".join(map(str, last_seqs))


async def wait_for_change(host: Host, seen: str, timeout: float) -> None:
    """Return once the version differs from `seen`, or after `timeout` seconds."""
    async with ChangeSignal(host.store.connection) as change_signal:
        # Listening starts before the look, so that a write between the two is not missed.
        await change_signal.arm(["bus.>", "changed.>"])
        if await version(host) == seen:
            await change_signal.wait(timeout)
