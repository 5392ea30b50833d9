"""A host that ran alone was its own hub. When it becomes a leaf, its mail is rewritten to stay its own."""

import json
import shutil
from collections.abc import AsyncIterator
from pathlib import Path

from natsbus.core import records
from natsbus.core.address import EXTERNAL, SYSTEM, Address, Site
from natsbus.core.message import Envelope
from natsbus.core.task import Task
from natsbus.home.folder import sync_folder, write_file
from natsbus.node import archive
from natsbus.node.archive import Record, scratch_server
from natsbus.node.files import NodeFiles
from natsbus.store import layout
from natsbus.store.store import Store


def needs_host_rename(files: NodeFiles, site: Site) -> bool:
    """Whether the store was written under another name or hub, or its last rewriting was interrupted."""
    if files.store.with_name("store.old").exists():
        return True
    stored_host = files.stored_host()
    if stored_host is None:
        return False
    stored_hub = files.stored_hub() or stored_host
    return stored_host != site.host or stored_hub != site.hub


async def rename_host(files: NodeFiles, binary: Path, site: Site) -> None:
    """Copy the store under its new name, then swap the folders. A crash at any point is mended by a repeat."""
    draft = files.store.with_name("store.new")
    old = files.store.with_name("store.old")
    if not old.exists():
        async with (
            scratch_server(files, binary, files.store) as source,
            scratch_server(files, binary, draft, empty=True) as target,
        ):
            await layout.reopen(source)
            await archive.load(target, site, _moved(source, site))
        write_file(draft / files.hub_file.name, site.hub)
        swap_in_draft(files)
    finish_swap(files)


def swap_in_draft(files: NodeFiles) -> None:
    """Replace the store with the finished copy beside it. After a crash, `finish_swap` does the rest."""
    sync_folder(files.store.with_name("store.new"))
    files.store.rename(files.store.with_name("store.old"))
    finish_swap(files)


def finish_swap(files: NodeFiles) -> None:
    draft = files.store.with_name("store.new")
    old = files.store.with_name("store.old")
    if not old.exists():
        return
    if draft.exists():
        draft.rename(files.store)
    shutil.rmtree(old)


async def _moved(source: Store, new: Site) -> AsyncIterator[Record]:
    """The records of a store, with this host's new name wherever it had the old one."""
    shared = {bucket.name for bucket in source.shared}

    def move(address: Address) -> Address:
        if address in (EXTERNAL, SYSTEM) or address.channel:
            return address
        if source.site.holds(address):
            return new.on(new.host, address)
        return new.on(address.host, address)

    def rewrite(message: Envelope, _: str) -> tuple[Envelope, str]:
        if message.delegator:
            message = message._replace(delegator=str(move(message.answer_to)))
        return message._replace(sender=move(message.sender), to=move(message.to)), new.host

    def move_document(record: Record) -> Record:
        prefix, bucket, *key = record.subject.split(".")
        if bucket == source.waits.name:
            task = Task.load(json.loads(record.data)).readdressed(move)
            record = record._replace(data=records.compact_json(records.dump(task)))
        if bucket in shared:  # The key of a shared document starts with its host.
            return record._replace(subject=".".join([prefix, bucket, new.host, *key[1:]]))
        return record

    async for record in archive.export(source, rewrite):
        if record.seq:
            yield record
        else:
            yield move_document(record)
