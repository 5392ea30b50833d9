"""The stream as a timeline: its newest messages, and then each new one."""

from collections.abc import AsyncIterator, Callable

from natsbus.bus.host import Host
from natsbus.bus.mail.rows import PREVIEW
from natsbus.bus.outages import persist
from natsbus.core import wire
from natsbus.core.errors import Unreachable
from natsbus.core.message import Envelope
from natsbus.core.presence import BEAT_SEC
from natsbus.core.wire import Stored
from natsbus.search.batches import read_batch
from natsbus.search.filters import Filter, is_probe
from natsbus.search.index import Index
from natsbus.store.change_signal import ChangeSignal


async def recent(
    host: Host, where: Filter, limit: int, before: int | None = None, length: int = PREVIEW
) -> list[Envelope]:
    """Previews of the last messages before a sequence, oldest first. The index is used only if there is a filter."""
    if where != Filter():
        newest_first = await Index(host).newest(where, limit, before, length)
        return newest_first[::-1]

    def preview(stored: Stored) -> Envelope | None:
        message = wire.decode(stored, host.site)
        return None if is_probe(message) else message.preview(length)

    mail = host.store.mail
    end = before - 1 if before else await mail.last_seq()
    return await mail.tail("mail.>", limit, end, preview)


async def follow(host: Host, where: Filter, after: int, say: Callable[[str], None]) -> AsyncIterator[Envelope]:
    """Yield each message past a sequence, once and in order. `say` is told when an outage begins and ends."""
    async with ChangeSignal(host.store.connection) as change_signal:
        reader = _Reader(host, change_signal, after, say)
        while True:
            for message in await persist(reader.read, on_outage=reader.note_outage):
                if where.accepts(message, host.site):
                    yield message
            if reader.caught_up:
                await change_signal.wait(BEAT_SEC)


class _Reader:
    """A place in the stream that lasts through outages."""

    def __init__(self, host: Host, change_signal: ChangeSignal, after: int, say: Callable[[str], None]) -> None:
        self.caught_up = False
        self._store = host.store
        self._signal = change_signal
        self._after = after
        self._say = say
        self._numbering = host.store.meta.secret
        """Each store has a secret of its own, so a new secret means that the sequences have begun again."""
        self._down = False

    async def read(self) -> list[Envelope]:
        """Give the next messages. The place moves only if this succeeds, so it can be tried again."""
        store = self._store
        await store.ready()
        await self._signal.arm(["bus.>"])
        if self._down:
            self._say("The bus is back.")
            self._down = False
        end = await store.mail.last_seq()
        if self._numbering != store.meta.secret:
            self._say("The store was replaced. Going on from its end.")
            self._numbering = store.meta.secret
            self._after = end
        batch = await read_batch(store, self._after, end)
        self._after = max(self._after, batch.until)
        self.caught_up = batch.until == end
        return batch.messages

    def note_outage(self, _: Unreachable) -> None:
        if not self._down:
            self._say("The bus is down. Waiting for it.")
        self._down = True
