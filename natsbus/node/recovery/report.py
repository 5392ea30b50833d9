"""The record of damage: what was lost, how far the repair has come, and how that is told to the owner."""

import json
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from natsbus.core import records
from natsbus.core.text import counted
from natsbus.core.times import stamp
from natsbus.home.folder import read_text, write_file
from natsbus.node.files import NodeFiles

MAIL = "mail"
DISMISSAL = "When you have read this, dismiss it with `natsbus doctor --dismiss`."

_CONSEQUENCES = {
    "marks": "mail that was read or closed then may be unread or open again",
    "waits": "waits that were opened or changed then may be missing or out of date",
    "state": "reservations, held tasks and the positions of webhooks from then may be missing",
    "channels": "joins, topics, pins and read posts from then may be forgotten",
}


class Loss(NamedTuple):
    """What one stream has lost, all of it between two sequences."""

    stream: str
    first: int
    last: int
    since: float
    """The time of the last sound record before it, if there is one."""
    at_end: bool = False
    """Whether the stream has become shorter, so that it would use sequences again."""
    counted: int = 0
    unreadable: bool = False
    """Whether the server still holds a record that it cannot load."""

    @property
    def part(self) -> str:
        """`mail`, or the short name of a bucket."""
        return MAIL if self.stream.startswith("BUS_") else self.stream.removeprefix("KV_bus_")

    @property
    def size(self) -> int:
        return self.counted or max(self.last - self.first + 1, 0)


class Damage(NamedTuple):
    found: float
    losses: tuple[Loss, ...]
    mended: bool = False
    """Whether the store is fit to be served again."""
    waits_settled: bool = False
    unasked: tuple[str, ...] = ()
    """The linked hosts whose copies have yet to be looked at."""
    asked: tuple[str, ...] = ()
    messages_recovered: int = 0
    marks_recovered: int = 0
    waits_recovered: int = 0
    cancelled: tuple[str, ...] = ()
    """The ids of the tasks that were cancelled."""
    recalled: tuple[str, ...] = ()
    """Their delegations, which are withdrawn if they turn up again."""
    fault: str = ""

    def touches(self, part: str) -> bool:
        return any(loss.part == part for loss in self.losses)

    def having_asked(self, peer: str) -> "Damage":
        unasked = tuple(name for name in self.unasked if name != peer)
        return self._replace(unasked=unasked, asked=tuple(sorted({*self.asked, peer})))


def _path(store: Path) -> Path:
    return store / "damage.json"


def _dismissed_file(files: NodeFiles) -> Path:
    """The dismissal has a file of its own, so that only the node writes the record."""
    return files.folder / "damage-dismissed"


def load(store: Path) -> Damage | None:
    try:
        document = json.loads(_path(store).read_bytes())
        return records.load(Damage, document, losses=Loss)
    except (FileNotFoundError, ValueError, TypeError, AttributeError):
        return None


def save(store: Path, damage: Damage) -> None:
    write_file(_path(store), json.dumps(records.dump(damage)))


def note(files: NodeFiles, losses: Iterable[Loss]) -> None:
    """Record new damage. It is added to earlier damage that is still shown, or not yet made good."""
    earlier = load(files.store)
    if earlier is None or not (unread(files) or earlier.unasked or not earlier.waits_settled):
        earlier = Damage(0, ())
    # A repair that was interrupted finds the same losses again.
    all_losses = tuple({(loss.stream, loss.last): loss for loss in (*earlier.losses, *losses)}.values())
    damage = earlier._replace(found=time.time(), losses=all_losses, mended=False, waits_settled=False, fault="")
    save(files.store, damage)


def unread(files: NodeFiles) -> Damage | None:
    """The damage that the owner has not dismissed."""
    damage = load(files.store)
    if damage is None or read_text(_dismissed_file(files)) == repr(damage.found):
        return None
    return damage


def dismiss(files: NodeFiles) -> None:
    damage = unread(files)
    if damage:
        write_file(_dismissed_file(files), repr(damage.found))


def describe(damage: Damage) -> str:
    """What was lost and what was recovered, in a few sentences."""
    lost = "; ".join(_lost(damage))
    sentences = [f"The store was found damaged at {stamp(damage.found)}.", f"Lost: {lost}."]
    if not damage.mended:
        return " ".join([*sentences, "It is not repaired yet: run `natsbus up`."])
    sentences.append(f"Recovered: {', '.join(_recovered(damage)) or 'nothing'}.")
    if damage.fault:
        sentences.append(damage.fault)
    if damage.unasked:
        sentences.append(f"What {' and '.join(damage.unasked)} still has is taken back once it is in reach.")
    if damage.cancelled:
        sentences.append(f"Cancelled, with word to the delegator: {', '.join(damage.cancelled)}.")
    return " ".join(sentences)


def _lost(damage: Damage) -> Iterator[str]:
    for loss in damage.losses:
        when = f" from after {stamp(loss.since)}" if loss.since else ""
        if loss.part == MAIL:
            yield f"up to {counted(loss.size, 'message')}{when}"
        else:
            consequence = _CONSEQUENCES.get(loss.part, "the bus makes them anew")
            yield f"up to {counted(loss.size, 'write')} to the {loss.part}{when} ({consequence})"


def _recovered(damage: Damage) -> list[str]:
    counts = {"message": damage.messages_recovered, "mark": damage.marks_recovered, "wait": damage.waits_recovered}
    recovered = [counted(count, noun) for noun, count in counts.items() if count]
    lost_messages = sum(loss.size for loss in damage.losses if loss.part == MAIL)
    if damage.asked and damage.messages_recovered < lost_messages:
        recovered.append("any lost mail that linked hosts had sent (it crosses again, uncounted)")
    return recovered


def warning(damage: Damage) -> str:
    return f"{describe(damage)} {DISMISSAL}"


def as_json(damage: Damage | None) -> dict[str, Any]:
    """The key that a command adds to its JSON, if there is damage."""
    return {"damage": _fields(damage)} if damage else {}


def _fields(damage: Damage) -> dict[str, Any]:
    lost = [
        {"part": loss.part, "at_most": loss.size, "after": stamp(loss.since) if loss.since else None}
        for loss in damage.losses
    ]
    recovered = {
        "messages": damage.messages_recovered,
        "marks": damage.marks_recovered,
        "waits": damage.waits_recovered,
    }
    return {
        "found": stamp(damage.found),
        "repaired": damage.mended,
        "lost": lost,
        "recovered": recovered,
        "hosts_to_ask": list(damage.unasked),
        "cancelled_tasks": list(damage.cancelled),
        "text": warning(damage),
    }
