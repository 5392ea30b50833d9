"""Showing other people's text so that it stays text."""

import re
from collections.abc import Iterable

# Control characters, line separators and the overrides of writing direction.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text with its lines and tabs, and with escapes in place of what would steer a terminal."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", " ")


def cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def quoted(value: object) -> str:
    """A bad value, fit for an error message."""
    return f"'{one_line(cut(str(value), 80))}'"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def suggestion(typed: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest names, or else the first few."""
    from difflib import get_close_matches

    names = sorted(known)
    if near := get_close_matches(typed, names):
        return f" Did you mean {' or '.join(near)}?"
    return f" Known: {', '.join(names[:12])}." if names else ""
