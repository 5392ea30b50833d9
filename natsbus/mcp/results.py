"""Bus results as compact JSON, cut to what a client lets a model see."""

from collections.abc import AsyncIterator, Sequence
from typing import Any

from natsbus.bus.reservations import Reservations
from natsbus.core.errors import Refused
from natsbus.core.records import compact_json
from natsbus.core.views import Closed, Listing, Message, Row, Status

BUDGET = 24_000
"""The characters that one result may take. Claude Code warns of a result at 10,000 tokens."""
_THREAD_ENTRY = 2000
"""The characters that each message of a thread may take."""
_THREAD_ENTRIES = 200
_HEADER_ROOM = 1000
"""The characters allowed on top of those, for fields such as the id and the sender."""
_RESERVATIONS = 100
_REMINDER = 60
"""The characters that a list shows of a message that has been read."""
_ATTACHED = ("details", "context_refs", "files")


def _page(message: Message, offset: int, size: int) -> dict[str, Any]:
    """The whole message if it is short. Otherwise its summary is a slice of all its content, read as one text."""
    fields = message.compact()
    if not offset and len(compact_json(fields)) <= size + _HEADER_ROOM:
        return fields
    text = _as_one_text(message, fields)
    if not 0 <= offset < len(text):
        raise Refused(f"offset must be from 0 to {len(text) - 1}.")
    end = offset + size
    page = {key: value for key, value in fields.items() if key not in _ATTACHED}
    page["summary"] = text[offset:end]
    if end < len(text):
        rest = f"bus_read(message_id={message.id}, offset={end})"
        page["cut"] = f"Cut at {end} of {len(text)} characters. For the rest: {rest}."
    return page


def _as_one_text(message: Message, fields: dict[str, Any]) -> str:
    parts = [message.summary or ""]
    parts += [f"[{key}]\n{compact_json(fields[key])}" for key in ("details", "context_refs") if key in fields]
    parts += [f"[file {file.name}]\n{file.content}" for file in message.files]
    return "\n\n".join(parts)


def _fitting(items: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """As many items as the budget has room for, and always the first."""
    kept: list[dict[str, Any]] = []
    room = BUDGET
    for item in items:
        room -= len(compact_json(item))
        if room < 0 and kept:
            break
        kept.append(item)
    return kept


def message(found: Message, offset: int) -> dict[str, Any]:
    """A message, from the character at `offset`."""
    return _page(found, offset, BUDGET)


async def thread(found: AsyncIterator[Message], offset: int) -> dict[str, Any]:
    """A thread, from the entry at `offset`. Each entry is cut as it comes, so that their bodies never pile up."""
    thread_id = ""
    candidates = []
    count = 0
    async for entry in found:
        thread_id = thread_id or entry.thread_id
        if offset <= count < offset + _THREAD_ENTRIES:
            candidates.append(_page(entry, 0, _THREAD_ENTRY))
        count += 1
    if not 0 <= offset < count:
        raise Refused(f"offset must be from 0 to {count - 1}.")
    entries = _fitting(candidates)
    result: dict[str, Any] = {"thread_id": thread_id, "entries": entries}
    end = offset + len(entries)
    if end < count:
        result["note"] = f"{count - end} more entries: repeat with offset={end}."
    return result


def inbox(found: Listing) -> Listing:
    """The inbox, with only the first words of what has been read. The caller is looking, so it needs no wake."""

    def shortened(row: Row) -> Row:
        if not row.read or row.summary is None or len(row.summary) <= _REMINDER:
            return row
        left_out = row.cut + len(row.summary) - _REMINDER
        return row.model_copy(update={"summary": row.summary[:_REMINDER], "cut": left_out})

    waits = [wait.model_copy(update={"postponed": None}) if wait.unhandled_returns else wait for wait in found.waits]
    return found.model_copy(update={"messages": list(map(shortened, found.messages)), "waits": waits})


def reservations(found: Reservations) -> dict[str, Any]:
    return found.model_copy(update={"reservations": found.reservations[:_RESERVATIONS]}).compact()


def released(ended: Reservations) -> dict[str, Any]:
    globs = [one.glob for one in ended.reservations[:_RESERVATIONS]]
    note = "These are free again." if globs else "You had no such reservation."
    return {"count": ended.count, "released": globs, "note": note}


def status(found: Status) -> dict[str, Any]:
    """The status, with as many sessions as fit."""
    result = found.compact()
    sessions = _fitting(result.get("sessions", []))
    left_out = len(found.sessions) - len(sessions)
    if left_out:
        result["sessions"] = sessions
        result["note"] = f"{left_out} more sessions: name an agent."
    return result


def closed(found: Closed) -> dict[str, Any]:
    """Of a long list, only as many as fit."""
    result = found.compact()
    shown = _fitting(result.get("closed", []))
    if len(shown) < len(found.closed):
        result |= {"closed": shown, "note": f"{len(found.closed)} were closed in all."}
    return result
