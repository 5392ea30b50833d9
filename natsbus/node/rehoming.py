"""A host that ran alone was its own hub. When it becomes a leaf, its mail is rewritten to stay its own."""

import asyncio
import json
import os
import secrets
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from natsbus.bus.mail import each
from natsbus.errors import BusError, Unreachable
from natsbus.home.folder import write_file
from natsbus.model import records, wire
from natsbus.model.address import EXTERNAL, SYSTEM, Address, Site
from natsbus.model.wire import Stored
from natsbus.node.files import NodeFiles
from natsbus.node.locks import PidFile
from natsbus.node.server import free_port, spawn
from natsbus.node.server_config import scratch_config
from natsbus.store import layout
from natsbus.store.store import META_KEY, Store


async def rehome(files: NodeFiles, binary: Path, site: Site) -> None:
    """Copy the store under its new name, then swap the folders. A crash at any point is mended by a repeat."""
    draft, old = (files.store.with_name(f"store.{stage}") for stage in ("new", "old"))
    if not old.exists():
        async with (
            scratch_server(files, binary, files.store, "old") as source,
            scratch_server(files, binary, draft, "new", empty=True) as target,
        ):
            await source.ready()
            await layout.ensure(target, site, 1)
            await _copy(source, target)
        write_file(draft / files.hub_file.name, site.hub)
        os.sync()
        files.store.rename(old)
    if draft.exists():
        draft.rename(files.store)
    shutil.rmtree(old)


def needs_rehoming(files: NodeFiles, site: Site) -> bool:
    stored = files.stored_host()
    moved = stored is not None and (stored, files.stored_hub() or stored) != (site.host, site.hub)
    return moved or files.store.with_name("store.old").exists()


@asynccontextmanager
async def scratch_server(
    files: NodeFiles, binary: Path, folder: Path, name: str, *, empty: bool = False
) -> AsyncIterator[Store]:
    """A server on a port that no client knows."""
    pid_file, config = PidFile(files.folder / f"{name}.pid"), files.folder / f"{name}.conf"
    await asyncio.to_thread(pid_file.stop)
    if empty:
        shutil.rmtree(folder, ignore_errors=True)
    port, token = free_port(), "s" + secrets.token_hex(16)
    write_file(config, scratch_config(port, token, folder))
    server = spawn(binary, config, pid_file, files.server_log)
    store = Store(lambda: f"nats://{token}@127.0.0.1:{port}")
    try:
        while not store.connection.connected:
            try:
                await store.connection.ready()
            except Unreachable:
                if not pid_file.held():
                    raise BusError(f"nats-server did not open {folder}. See {files.server_log}.") from None
        yield store
    finally:
        await store.close()
        await asyncio.to_thread(pid_file.stop, 120)
        if server:
            server.wait()
        config.unlink()
        pid_file.path.unlink()


async def _copy(source: Store, target: Store) -> None:
    old, new = source.site, target.site

    def moved(address: Address) -> Address:
        if address in (EXTERNAL, SYSTEM) or address.channel:
            return address
        return new.on(new.host if old.holds(address) else address.host, address)

    async def pad(until: int) -> None:
        # Marks and read marks refer to sequences, so the gaps of deleted mail are kept.
        await each(lambda _: target.mail.append(filler, b""), range(until - last))

    filler, last = f"mail._._.{new.host}._._", 0
    async for stored in source.mail.scan("mail.>"):
        await pad(stored.seq - 1)
        message = wire.decode(stored, old)
        message = message._replace(sender=moved(message.sender), to=moved(message.to))
        data = records.compact_json(message.fields()).encode()
        last = await target.mail.append(wire.subject(message, new.host), data) or 0
    await pad(await source.mail.last_seq())
    await target.mail.purge(filler)

    for bucket, copy in zip(source.buckets, target.buckets, strict=True):
        if bucket in (source.inboxes, source.wakes, source.reports):
            continue  # made anew as needed

        def rewritten(stored: Stored, shared: bool = bucket in source.shared) -> tuple[str, bytes]:
            *start, key = stored.subject.split(".", 2)
            if shared:
                key = ".".join((new.host, *key.split(".")[1:]))
            document = json.loads(stored.data or "{}")
            if start[1] == source.waits.name and document.get("message_id"):
                document["delegated_to"] = str(moved(Address.exact(document["delegated_to"])))
            return ".".join((*start, key)), json.dumps(document).encode()

        async for stored in bucket.stream.scan(">"):
            if stored.subject != f"$KV.{source.state.name}.{META_KEY}":
                await copy.stream.append(*rewritten(stored))
