"""What a notification says, and its way to one target."""

from collections.abc import Sequence
from typing import IO, Any, NamedTuple

from natsbus.core.errors import Refused
from natsbus.core.text import one_line
from natsbus.core.views import Need
from natsbus.home.folder import Home
from natsbus.outbound.http import DeliveryFailed
from natsbus.outbound.notify import deliveries, desktop, ntfy
from natsbus.outbound.notify.targets import DESKTOP, Target

TEXT = 200
"""How many characters of a text leave the machine."""
_LINES = 5
_FEW = 3


class Note(NamedTuple):
    title: str
    body: str
    about: Sequence[str] = ()
    """The ids of the items that it tells of."""
    question: Need | None = None
    """The question whose choices it has as buttons."""


def compose(target: Target, needs: Sequence[Need]) -> list[Note]:
    """A burst becomes one notification. That has room for one question's buttons, so a few such get one each."""
    questions = [need for need in needs if target.replies and need.choices and "answer" in need.actions]
    if len(questions) > _FEW:
        questions = []
    notes = [_of(target, [question])._replace(question=question) for question in questions]
    others = [need for need in needs if need not in questions]
    if others:
        notes.append(_of(target, others))
    return notes


def _of(target: Target, needs: Sequence[Need]) -> Note:
    # ntfy turns a long notification into an attachment, so the lines of a long one are shorter.
    length = TEXT if len(needs) <= _FEW else TEXT // 2
    lines = [_line(need, length if target.text else 0) for need in needs[:_LINES]]
    if len(needs) > _LINES:
        lines.append(f"and {len(needs) - _LINES} more: natsbus status")
    title = "natsbus" if len(needs) == 1 else f"natsbus: {len(needs)} things need you"
    return Note(title, "\n".join(lines), [need.id for need in needs])


def _line(need: Need, length: int) -> str:
    """One line, so that no text can pass for a second item."""
    start = " ".join(need.text[:length].split())
    if not start:
        return one_line(need.title)
    more = "…" if len(need.text) > length else ""
    return one_line(f"{need.title}: {start}{more}")


async def deliver(home: Home, target: Target, note: Note, receipts: IO[str] | None = None) -> None:
    """Raises `DeliveryFailed`. After a success, `receipts` has a line for each id that the note is about."""
    receipt = "".join(f"{one}\n" for one in note.about)
    await deliveries.deliver(home, _delivery(home, target, note) | {"receipt": receipt}, receipts)


def _delivery(home: Home, target: Target, note: Note) -> dict[str, Any]:
    if target.url == DESKTOP:
        try:
            return {"command": desktop.command(home.caller, note.title, note.body)}
        except Refused:
            raise DeliveryFailed("neither notify-send nor osascript is on the PATH") from None
    options = {"actions": ntfy.buttons(target, note.question)} if note.question else {}
    return {"url": target.url, "title": note.title, "body": note.body, "options": options}
