"""Ids. A message's id ends in its thread's token, so the stream finds both without an index."""

import re
from hashlib import blake2b

_DIGITS = "0123456789abcdefghjkmnpqrstvwxyz"
_THREAD = 10
"""The length of a thread's token, which is also the whole id of the message that opened the thread."""
_OWN = 8
"""The length of the part that any later message puts before that token."""
_UNSTAMPED = "u"
"""Starts the id of a plain client's message. It is not one of the digits, so no other id starts with it."""
_HOST = 3
_SEQ = 6
"""The lengths of the two parts that follow it."""
_TASK_PREFIX = "t-"
_ID = re.compile(rf"(?:[{_DIGITS}]{{{_OWN}}})?[{_DIGITS}{_UNSTAMPED}][{_DIGITS}]{{{_THREAD - 1}}}")
_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_LABEL = re.compile(r"[A-Za-z0-9_-]{1,64}")


def _base32(number: int, length: int) -> str:
    """The last `length` digits of the number, at five bits to a digit."""
    shifts = range(5 * (length - 1), -1, -5)
    return "".join([_DIGITS[(number >> shift) & 31] for shift in shifts])


def digest(text: str, length: int) -> str:
    hashed = blake2b(text.encode(errors="replace"), digest_size=16).digest()
    return _base32(int.from_bytes(hashed), length)


def is_id(text: str) -> bool:
    return _ID.fullmatch(text) is not None


def is_commit(value: object) -> bool:
    """Whether it is the whole name of a git commit, and so safe among git's arguments."""
    return isinstance(value, str) and _COMMIT.fullmatch(value) is not None


def is_common(text: str) -> bool:
    """Whether every host knows the message by this id. A plain client's message has a different id on each."""
    return is_id(text) and not text.startswith(_UNSTAMPED)


def message_id(seed: str, thread_id: str | None) -> str:
    """The same seed gives the same id. A message that opens a thread lends it its id."""
    if not thread_id:
        return digest(seed, _THREAD)
    return digest(seed, _OWN) + thread_token(thread_id)


def thread_of(message_id: str) -> str:
    return message_id[-_THREAD:]


def in_thread_of(other_id: str, message_id: str) -> str:
    """The id that a message's seed gives in the thread of another message."""
    own_part = message_id[:_OWN]
    if len(message_id) == _THREAD:  # A longer digest of a seed ends in the shorter one.
        own_part = message_id[-_OWN:]
    return own_part + thread_of(other_id)


def thread_token(thread_id: str) -> str:
    """The subject token of a thread, whether the bus named it or a user did."""
    if len(thread_id) == _THREAD and is_id(thread_id):
        return thread_id
    return digest(thread_id, _THREAD)


def task_id(message_id: str) -> str:
    return _TASK_PREFIX + message_id


def job_slug(message_id: str) -> str:
    """The session in which a job's agent runs."""
    return f"job-{message_id}"


def delegation_of(task_id: str) -> str | None:
    """The message that a task id was made from, unless a user chose it."""
    rest = task_id.removeprefix(_TASK_PREFIX)
    if task_id.startswith(_TASK_PREFIX) and is_id(rest):
        return rest
    return None


def key_token(label: str) -> str:
    """Any label as one token of a KV key. One that is too long, or has other characters, is hashed."""
    if _LABEL.fullmatch(label):
        return label
    return f"={digest(label, 20)}"


def unstamped_id(host: str, seq: int) -> str:
    """The id of a plain client's message, which has none in its subject: its place in this host's stream."""
    return _UNSTAMPED + digest(host, _HOST) + _base32(seq, _SEQ)


def unstamped_seq(message_id: str) -> int | None:
    """The sequence that `unstamped_id` put into an id, or None for any other id."""
    if len(message_id) != _THREAD or not message_id.startswith(_UNSTAMPED):
        return None
    seq = 0
    for digit in message_id[-_SEQ:]:
        seq = seq * 32 + _DIGITS.index(digit)
    return seq
