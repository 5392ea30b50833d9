"""The home of agent-bus-mcp: `inboxes/<agent>/[@<session>/][.read/|.done/]*.json`."""

from pathlib import Path
from typing import Any

from natsbus.errors import Refused
from natsbus.importing.files import Fields, stamp
from natsbus.importing.old import Format, OldMessage, address, details, sent_at
from natsbus.model.address import Address, fold, name
from natsbus.model.message import Envelope, label
from natsbus.model.records import compact_json
from natsbus.model.terms import KINDS, PRIORITIES, TYPES

_FILED = {".read": "read", ".done": "done"}


def _read(path: Path, folders: tuple[str, ...], fields: Fields) -> OldMessage:
    box, outcome = _place(folders[1:])
    fields.take("to")  # the folder is what the older tool went by
    fields.take("version")
    old_id, sender = fields.word("id") or path.stem, _sender(fields)
    summary, own = _payload(fields)
    message_type = fields.known("type", TYPES.get) or "info"
    task_id, intent = label(fields.word("task_id"), "task id"), label(fields.word("intent"), "intent")
    requires_response = fields.flag("requires_response")
    returning = message_type == "response" or (message_type == "question" and task_id)
    kind = fields.known("kind", KINDS.get) or ("delegation" if requires_response and not returning else "notice")
    refs = fields.take("context_refs") or []
    message = Envelope(
        id=old_id,
        sender=sender,
        to=box,
        summary=summary if summary.strip() else compact_json(own) if own else intent or "(empty message)",
        ts=sent_at(path, fields.word("ts")),
        thread_id=fields.word("thread_id"),
        type=message_type,
        kind="notice" if message_type == "response" else kind,
        priority=fields.known("priority", PRIORITIES.get) or "normal",
        intent=intent,
        context_refs=refs if isinstance(refs, list) else [refs],
        in_reply_to=fields.word("in_reply_to") or None,
        task_id=task_id,
        requires_response=requires_response,
        response_by=fields.known("response_by", stamp),
    )
    return OldMessage(path, message._replace(details=details(own, old_id, fields)), outcome)


def _place(folders: tuple[str, ...]) -> tuple[Address, str]:
    """The box, and the outcome of a filed message."""
    outcome = next((_FILED[folder.lower()] for folder in folders if folder.lower() in _FILED), "")
    match folders:
        case [agent, session, *rest] if session.startswith("@") and (outcome or not rest):
            return address(agent, "to")._replace(slug=name(session[1:], "session")), outcome
        case [agent, *rest] if outcome or not rest:
            return address(agent, "to"), outcome
    raise Refused("It is in no inbox. Move it to inboxes/<agent>/, or to that folder's .done/.")


def _sender(fields: Fields) -> Address:
    sender, session = address(fields.word("from"), "from"), fields.word("from_session")
    if "/" in session:
        given = address(session, "from_session")
        sender = given._replace(host=given.host or sender.host)
    elif session and fold(session) != sender.agent:
        sender = sender._replace(slug=name(session, "session"))
    context = fields.peek("context")
    return sender._replace(host=sender.host or fold(Fields(context).word("host") if isinstance(context, dict) else ""))


def _payload(fields: Fields) -> tuple[str, dict[str, Any]]:
    """The text, and the payload's other keys."""
    if not isinstance(fields.peek("payload"), dict):
        return fields.text("payload", "summary", "message", "text", "body"), {}
    payload = Fields(fields.take("payload"))
    return payload.text("summary", "message", "text", "body") or fields.text("summary"), payload.rest


FORMAT = Format("agent-bus-mcp", ("inboxes",), _read, "AGENT_MAP.json", lambda document: document)
