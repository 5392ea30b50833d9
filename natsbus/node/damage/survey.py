"""Looking for damage in the files of a server that is not running. It changes nothing."""

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from natsbus.home import receipts
from natsbus.node.damage import blocks
from natsbus.node.damage.blocks import Record
from natsbus.node.damage.witness import NOTHING_SEEN, SeenBlock, SeenStream, Witness
from natsbus.node.recovery.report import Loss

_REREAD_BYTES = 32 * 1024 * 1024
"""This much of each stream's end is compared with the witness even if the files look untouched."""
_UNSEEN_BYTES = 192 * 1024
"""The most that is checked of what the witness has not seen. The server checks the rest, and is less sparing."""
_PAGE = 4096


class Flaw(NamedTuple):
    """A damaged block, and the records in it that are sound."""

    block: Path
    sound: list[Record]
    size: int
    """How long the block is, or was if it has been cut."""


class Survey:
    def __init__(self, store: Path) -> None:
        self.flaws: list[Flaw] = []
        self.losses: list[Loss] = []
        self.heights: dict[str, int] = {}
        """For each stream, a sequence that it is known to have reached."""
        self.doubtful: set[str] = set()
        """The streams of which only the server can tell whether they still reach their height."""
        self._allowance = _UNSEEN_BYTES
        witnessed = Witness(store).read()
        acknowledged = receipts.read(store)
        for name, folder in blocks.streams(store).items():
            seen = witnessed.get(name, NOTHING_SEEN)
            tops = [block.top for block in seen.blocks.values()]
            self.heights[name] = max([acknowledged.get(name, 0), *tops])
            self._survey_stream(name, folder, seen)

    def _survey_stream(self, name: str, folder: Path, seen: SeenStream) -> None:
        paths = blocks.blocks(folder)
        none_replaced = folder.stat().st_mtime_ns == seen.changed_ns
        flaws = {}
        top = 0
        from_end = 0
        for block in reversed(paths):
            stat = block.stat()
            before = seen.blocks.get(block.name, SeenBlock())
            is_far_back = from_end > _REREAD_BYTES
            from_end += stat.st_size
            if is_far_back and (before.is_untouched(stat) or not seen.blocks):
                top = max(top, before.top)
                continue
            same_file = none_replaced and stat.st_ino == before.inode
            block_top, flaw = self._examine(block, before, same_file, is_newest=block == paths[-1])
            top = max(top, block_top)
            if flaw:
                flaws[block] = flaw
        if flaws or (top < self.heights[name] and _ends_in_messages(paths)):
            self.flaws += flaws.values()
            self.losses += _losses(name, paths, flaws, self.heights[name])
        elif top < self.heights[name]:
            self.doubtful.add(name)

    def _examine(self, block: Path, seen: SeenBlock, same_file: bool, is_newest: bool) -> tuple[int, Flaw | None]:
        """Give the highest sequence in a block, and its flaw if it has one."""
        data = block.read_bytes()
        as_seen = len(data) >= seen.size and zlib.crc32(memoryview(data)[: seen.size]) == seen.crc
        start = seen.size if as_seen else 0
        records = list(blocks.walk(data, start))
        end = records[-1].end if records else start
        top = max([seen.top if as_seen else 0, *(record.seq for record in records)])
        # The server only ever appends to a file, or replaces it with a smaller one.
        altered = not as_seen and (same_file or len(data) == seen.size)
        if is_newest and not altered and _is_unfinished_write(data, end):
            data = data[:end]
        torn = end < len(data)
        if not (altered or torn):
            if len(data) - start > self._allowance:
                self.doubtful.add(blocks.stream_of(block))
                return top, None
            self._allowance -= len(data) - start

        sound = list(blocks.sound_records(block, data, start))
        all_sound = sum(record.end - record.start for record in sound) == len(data) - start
        was_cut = altered and len(data) < seen.size
        if all_sound and not was_cut:
            return top, None
        if not (sound or altered or (start and not records)):
            self.doubtful.add(blocks.stream_of(block))  # Nothing shows that this is a format that is understood here.
            return top, None
        sound[:0] = blocks.walk(data[:start])
        size = seen.size if was_cut else len(data)
        return max((record.seq for record in sound), default=0), Flaw(block, sound, size)


def _ends_in_messages(paths: list[Path]) -> bool:
    """If the newest block holds no message, the last one may have been deleted. Then only the server can tell."""
    data = paths[-1].read_bytes() if paths else b""
    return any(not record.is_tombstone for record in blocks.walk(data))


def _is_unfinished_write(data: bytes, end: int) -> bool:
    """A kill or a full disk stops a write at the end of a page, and a power cut can leave zeros in its place.

    Such a write was never acknowledged. If it was, a receipt or the witness shows that the stream is too short.
    """
    return len(data) % _PAGE == 0 or not data[end:].strip(b"\0")


def _losses(stream: str, paths: list[Path], flaws: dict[Path, Flaw], height: int) -> list[Loss]:
    """Name each damaged stretch by the sequences between the sound messages around it."""
    losses = []
    previous = Record(0, 0, 0, False, 0)
    top = 0
    after_damage = False
    for record in _records_and_gaps(paths, flaws):
        if record is None:
            after_damage = True
            continue
        top = max(top, record.seq)
        if record.is_tombstone:
            continue
        if after_damage:
            losses.append(Loss(stream, previous.seq + 1, record.seq - 1, previous.time))
        after_damage = False
        previous = record
    if after_damage or top < height:
        losses.append(Loss(stream, previous.seq + 1, max(height, previous.seq + 1), previous.time, at_end=True))
    return losses


def _records_and_gaps(paths: list[Path], flaws: dict[Path, Flaw]) -> Iterator[Record | None]:
    """The stream's sound records in order, with None wherever bytes are bad or missing."""
    for block in paths:
        flaw = flaws.get(block)
        if flaw is None:
            yield from blocks.walk(block.read_bytes())
            continue
        position = 0
        for record in flaw.sound:
            if record.start > position:
                yield None
            yield record
            position = record.end
        if position < flaw.size:
            yield None
