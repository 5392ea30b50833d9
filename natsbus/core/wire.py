"""Subjects, and reading stored bytes as a message. Anything at all decodes, so nothing blocks an inbox."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from natsbus.core import ids
from natsbus.core.address import EXTERNAL, SHARED, SYSTEM, Address, Site, fold
from natsbus.core.message import DETAILS_MARK, MAX_CHOICES, MAX_DEPTH, MAX_LABEL, Envelope, is_choice, too_deep
from natsbus.core.records import compact_json
from natsbus.core.terms import KINDS, OUTCOMES, PRIORITIES, TYPES
from natsbus.core.times import stamp, unstamp

T = TypeVar("T")

_SMALL_BYTES = 65_536
_RESULTS = ("done", "failed", "declined", "cancelled")
_ALERTS = ("stalled", "in_progress", *_RESULTS)
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_SENDER = re.compile(r"([a-z0-9-]{1,64})(?:@([a-z0-9-]{1,64}))?(?:/([a-z0-9-]{1,64}))?")
_PLAIN_BOX = re.compile(r"[a-z0-9-]+(@[a-z0-9-]+)?\.([a-z0-9-]+|_all)")


class Stored(NamedTuple):
    """A message as a stream holds it."""

    subject: str
    seq: int
    time: str
    data: bytes

    @property
    def small(self) -> bool:
        """Whether many like it may be in memory at once."""
        return len(self.data) <= _SMALL_BYTES


class _UnparsedDetails(Mapping[str, Any]):
    """Most readers never look at `details`, and parsing a million values would hold up the node."""

    def __init__(self, rest_of_payload: bytes) -> None:
        self._rest = rest_of_payload

    @cached_property
    def _parsed(self) -> dict[str, Any]:
        body = _json_object('{"details":' + self._rest.decode(errors="replace"))
        return _shaped(body, "details", dict) or {}

    def __bool__(self) -> bool:
        return True  # Empty fields are never written.

    def __getitem__(self, key: str) -> Any:
        return self._parsed[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parsed)

    def __len__(self) -> int:
        return len(self._parsed)


def subject(message: Envelope, origin: str) -> str:
    return subject_of(message.to, origin, message.id)


def subject_of(box: Address, origin: str, message_id: str) -> str:
    return f"mail.{box.tokens}.{origin}.{ids.thread_of(message_id)}.{message_id}"


def public_subject(box: Address) -> str:
    return f"bus.{box.tokens}"


def box_filter(box: Address) -> str:
    return f"mail.{box.tokens}.>"


def origin_filter(origin: str) -> str:
    return f"mail.*.*.{origin}.*.*"


def origin_of(stored_subject: str) -> str:
    return stored_subject.split(".")[3]


def thread_filter(token: str, message_id: str = "*") -> str:
    return f"mail.*.*.*.{token}.{message_id}"


def box_of(stored_subject: str) -> Address:
    _, owner, slug, _ = stored_subject.split(".", 3)
    agent, _, host = owner.partition("@")
    return Address(agent, slug, host)


def is_box(address: Address) -> bool:
    """Whether a session could have this box. Plain clients can publish on any two tokens."""
    return address != EXTERNAL and _PLAIN_BOX.fullmatch(address.tokens) is not None


def is_garbled(stored: Stored) -> bool:
    """Whether a record that natsbus wrote is no longer JSON. The server's checksum misses a wrong length of headers."""
    is_plain = stored.subject.startswith("mail.") and not ids.is_id(stored.subject.rpartition(".")[2])
    if is_plain or not stored.data:
        return False
    try:
        json.loads(stored.data)
    except (ValueError, RecursionError):
        return True
    return False


def decode(stored: Stored, site: Site) -> Envelope:
    *_, origin, _, id_token = stored.subject.split(".")
    data = stored.data
    details = None
    if ids.is_id(id_token) and DETAILS_MARK in data:  # A plain client's tabs mean nothing.
        start, _, rest = data.partition(DETAILS_MARK)
        data = start + b"}"
        details = _UnparsedDetails(rest)
    text = data.decode("utf-8-sig", "replace")
    body = _json_object(text)
    to = box_of(stored.subject)
    # A host may name another as the origin only of a delegation that it puts into one of its own boxes.
    held_on = _label(body, "held_on") if site.host_of(to) == origin and body.get("kind") == "delegation" else None
    if ids.is_id(id_token):
        message_id = id_token
        sender = _sender(body, held_on or origin, site)
        trusted = body
    else:  # A plain client published it, and such a client may set only some of the fields.
        message_id = ids.unstamped_id(site.host, stored.seq)
        sender = EXTERNAL
        trusted = {}
    message_type = TYPES.get(body.get("type")) or "info"
    kind = _kind(body, to)
    return Envelope(
        id=message_id,
        sender=sender,
        to=to,
        summary=_summary(body, text),
        ts=_time(trusted, "ts") or stamp(unstamp(stored.time)),
        thread_id=_label(trusted, "thread_id") or ids.thread_of(message_id),
        type=message_type,
        kind=kind,
        priority=PRIORITIES.get(body.get("priority")) or "normal",
        intent=_label(body, "intent"),
        details=details or _shaped(body, "details", dict),
        context_refs=_shaped(body, "context_refs", list) or (),
        files=_files(body.get("files")),
        in_reply_to=_label(body, "in_reply_to"),
        task_id=_label(body, "task_id") or (ids.task_id(message_id) if kind == "delegation" else None),
        requires_response=body.get("requires_response") is True,
        response_by=_time(body, "response_by"),
        answer=body.get("answer") is True,
        job=_shaped(trusted, "job", dict),
        from_person=trusted.get("from_person") is True,
        imported=trusted.get("imported") is True,
        status=_one_of(body, "status", _RESULTS) if message_type == "response" else _one_of(trusted, "status", _ALERTS),
        reason=_label(trusted, "reason"),
        delegator=_address(trusted, "delegator"),
        round=_label(trusted, "round"),
        remark=trusted.get("remark") is True,
        closes_as=_one_of(trusted, "closes_as", OUTCOMES.words),
        gathered=[one for one in _shaped(trusted, "gathered", list) or () if isinstance(one, str)] or (),
        keyed=trusted.get("keyed") is True,
        choices=_choices(body) if message_type == "question" else (),
        code=_shaped(trusted, "code", dict),
        checked=trusted.get("checked") is True,
        commit=trusted["commit"] if ids.is_commit(trusted.get("commit")) else "",
        held_on=held_on if trusted else None,
        amendment=trusted.get("amendment") is True,
        amendments=[one for one in _shaped(trusted, "amendments", list) or () if isinstance(one, str)] or (),
        seq=stored.seq,
    )


def _summary(body: dict[str, Any], payload: str) -> str:
    for key in ("summary", "text", "message"):
        if summary := _text(body, key):
            return summary
    return "(empty message)" if _is_blank(payload) else payload


def _kind(body: dict[str, Any], to: Address) -> str:
    if to.channel:
        return "notice"
    if kind := KINDS.get(body.get("kind")):
        return kind
    return "delegation" if body.get("expect_result") is True else "notice"


def _choices(body: dict[str, Any]) -> tuple[str, ...]:
    offered = _shaped(body, "choices", list) or []
    return tuple(filter(is_choice, offered[:MAX_CHOICES]))


def _shaped(body: dict[str, Any], key: str, shape: type[T]) -> T | None:
    value = body.get(key)
    return value if isinstance(value, shape) else None


def _one_of(body: dict[str, Any], key: str, words: tuple[str, ...]) -> str | None:
    value = _shaped(body, key, str)
    return value if value in words else None


def _address(body: dict[str, Any], key: str) -> str | None:
    value = _text(body, key)
    return value if value and _SENDER.fullmatch(value) else None


def _finite(text: str) -> float | None:
    number = float(text)
    return number if math.isfinite(number) else None


_parse = json.JSONDecoder(parse_float=_finite, parse_constant=_finite).decode


def _json_object(text: str) -> dict[str, Any]:
    try:
        body = _parse(text)
        if _SURROGATE.search(text):  # half of a pair cannot be encoded again
            body = _parse(compact_json(body).encode(errors="replace").decode())
    except (ValueError, RecursionError):
        return {}
    if not isinstance(body, dict):
        return {}
    nested = [body.get(key) for key in ("details", "context_refs", "job", "code")]
    return {} if too_deep(nested, MAX_DEPTH + 1) else body


def _sender(body: dict[str, Any], origin: str, site: Site) -> Address:
    """The host comes from the subject, which a link vouches for, and never from the payload."""
    match = _SENDER.fullmatch(_text(body, "reply_to") or "")
    if not match or match[0] == EXTERNAL.agent:
        return EXTERNAL
    sender = Address(match[1], match[3] or SHARED)
    if match[2] and origin == site.host and body.get("imported") is True:  # it reached the older tool from there
        return site.on(match[2], sender)
    if sender == SYSTEM and origin == site.host:
        return sender
    return site.on(fold(origin), sender)


def _text(body: dict[str, Any], key: str) -> str | None:
    value = body.get(key)
    return value if isinstance(value, str) and not _is_blank(value) else None


def _is_blank(text: str) -> bool:
    """Unlike `strip`, this makes no copy of a long text."""
    return not text or text.isspace()


def _label(body: dict[str, Any], key: str) -> str | None:
    value = _text(body, key)
    return value if value and len(value) <= MAX_LABEL and value.isprintable() else None


def _time(body: dict[str, Any], key: str) -> str | None:
    value = _label(body, key)
    try:
        return value and stamp(unstamp(value))
    except (ValueError, OverflowError):
        return None


def _files(value: object) -> list[dict[str, str]]:
    return [
        {"name": file["name"], "content": file["content"]}
        for file in (value if isinstance(value, list) else ())
        if isinstance(file, dict) and _text(file, "name") and isinstance(file.get("content"), str)
    ]
