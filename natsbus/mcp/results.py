"""Bus results as compact JSON, cut to what a client lets a model see."""

from collections.abc import Sequence
from typing import Any

from natsbus.errors import Refused
from natsbus.model.records import compact_json
from natsbus.model.views import Message, Status, Thread

BUDGET = 24_000
"""Characters. Claude Code warns at 10,000 tokens."""
_THREAD_ENTRY = 2000
_BODY = ("details", "context_refs", "files")


def _page(message: Message, offset: int, size: int) -> dict[str, Any]:
    """The message, or if it is long a slice of its text, details and files as one text."""
    fields = message.compact()
    if not offset and len(compact_json(fields)) <= size + 1000:
        return fields
    parts = [message.summary or ""]
    parts += [f"[{key}]\n{compact_json(fields[key])}" for key in _BODY[:2] if key in fields]
    parts += [f"[file {file.name}]\n{file.content}" for file in message.files]
    text = "\n\n".join(parts)
    if not 0 <= offset < len(text):
        raise Refused(f"offset must be from 0 to {len(text) - 1}.")
    fields = {key: value for key, value in fields.items() if key not in _BODY}
    fields["summary"] = text[offset : offset + size]
    if offset + size < len(text):
        fields["cut"] = (
            f"Cut at {offset + size} of {len(text)} characters. For the rest: "
            f"bus_read(message_id={message.id}, offset={offset + size}), or `natsbus read {message.id}`."
        )
    return fields


def _fitting(items: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    kept: list[dict[str, Any]] = []
    room = BUDGET
    for item in items:
        room -= len(compact_json(item))
        if room < 0 and kept:
            break
        kept.append(item)
    return kept


def message(found: Message, offset: int) -> dict[str, Any]:
    return _page(found, offset, BUDGET)


def thread(found: Thread, offset: int) -> dict[str, Any]:
    if not 0 <= offset < len(found.entries):
        raise Refused(f"offset must be from 0 to {len(found.entries) - 1}.")
    entries = _fitting([_page(entry, 0, _THREAD_ENTRY) for entry in found.entries[offset : offset + 200]])
    result: dict[str, Any] = {"thread_id": found.thread_id, "entries": entries}
    if (end := offset + len(entries)) < len(found.entries):
        result["note"] = f"{len(found.entries) - end} more entries: repeat with offset={end}."
    return result


def status(found: Status) -> dict[str, Any]:
    result = found.compact()
    sessions = _fitting(result.get("sessions", []))
    if len(sessions) < len(found.sessions):
        result |= {
            "sessions": sessions,
            "note": f"{len(found.sessions) - len(sessions)} more sessions: name an agent.",
        }
    return result
