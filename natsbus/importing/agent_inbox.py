"""The home of Agent Inbox: `projects.json`, `pending/` and `done/`."""

from pathlib import Path
from typing import Any

from natsbus.core.address import name
from natsbus.core.message import Envelope, choose_kind
from natsbus.core.terms import PRIORITIES, STATUSES, TYPES
from natsbus.importing.files import Fields
from natsbus.importing.old import Format, OldMessage, address, details, sent_at


def _read(path: Path, folders: tuple[str, ...], fields: Fields) -> OldMessage:
    old_id = fields.word("id") or path.stem
    message_type = fields.known("type", TYPES.get) or "info"
    status = fields.known("status", STATUSES.get) or "pending"
    note = fields.text("ack_note")
    text = fields.text("message")
    if not text.strip():
        text = "(empty message)"
    kind = choose_kind(message_type, None, None)
    message = Envelope(
        id=old_id,
        sender=address(fields.word("from"), "from"),
        to=address(fields.word("to"), "to"),
        summary=text,
        ts=sent_at(path, fields.word("created_at")),
        thread_id=fields.word("thread_id"),
        type=message_type,
        kind=kind,
        priority=fields.known("priority", PRIORITIES.get) or "normal",
        files=_files(fields),
        in_reply_to=fields.word("parent_id") or None,
        requires_response=kind == "delegation",
    )
    message = message._replace(details=details({}, old_id, fields))
    old = OldMessage(path, message, note=note)
    if folders[0].lower() == "done" or status == "done":
        old = old._replace(outcome="done")
    if status not in ("pending", "done"):  # Those two say only whether the message is open.
        old = old._replace(status=status)
    return old


def _files(fields: Fields) -> list[dict[str, str]]:
    """The attached files. A `context` of any other shape is left to go into the details."""
    context = fields.peek("context")
    if not isinstance(context, list) or not all(isinstance(item, dict) for item in context):
        return []
    attached = [Fields(item) for item in fields.take("context")]
    return [{"name": file.word("file", "path") or "context", "content": file.text("content")} for file in attached]


def _roster(projects: dict[str, Any]) -> dict[str, Any]:
    rules = []
    for project, path in projects.items():
        rules.append({"pattern": path, "match": "prefix", "agent": name(project, "project")})
    return {"rules": rules}


FORMAT = Format("Agent Inbox", {"pending": _read, "done": _read}, "projects.json", _roster)
