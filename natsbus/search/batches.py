"""Reading a long stretch of the mail in pieces that fit in memory."""

from typing import NamedTuple

from natsbus.core import wire
from natsbus.core.message import Envelope
from natsbus.store.store import Store
from natsbus.store.stream import BATCH_BYTES

_MESSAGES = 2000


class Batch(NamedTuple):
    messages: list[Envelope]
    until: int
    """The sequence up to which the stream was read."""


async def read_batch(store: Store, after: int, end: int) -> Batch:
    """Read the mail past `after`, up to `end` or until the batch is full."""
    messages = []
    size = 0
    async for stored in store.mail.scan("mail.>", after, end):
        messages.append(wire.decode(stored, store.site))
        size += len(stored.data)
        if len(messages) == _MESSAGES or size >= BATCH_BYTES:
            return Batch(messages, stored.seq)
    return Batch(messages, end)
