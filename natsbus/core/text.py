"""Showing other people's text so that it stays text."""

import re
from collections.abc import Iterable, Iterator, Sequence

_PIECE = 65_536

# Control characters, line separators and the overrides of writing direction.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_TERMINAL_CODES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-9A-B]|[78=>])")


def printable(text: str) -> str:
    """The text with its lines and tabs, and with escapes in place of what would steer a terminal."""
    return _UNSAFE.sub(_escape, text.replace("\r\n", "\n"))


def as_on_screen(output: str) -> str:
    """A program's output without its colours, and with only the last state of each line that it has redrawn."""
    lines = _TERMINAL_CODES.sub("", output).split("\n")
    return printable("\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines))


def _escape(match: re.Match[str]) -> str:
    return ascii(match[0]).strip("'")


def one_line(text: str) -> str:
    """Like `printable`, and with the line breaks escaped too."""
    return printable(text).replace("\n", "\\n").replace("\t", " ")


def cut(text: str, length: int) -> str:
    """At most `length` characters of the text, the last of them `…` if any were left out."""
    if len(text) <= length:
        return text
    return text[: length - 1] + "…"


def quoted(value: object) -> str:
    """A bad value, fit for an error message."""
    return f"'{one_line(cut(str(value), 80))}'"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def listed(items: Sequence[str], most: int, separator: str = ", ") -> str:
    """The first `most` items, and how many were left out."""
    shown = separator.join(items[:most])
    if len(items) <= most:
        return shown
    return f"{shown}{separator}and {len(items) - most} more"


def offer(choices: Sequence[str]) -> str:
    """A question's choices, to stand after its text."""
    return f"[{' | '.join(choices)}]"


def suggestion(typed: str, known: Iterable[str]) -> str:
    """A sentence to append to an error. It offers the nearest names, or else the first few."""
    from difflib import get_close_matches

    names = sorted(known)
    if not names:
        return ""
    near = get_close_matches(typed, names)
    if near:
        return f" Did you mean {' or '.join(near)}?"
    return f" Known: {listed(names, 12)}."


def in_pieces(text: str) -> Iterator[str]:
    """A long text in runs of whole lines. Working on all of it at once would take many times its size."""
    start = 0
    while start < len(text):
        end = text.find("\n", start + _PIECE) + 1 or len(text)
        yield text[start:end]
        start = end
