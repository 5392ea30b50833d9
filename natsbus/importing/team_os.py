"""The home of agent-bus-mcp, which it shares with agent-team-os.

- `inboxes/<agent>/[@<session>/][.read/|.done/]*.json` is mail.
- `outbox/<host>/<agent>/[@<session>/]*.json` is mail that has yet to reach that host.
- `waits/<agent>/@<session>/*.json` is what that session waits for.
"""

from pathlib import Path
from typing import Any

from natsbus.core import times
from natsbus.core.address import Address, fold, name
from natsbus.core.errors import Refused
from natsbus.core.message import Envelope, label
from natsbus.core.records import compact_json
from natsbus.core.task import DESCRIPTION, Ending, Reason, Status, Task
from natsbus.core.terms import KINDS, PRIORITIES, TYPES, Terms
from natsbus.core.text import cut
from natsbus.importing.files import Fields, stamp
from natsbus.importing.old import Format, OldMessage, Reader, address, details, sent_at

_FILED = {".read": "read", ".done": "done"}
# Early versions ended a wait when its result came, and named the state after what had become of the wake.
_WAIT_STATES = Terms(
    "state", "expected closed cancelled expired", dict.fromkeys(("woken", "seen", "blocked"), "closed")
)


def _read_delivered(path: Path, folders: tuple[str, ...], fields: Fields) -> OldMessage:
    box, outcome = _place(folders[1:])
    return OldMessage(path, _message(path, box, fields), outcome)


def _read_in_transit(path: Path, folders: tuple[str, ...], fields: Fields) -> OldMessage:
    match folders:
        case [_, host, agent]:
            box = address(agent, "to")
        case [_, host, agent, session] if session.startswith("@"):
            box = _session(agent, session)
        case _:
            raise Refused("Its folder names no recipient. Move it to outbox/<host>/<agent>/.")
    box = box._replace(host=name(host, "host"))
    return OldMessage(path, _message(path, box, fields), in_transit=True)


def _read_wait(path: Path, folders: tuple[str, ...], fields: Fields) -> Task:
    match folders:
        case [_, agent, session] if session.startswith("@"):
            owner = _session(agent, session)
        case _:
            raise Refused("It belongs to no session. Move it to waits/<agent>/@<session>/.")
    task_id = label(fields.word("task_id"), "task id") or label(path.stem, "task id")
    created = times.unstamp(sent_at(path, fields.word("created_at")))
    deadline = fields.word("deadline")
    wait = Task(
        task_id=str(task_id),
        delegator=str(owner),
        description=cut(fields.word("description"), DESCRIPTION),
        outsider=label(fields.word("delegated_to"), "name for the executor") or "",
        created=created,
        touched=created,
        deadline=times.unstamp(stamp(deadline)) if deadline else 0,
        note=cut(fields.word("note"), DESCRIPTION),
    )
    match _WAIT_STATES.parse(fields.word("state") or "expected"):
        case "closed":
            return wait._replace(state="closed", ending=Ending(Status.DONE, str(owner)))
        case "cancelled":
            return wait._replace(state="closed", ending=Ending(Status.CANCELLED, str(owner), note="it is withdrawn."))
        case "expired":
            return wait._replace(state="expired", reason=Reason.OVERDUE if deadline else Reason.IDLE)
    return wait


def _session(agent: str, folder: str) -> Address:
    return address(agent, "to")._replace(slug=name(folder.removeprefix("@"), "session"))


def _message(path: Path, box: Address, fields: Fields) -> Envelope:
    fields.take("to")  # The older tool went by the folder, not by this field.
    fields.take("version")
    old_id = fields.word("id") or path.stem
    sender = _sender(fields)
    text, own = _payload(fields)
    message_type = fields.known("type", TYPES.get) or "info"
    task_id = label(fields.word("task_id") or Fields(own).word("task_id"), "task id")
    intent = label(fields.word("intent"), "intent")
    requires_response = fields.flag("requires_response")
    kind = _kind(fields.known("kind", KINDS.get), message_type, task_id, requires_response)
    refs = fields.take("context_refs") or []
    if not isinstance(refs, list):
        refs = [refs]
    message = Envelope(
        id=old_id,
        sender=sender,
        to=box,
        summary=_summary(text, own, intent),
        ts=sent_at(path, fields.word("ts")),
        thread_id=fields.word("thread_id"),
        type=message_type,
        kind=kind,
        priority=fields.known("priority", PRIORITIES.get) or "normal",
        intent=intent,
        context_refs=refs,
        in_reply_to=fields.word("in_reply_to") or None,
        task_id=task_id,
        requires_response=requires_response,
        response_by=fields.known("response_by", stamp),
    )
    return message._replace(details=details(own, old_id, fields))


def _kind(stated: str | None, message_type: str, task_id: str | None, requires_response: bool) -> str:
    """A message that states no kind is a delegation if it wants a response and is not itself part of one."""
    if message_type == "response":
        return "notice"
    if stated:
        return stated
    asks_about_a_task = message_type == "question" and bool(task_id)
    if requires_response and not asks_about_a_task:
        return "delegation"
    return "notice"


def _summary(text: str, payload: dict[str, Any], intent: str | None) -> str:
    """Every message on the bus has a text. For one that had none, the next best thing stands in."""
    if text.strip():
        return text
    if payload:
        return compact_json(payload)
    return intent or "(empty message)"


def _place(folders: tuple[str, ...]) -> tuple[Address, str]:
    """Read a file's box from its folders, and its outcome if it was filed."""
    outcome = next((_FILED[folder.lower()] for folder in folders if folder.lower() in _FILED), "")
    match folders:
        case [agent, session, *rest] if session.startswith("@") and (outcome or not rest):
            return _session(agent, session), outcome
        case [agent, *rest] if outcome or not rest:
            return address(agent, "to"), outcome
    raise Refused("It is in no inbox. Move it to inboxes/<agent>/, or to that folder's .done/.")


def _sender(fields: Fields) -> Address:
    """`from_session` holds either a whole address or a session's name. The host may be in `context`."""
    sender = address(fields.word("from"), "from")
    session = fields.word("from_session")
    if "/" in session:
        given = address(session, "from_session")
        sender = given._replace(host=given.host or sender.host)
    elif session and fold(session) != sender.agent:
        sender = sender._replace(slug=name(session, "session"))
    context = fields.peek("context")
    if not sender.host and isinstance(context, dict):
        sender = sender._replace(host=fold(Fields(context).word("host")))
    return sender


def _payload(fields: Fields) -> tuple[str, dict[str, Any]]:
    """The text, and the payload's other keys."""
    if not isinstance(fields.peek("payload"), dict):
        return fields.text("payload", "summary", "message", "text", "body"), {}
    payload = Fields(fields.take("payload"))
    text = payload.text("summary", "message", "text", "body") or fields.text("summary")
    return text, payload.rest


_READERS: dict[str, Reader] = {"inboxes": _read_delivered, "outbox": _read_in_transit, "waits": _read_wait}

FORMAT = Format("agent-bus-mcp", _READERS, "AGENT_MAP.json", lambda document: document, logs=("outbox/*.jsonl",))
