"""Making a damaged store fit to serve, before any client or linked host can reach it.

The record of the damage is written first and says `mended` last. Each step in between is safe to repeat, so after a
crash the next start does it all again.
"""

import os
import shutil
from pathlib import Path

from natsbus.bus.concurrency import each
from natsbus.core import records
from natsbus.core.errors import BusError
from natsbus.home.folder import write_file
from natsbus.home.links import read_links
from natsbus.home.receipts import Receipts, secret_in
from natsbus.node import archive
from natsbus.node.files import NodeFiles
from natsbus.node.host_rename import swap_in_draft
from natsbus.node.recovery import checking, marks, report
from natsbus.node.recovery.report import MAIL, Damage, Loss
from natsbus.store import layout, sources
from natsbus.store.store import FORMAT, META_KEY, Meta, Store
from natsbus.store.stream import Stream

_MARGIN = 1000
"""A stream may have gone this much further than its receipt before it lost its end."""


async def read_meta(files: NodeFiles, store: Store) -> Meta | None:
    """A store's description of itself. If that is among the losses, the name of the stream of mail tells it again."""
    names = await layout.stream_names(store.connection)
    if store.state.stream.name in names and (meta := await store.read_meta()):
        return meta
    for name in names:
        if name.startswith("BUS_"):
            host, _, epoch = name.removeprefix("BUS_").partition("_")
            linked = bool(read_links(files.home).host)
            secret = secret_in(files.store) or os.urandom(12).hex()
            hub = files.stored_hub() or host
            # Its format is not known, and a migration is safe to repeat.
            return Meta(FORMAT, host, hub, secret, linked=linked, epoch=epoch, migrating=True)
    return None


async def repair(files: NodeFiles, store: Store, receipts: Receipts, damage: Damage) -> Damage:
    """Give the record as it is to be once the server has stopped and its files are synced."""
    for stream in checking.streams(store):
        receipts.void_count(stream.name)
    await layout.ensure(store, store.site, store.meta.replicas, if_lost=store.meta)
    # The server may remember that it has copied what is now lost. The sources that the links add again look anew.
    await sources.set_sources(store, {})
    for loss in damage.losses:
        if loss.at_end:
            await _skip_lost_sequences(store, loss)
    if damage.touches(MAIL) or damage.touches("marks"):
        closed = await marks.close_again(store)
        await marks.await_lost_mail(store)
        peers = tuple(link.peer for link in read_links(files.home).links)
        damage = damage._replace(unasked=peers, marks_recovered=damage.marks_recovered + closed)
    await _note_start_of_loss(store, damage)
    # The snapshots go last, because they are the evidence of what was closed.
    await store.inboxes.purge(">")
    return damage._replace(mended=True)


async def _skip_lost_sequences(store: Store, loss: Loss) -> None:
    """Move a stream past every sequence that it may have used. Cursors here and on other hosts stay true."""
    is_mail = loss.part == MAIL
    # An earlier loss may name the mail stream of an earlier epoch, whose sequences the present one has kept.
    stream = store.mail if is_mail else Stream(store.connection, loss.stream)
    filler = f"mail._._.{store.site.host}._._" if is_mail else f"$KV.bus_{loss.part}._filler"

    async def fill(_: int) -> None:
        await stream.append(filler, b"", replace=not is_mail)

    await each(fill, range(await stream.last_seq(), loss.last + _MARGIN))
    await stream.purge(filler)


async def _note_start_of_loss(store: Store, damage: Damage) -> None:
    """As after a restore, a host whose newest message of ours is unknown here has all that came before."""
    before_loss = [loss.first - 1 for loss in damage.losses if loss.part == MAIL]
    store.adopt(store.meta._replace(restored_at=max([store.meta.restored_at, *before_loss])))
    await store.state.put(META_KEY, records.dump(store.meta))


async def rebuild(files: NodeFiles, binary: Path, damage: Damage) -> Damage:
    """Replace the store with a copy of all that loads.

    The server cannot delete a record whose checksum is bad. After its next crash it would drop the rest of that file,
    with whatever had been added since.
    """
    draft = files.store.with_name("store.new")
    try:
        async with (
            archive.scratch_server(files, binary, files.store) as source,
            archive.scratch_server(files, binary, draft, empty=True) as target,
        ):
            await source.ready()
            await archive.load(target, source.site, archive.export(source), restored=True)
            meta = target.meta._replace(restored_at=source.meta.restored_at)
            await target.state.put(META_KEY, records.dump(meta))
        report.save(draft, damage)
        write_file(draft / files.hub_file.name, source.site.hub)
    except (BusError, OSError) as error:  # The store can be served as it is, and the next start tries again.
        shutil.rmtree(draft, ignore_errors=True)
        return damage._replace(fault=f"The damaged file could not be replaced, so a crash can cost more: {error}")
    swap_in_draft(files)
    return damage
