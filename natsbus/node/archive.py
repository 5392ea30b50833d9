"""A store as a series of records, from which another can be built with the same sequences."""

import asyncio
import secrets
import shutil
from collections.abc import AsyncIterable, AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple

from natsbus.bus.concurrency import each
from natsbus.bus.outages import persist
from natsbus.core import records, wire
from natsbus.core.address import Site
from natsbus.core.errors import BusError, Unreachable
from natsbus.core.message import Envelope
from natsbus.home.folder import write_file
from natsbus.home.pidfile import PidFile
from natsbus.node.files import NodeFiles
from natsbus.server.config import scratch_config
from natsbus.server.process import free_port, spawn
from natsbus.store import layout, migration, plain
from natsbus.store.bucket import Bucket
from natsbus.store.store import FORMAT, META_KEY, ROUTES_KEY, Store
from natsbus.store.stream import write_subject

_BATCH = 256
FILLER = "mail._._._._._"
_FILLERS_AT_ONCE = 2000
_STOP_SEC = 120


class Record(NamedTuple):
    subject: str
    data: str
    seq: int = 0
    """The sequence of a message, which marks and read marks refer to. A bucket's document has none."""

    @property
    def is_message(self) -> bool:
        """A record with a sequence and no data only holds the place of deleted mail."""
        return bool(self.seq and self.data)


Rewrite = Callable[[Envelope, str], tuple[Envelope, str]]
"""Given a message and the host that it came from, it gives the two as they are to be stored."""


def _unchanged(message: Envelope, origin: str) -> tuple[Envelope, str]:
    return message, origin


async def export(store: Store, rewrite: Rewrite = _unchanged) -> AsyncIterator[Record]:
    """Yield everything in a store that cannot be made anew.

    The bus may be in use. Marks come before the mail and waits after it, so neither lacks its message.
    """
    await plain.wait_until_copied(store)
    for bucket in store.buckets:
        if bucket not in (store.inboxes, store.waits):
            async for record in _documents(store, bucket):
                yield record
    async for record in _mail(store, rewrite):
        yield record
    async for record in _documents(store, store.waits):
        yield record


async def _documents(store: Store, bucket: Bucket[Any]) -> AsyncIterator[Record]:
    # These hold only for this very store. A webhook's position, for one, counts revisions that are numbered anew.
    left_out = tuple(f"$KV.{store.state.name}.{key}" for key in (META_KEY, ROUTES_KEY, "webhook."))
    async for stored in bucket.stream.scan(">"):
        if stored.data and not (stored.subject.startswith(left_out) or wire.is_garbled(stored)):
            yield Record(stored.subject, stored.data.decode(errors="replace"))


async def _mail(store: Store, rewrite: Rewrite) -> AsyncIterator[Record]:
    last = 0
    end = await store.mail.last_seq()
    async for stored in store.mail.scan("mail.>", 0, end):
        if wire.is_garbled(stored):
            continue
        message, origin = rewrite(wire.decode(stored, store.site), wire.origin_of(stored.subject))
        last = stored.seq
        yield Record(wire.subject(message, origin), message.payload().decode(), stored.seq)
    if last < end:  # The newest mail was deleted, and the copy must not use its sequences again.
        yield Record(FILLER, "", end)


async def load(
    store: Store, site: Site, source: AsyncIterable[Record], *, restored: bool = False, written_in: int = FORMAT
) -> int:
    """Fill an empty store with records of the format `written_in`, and give the number of messages."""
    await layout.ensure(store, site, 1, loading=True, restored=restored)
    await migration.make_room(store, written_in)
    batch: list[Record] = []
    known: set[str] = set()
    last = 0
    count = 0
    async for record in source:
        follows_a_gap = record.seq > last + 1
        if len(batch) == _BATCH or follows_a_gap:
            await _put_all(store, batch, known)
            batch = []
        await _fill_gap(store, range(last + 1, record.seq))
        batch.append(record)
        if record.seq:
            last = record.seq
        if record.is_message:
            count += 1
    await _put_all(store, batch, known)
    await store.mail.purge(FILLER)
    if restored:
        meta = store.meta._replace(format=written_in, restored_at=last)
        await store.state.put(META_KEY, records.dump(meta))
        await layout.reopen(store)  # It migrates the records of an older backup.
    return count


async def _put_all(store: Store, batch: list[Record], known: set[str]) -> None:
    """`known` has the subjects of the messages so far. An old store may hold one twice, and both keep their places."""

    async def put(record: Record) -> None:
        is_document = record.subject.startswith("$KV.")
        if record.is_message and record.subject not in known:
            known.add(record.subject)
            seq = await store.mail.append_copy(record.subject, record.data.encode())
        else:
            seq = await store.mail.append(record.subject, record.data.encode(), replace=is_document)
        if record.seq and record.seq != seq:
            raise BusError(f"Message {record.seq} was stored as {seq}. Nothing was changed; try again.")

    await each(put, batch)


async def _fill_gap(store: Store, seqs: range) -> None:
    """A stream cannot skip a sequence, so each missing one gets a filler that is purged at the end."""
    for seq in seqs:
        if seq % _FILLERS_AT_ONCE == 0:  # Waiting for an acknowledgement now and then lets the server keep up.
            await store.mail.append(FILLER, b"")
        else:
            await store.connection.publish(write_subject(FILLER))


@asynccontextmanager
async def scratch_server(files: NodeFiles, binary: Path, folder: Path, *, empty: bool = False) -> AsyncIterator[Store]:
    """Open the store in a folder, with a server on a port that no client knows. It does not sync each write."""
    pid_file = PidFile(files.folder / f"{folder.name}.pid")
    config = files.folder / f"{folder.name}.conf"
    await asyncio.to_thread(pid_file.stop)  # A crash may have left the last one running.
    if empty:
        shutil.rmtree(folder, ignore_errors=True)
    port = free_port()
    token = "s" + secrets.token_hex(16)
    write_file(config, scratch_config(port, token, folder))
    server = spawn(binary, config, pid_file, files.server_log, files.home.caller.variables)
    if server is None:
        raise BusError(f"An earlier nats-server holds {pid_file.path} and does not stop. End it, and try again.")
    store = Store(lambda: f"nats://{token}@127.0.0.1:{port}")

    def give_up_if_dead(_: Unreachable) -> None:
        if not pid_file.held():
            raise BusError(f"nats-server did not open {folder}. See {files.server_log}.") from None

    try:
        await persist(store.connection.ready, on_outage=give_up_if_dead)
        yield store
    finally:
        await store.close()
        await asyncio.to_thread(pid_file.stop, _STOP_SEC)
        server.wait()
        config.unlink()
        pid_file.path.unlink()
