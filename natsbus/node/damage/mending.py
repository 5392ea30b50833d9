"""Making a damaged store fit to serve, before any client or linked host can reach it.

The store is mended where it lies. The record of the damage is written first and says `mended` last, and each step in
between is safe to repeat, so after a crash the next start does it all again.
"""

import asyncio
import os
from pathlib import Path

from natsbus.bus.concurrency import each
from natsbus.home.folder import sync_folder, write_file
from natsbus.home.links import read_links
from natsbus.model import records
from natsbus.node.archive import scratch_server
from natsbus.node.damage import blocks, marks
from natsbus.node.damage.survey import Flaw
from natsbus.node.damage.witness import Witness
from natsbus.node.files import NodeFiles
from natsbus.node.recovery import report
from natsbus.node.recovery.report import MAIL, Damage, Loss
from natsbus.store import layout, plain
from natsbus.store.store import FORMAT, META_KEY, Meta, Store
from natsbus.store.stream import Stream


async def mend(files: NodeFiles, binary: Path, damage: Damage, flaws: list[Flaw]) -> None:
    mail_is_affected = damage.touches(MAIL) or damage.touches("marks")
    await asyncio.to_thread(_cut_out, files, damage, flaws)
    async with scratch_server(files, binary, files.store) as store:
        await _open(files, store)
        for loss in damage.losses:
            if loss.stream == store.plain.name:
                await plain.trim(store)
            elif loss.at_end:
                await _skip_lost_sequences(store, loss)
        closed = 0
        if mail_is_affected:
            closed = await marks.close_again(store)
            await marks.await_lost_mail(store)
        # The snapshots go last, because they are the evidence of what was closed.
        await store.inboxes.purge(">")
    sync_folder(files.store)
    Witness(files.store).forget()
    peers = [link.peer for link in read_links(files.home).links]
    mended = damage._replace(
        mended=True,
        unasked=tuple(peers) if mail_is_affected else (),
        marks_recovered=damage.marks_recovered + closed,
    )
    report.save(files.store, mended)


def _cut_out(files: NodeFiles, damage: Damage, flaws: list[Flaw]) -> None:
    """Leave only the sound records in each damaged block. The server would drop all that follows a bad one."""
    folders = blocks.streams(files.store)
    for loss in damage.losses:
        if loss.stream in folders:  # Without these, the server finds out anew what it has and what it has copied.
            (folders[loss.stream] / "index.db").unlink(missing_ok=True)
            (folders[loss.stream].parent / "sources.db").unlink(missing_ok=True)
    for flaw in flaws:
        data = flaw.block.read_bytes()
        stream = blocks.stream_of(flaw.block)
        write_file(files.folder / "damaged" / f"{stream}.{flaw.block.name}", data)
        if flaw.sound:
            write_file(flaw.block, b"".join(data[record.start : record.end] for record in flaw.sound))
        else:
            flaw.block.unlink()


async def _open(files: NodeFiles, store: Store) -> None:
    """Open the store. If its description of itself is among the losses, the names of its files tell it again."""
    meta = await store.read_meta()
    if meta is None:
        mail = next(name for name in blocks.streams(files.store) if name.startswith("BUS_"))
        host, _, epoch = mail.removeprefix("BUS_").partition("_")
        linked = bool(read_links(files.home).host)
        meta = Meta(FORMAT, host, files.stored_hub() or host, os.urandom(12).hex(), linked=linked, epoch=epoch)
        await store.state.put(META_KEY, records.dump(meta))
    store.adopt(meta)
    await layout.ensure(store, store.site, meta.replicas)


async def _skip_lost_sequences(store: Store, loss: Loss) -> None:
    """Move a stream past every sequence that it may have used. Cursors here and on other hosts stay true."""
    is_mail = loss.part == MAIL
    # An earlier loss may name the mail stream of an earlier epoch, whose sequences the present one has kept.
    stream = store.mail if is_mail else Stream(store.connection, loss.stream)
    filler = f"mail._._.{store.site.host}._._" if is_mail else f"$KV.bus_{loss.part}._filler"

    async def fill(_: int) -> None:
        await stream.append(filler, b"", replace=not is_mail)

    await each(fill, range(await stream.last_seq(), loss.vacant[-1]))
    await stream.purge(filler)
    if is_mail and store.meta.restored_at < loss.vacant[-1]:
        # As after a restore, a host whose newest message of ours is unknown here has all that came before.
        store.adopt(store.meta._replace(restored_at=loss.vacant[-1]))
        await store.state.put(META_KEY, records.dump(store.meta))
