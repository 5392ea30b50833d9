"""The events that webhooks hear of, read from the mail and its marks. No sender does anything for them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from natsbus.bus.host import Host
from natsbus.core import ids, times
from natsbus.core.mark import Mark
from natsbus.core.message import Envelope
from natsbus.core.text import cut
from natsbus.store.bucket import Document

_BATCH = 200
_REMEMBERED = 500
_SUMMARY = 2000
_SKEW_SEC = 60


class Event(NamedTuple):
    at: float
    name: str
    id: str
    """The same on every delivery of this event."""
    data: dict[str, Any]


class Position(NamedTuple):
    """How far a webhook has come."""

    since: float
    """When the webhook was added. It hears of nothing earlier."""
    mail: int
    """The sequence of the last message that was read."""
    marks: int
    """The revision of the last mark that was read."""
    told: dict[str, int]
    """For the latest messages, how many events of their mark have gone out. A mark is read whole at each change."""


class EventBatch(NamedTuple):
    events: list[Event]
    position: Position
    """The position after these events."""
    more: bool
    """Whether further events are waiting already."""


class _Change(NamedTuple):
    at: float
    name: str
    data: dict[str, Any]


async def now(host: Host) -> Position:
    since = host.clock.now()
    mail = await host.store.mail.last_seq()
    marks = await host.store.marks.stream.last_seq()
    return Position(since, mail, marks, told={})


async def after(host: Host, position: Position) -> EventBatch:
    """The next events after a position, in order."""
    store = host.store
    # The marks are read first, so that each one's message is within the mail that is read next.
    marks_end = await store.marks.stream.last_seq()
    marks = []
    if marks_end > position.marks:
        marks = await store.marks.since(">", position.marks)
    mail_end = await store.mail.last_seq()
    until = min(mail_end, position.mail + _BATCH)
    events = await _sent_events(host, position, until)
    position = position._replace(mail=until)

    # The marks wait until the mail has caught up, so that no message is closed before it was sent.
    more = until < mail_end
    if not more:
        told = dict(position.told)
        events += await _mark_events(host, marks, position.since, told)
        latest_told = list(told.items())[-_REMEMBERED:]
        position = position._replace(marks=marks_end, told=dict(latest_told))
    events.sort(key=lambda event: event.at)
    return EventBatch(events, position, more)


async def _sent_events(host: Host, position: Position, until: int) -> list[Event]:
    """An event for each new message. The old mail that an import or a new link brings is not news."""
    events = []
    async for stored in host.store.mail.scan("mail.>", position.mail, until):
        message = host.mail.decode(stored)
        if message.imported:
            continue
        sent_at = times.unstamp(message.ts)
        if sent_at >= position.since - _SKEW_SEC:
            event_id = ids.digest(f"{message.id} sent", 20)
            events.append(Event(sent_at, "message_sent", event_id, _about(message)))
    return events


async def _mark_events(host: Host, marks: list[Document[Mark]], since: float, told: dict[str, int]) -> list[Event]:
    """The events in these marks that have not gone out yet. It updates `told`, with the latest messages last."""
    events = []
    for document in marks:
        mark = document.value
        if not mark.steps and not mark.outcome:
            continue
        message_id = document.key.rpartition(".")[2]
        message = await host.mail.find(message_id)
        if message is None:
            continue
        history = _history(message, mark)
        already_told = told.pop(message_id, 0)
        events += [event for event in history[already_told:] if event.at >= since]
        told[message_id] = len(history)
    return events


def _about(message: Envelope) -> dict[str, Any]:
    fields = message.preview(0).fields()
    kept = ("id", "from", "reply_to", "to", "type", "kind", "priority", "thread_id", "task_id")
    about = {key: fields[key] for key in kept if key in fields}
    return about | {"summary": cut(message.summary, _SUMMARY)}


def _history(message: Envelope, mark: Mark) -> list[Event]:
    """All that has happened to a message. The list only grows at its end, so a place in it makes a lasting id."""
    events = []
    latest = times.unstamp(message.ts)
    for number, change in enumerate(_changes(mark)):
        latest = max(latest, change.at)  # Two hosts' clocks must not put an effect before its cause.
        event_id = ids.digest(f"{message.id} {number}", 20)
        data = {key: value for key, value in change.data.items() if value}
        events.append(Event(latest, change.name, event_id, _about(message) | data))
    return events


def _changes(mark: Mark) -> Iterator[_Change]:
    """The judge may give a closed delegation another ending, which then comes after the close."""
    is_acked = bool(mark.outcome) and not mark.imported_closed
    acked = _Change(mark.closed_at, "message_acked", {"outcome": mark.outcome, "note": mark.note})
    previous = None
    for number, (status, at) in enumerate(mark.steps, 1):
        if is_acked and at > mark.closed_at:
            is_acked = False
            yield acked
        note = mark.note if number == len(mark.steps) else ""  # A mark keeps only its latest note.
        yield _Change(at, "status_changed", {"status": status, "previous": previous, "note": note})
        if status in ("failed", "declined"):
            yield _Change(at, "job_failed", {"status": status, "reason": note})
        previous = status
    if is_acked:
        yield acked
