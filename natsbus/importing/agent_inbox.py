"""The home of Agent Inbox: `projects.json`, `pending/` and `done/`."""

from pathlib import Path
from typing import Any

from natsbus.importing.files import Fields
from natsbus.importing.old import Format, OldMessage, address, details, sent_at
from natsbus.model.address import name
from natsbus.model.message import Envelope, choose_kind
from natsbus.model.terms import PRIORITIES, STATUSES, TYPES


def _read(path: Path, folders: tuple[str, ...], fields: Fields) -> OldMessage:
    old_id = fields.word("id") or path.stem
    message_type = fields.known("type", TYPES.get) or "info"
    status, note = fields.known("status", STATUSES.get) or "pending", fields.text("ack_note")
    text, kind = fields.text("message"), choose_kind(message_type, None, None)
    message = Envelope(
        id=old_id,
        sender=address(fields.word("from"), "from"),
        to=address(fields.word("to"), "to"),
        summary=text if text.strip() else "(empty message)",
        ts=sent_at(path, fields.word("created_at")),
        thread_id=fields.word("thread_id"),
        type=message_type,
        kind=kind,
        priority=fields.known("priority", PRIORITIES.get) or "normal",
        files=_files(fields),
        in_reply_to=fields.word("parent_id") or None,
        requires_response=kind == "delegation",
    )
    filed = folders[0].lower() == "done" or status == "done"
    message = message._replace(details=details({}, old_id, fields))
    return OldMessage(path, message, "done" if filed else "", "" if status in ("pending", "done") else status, note)


def _files(fields: Fields) -> list[dict[str, str]]:
    context = fields.peek("context")
    if not (isinstance(context, list) and all(isinstance(item, dict) for item in context)):
        return []
    attached = map(Fields, fields.take("context"))
    return [{"name": one.word("file", "path") or "context", "content": one.text("content")} for one in attached]


def _roster(projects: dict[str, Any]) -> dict[str, Any]:
    rules = [
        {"pattern": path, "match": "prefix", "agent": name(project, "project")} for project, path in projects.items()
    ]
    return {"rules": rules}


FORMAT = Format("Agent Inbox", ("pending", "done"), _read, "projects.json", _roster)
