"""Putting mail that was taken back into the gaps that it left.

Appended at the end, it would be out of order, and linked hosts would copy it a second time. A stream cannot fill a
gap, so the store is copied into a new epoch, as in a restore. The copy takes the store's place in one step.
"""

import json
import shutil
from collections.abc import AsyncIterator
from pathlib import Path

from natsbus.home.folder import sync_folder, write_file
from natsbus.model import records, wire
from natsbus.model.inbox import Mark
from natsbus.model.wire import Stored
from natsbus.node import archive
from natsbus.node.archive import Record, scratch_server
from natsbus.node.damage import marks
from natsbus.node.files import NodeFiles
from natsbus.node.links.rehoming import swap_in_draft
from natsbus.node.recovery import report
from natsbus.node.recovery.report import Damage
from natsbus.store.store import META_KEY, Store


class Returned:
    """The mail that one host has given back, kept in files until it is put in."""

    def __init__(self, files: NodeFiles) -> None:
        self._folder = files.store / "returned"
        self._plan = self._folder / "plan.json"

    @property
    def complete(self) -> bool:
        return self._plan.exists()

    def _file(self, subject: str) -> Path:
        return self._folder / subject.rpartition(".")[2]

    def keep(self, stored: Stored) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self._file(stored.subject).write_bytes(stored.data)

    def data(self, subject: str) -> str:
        return self._file(subject).read_bytes().decode(errors="replace")

    def finish(self, peer: str, subjects: dict[int, str]) -> None:
        sync_folder(self._folder)
        write_file(self._plan, json.dumps([peer, sorted(subjects.items())]))

    def plan(self) -> tuple[str, dict[int, str]]:
        """The host that gave the mail, and each message's subject by the sequence that it is to have."""
        peer, subjects = json.loads(self._plan.read_bytes())
        return peer, dict(subjects)

    def discard(self) -> None:
        self._plan.unlink(missing_ok=True)
        shutil.rmtree(self._folder, ignore_errors=True)


async def refill(files: NodeFiles, binary: Path, damage: Damage) -> None:
    """After a crash, the old store is still there with the returned mail, or the swap is finished at the next start."""
    returned = Returned(files)
    peer, planned = returned.plan()
    draft = files.store.with_name("store.new")
    async with (
        scratch_server(files, binary, files.store) as source,
        scratch_server(files, binary, draft, empty=True) as target,
    ):
        await source.ready()
        subjects = {seq: subject for seq, subject in planned.items() if await _is_wanted(source, returned, subject)}
        await archive.load(target, source.site, _merged(source, returned, subjects), restored=True)
        damage = damage.having_asked(peer)
        if damage.unasked:  # Such a host may know a message that is still lost, and lack all that came after it.
            meta = target.meta._replace(restored_at=source.meta.restored_at)
            await target.state.put(META_KEY, records.dump(meta))
    recovered = damage.messages_recovered + len(subjects)
    report.save(draft, damage._replace(messages_recovered=recovered, waits_settled=False))
    write_file(draft / files.hub_file.name, source.site.hub)
    swap_in_draft(files)


def is_repeat(ours: bytes, theirs: bytes) -> bool:
    """Whether two messages with one id come from different tries of a send. Each try has a time of its own."""
    try:
        return bool(json.loads(ours)["ts"] != json.loads(theirs)["ts"])
    except (ValueError, LookupError, TypeError):
        return False


async def _is_wanted(source: Store, returned: Returned, subject: str) -> bool:
    """The ordinary copying may have brought a message meanwhile."""
    ours = await source.mail.last(subject)
    return ours is None or is_repeat(ours.data, returned.data(subject).encode())


async def _merged(source: Store, returned: Returned, subjects: dict[int, str]) -> AsyncIterator[Record]:
    """The store's records with the returned mail among them, and with its marks pointing at it.

    A copy that has been stored again since is left out. A filler takes its place, so that no sequence is used again.
    """
    prefix = f"$KV.{source.marks.name}."
    seq_by_key = {}
    for seq, subject in subjects.items():
        box = wire.box_of(subject)
        if source.site.holds(box):
            seq_by_key[source.shared_key(box, subject.rpartition(".")[2])] = seq
    put_back = set(subjects.values())
    waiting = sorted(subjects, reverse=True)
    async for record in archive.export(source):
        while waiting and waiting[-1] <= record.seq:
            seq = waiting.pop()
            yield Record(subjects[seq], returned.data(subjects[seq]), seq)
        key = record.subject.removeprefix(prefix)
        if key in seq_by_key:
            mark = marks.placed(records.load(Mark, json.loads(record.data)), key, seq_by_key[key])
            yield record._replace(data=records.compact_json(records.dump(mark)))
        elif record.subject in put_back:
            yield Record(archive.FILLER, "", record.seq)
        elif record.seq not in subjects:
            yield record
