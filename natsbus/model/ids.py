"""Ids. A message's id ends in its thread's token, so the stream finds both without an index."""

import re
from hashlib import blake2b

_DIGITS = "0123456789abcdefghjkmnpqrstvwxyz"
_THREAD = 10
_OWN = 8
_UNSTAMPED = "u"  # not one of the digits
_ID = re.compile(rf"(?:[{_DIGITS}]{{{_OWN}}})?[{_DIGITS}{_UNSTAMPED}][{_DIGITS}]{{{_THREAD - 1}}}")
_LABEL = re.compile(r"[A-Za-z0-9_-]{1,64}")


def _base32(number: int, length: int) -> str:
    return "".join([_DIGITS[number >> shift & 31] for shift in range(5 * length - 5, -1, -5)])


def digest(text: str, length: int) -> str:
    hashed = blake2b(text.encode(errors="replace"), digest_size=16).digest()
    return _base32(int.from_bytes(hashed), length)


def is_id(text: str) -> bool:
    return _ID.fullmatch(text) is not None


def is_common(text: str) -> bool:
    """Whether it is an id that every host knows its message by."""
    return is_id(text) and not text.startswith(_UNSTAMPED)


def message_id(seed: str, thread_id: str | None) -> str:
    """The same seed gives the same id. A message that opens a thread lends it its id."""
    return digest(seed, _OWN) + thread_token(thread_id) if thread_id else digest(seed, _THREAD)


def thread_of(message_id: str) -> str:
    return message_id[-_THREAD:]


def thread_token(thread_id: str) -> str:
    """The subject token of a thread, whether the bus named it or a user did."""
    return thread_id if len(thread_id) == _THREAD and is_id(thread_id) else digest(thread_id, _THREAD)


def task_id(message_id: str) -> str:
    return f"t-{message_id}"


def job_slug(message_id: str) -> str:
    """The session in which a job's agent runs."""
    return f"job-{message_id}"


def delegation_of(task_id: str) -> str | None:
    """The message that a task id was made from, unless a user chose it."""
    return task_id[2:] if task_id.startswith("t-") and is_id(task_id[2:]) else None


def key_token(label: str) -> str:
    """Any label as one token of a KV key."""
    return label if _LABEL.fullmatch(label) else f"={digest(label, 20)}"


def unstamped_id(host: str, seq: int) -> str:
    """The id of a plain client's message, which has none in its subject: its place in this host's stream."""
    return _UNSTAMPED + digest(host, 3) + _base32(seq, 6)


def unstamped_seq(message_id: str) -> int | None:
    if len(message_id) != _THREAD or not message_id.startswith(_UNSTAMPED):
        return None
    return sum(_DIGITS.index(digit) << 5 * place for place, digit in enumerate(reversed(message_id[4:])))
