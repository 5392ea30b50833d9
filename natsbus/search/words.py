"""Text as the index holds it, and queries in which nothing is syntax."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from natsbus.core.errors import Refused
from natsbus.core.message import Envelope
from natsbus.core.text import in_pieces

MAX_QUERY = 1000
_SIMILAR_TEXT = 20_000
_SIMILAR_WORDS = 64
_LEAD_IN = 60
_BLOCK = 4000
_MOST_VALUES = 50_000
"""How many values of a message's details and references count. A million would hold up the node."""

_ACCENTS = re.compile("[\u0300-\u036f]")
_STROKES = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "\u0131": "i", "æ": "ae", "œ": "oe"})
_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff]")
_NOT_TEXT = re.compile("[\x00\ud800-\udfff]")
_PIECE = re.compile(rf"\S{{1,{_LEAD_IN}}}")
_WORD = re.compile(r"[^\W_]+")
_WORD_WITH_ACCENTS = re.compile(r"([\u3040-\u30ff\u3400-\u9fff]|(?:[^\W_\u3040-\u30ff\u3400-\u9fff]|[\u0300-\u036f])+)")


def plain(text: str) -> str:
    """The text without case and accents. Chinese and Japanese have no spaces, so each character becomes a word."""
    return "".join(map(_plain_piece, in_pieces(text)))


def _plain_piece(text: str) -> str:
    text = _NOT_TEXT.sub(" ", text)
    if text.isascii():
        return text.lower()
    decomposed = unicodedata.normalize("NFKD", text).casefold()
    bare = _ACCENTS.sub("", decomposed).translate(_STROKES)
    return _UNSPACED.sub(r" \g<0> ", unicodedata.normalize("NFC", bare))


def _leaves(value: object) -> Iterator[str]:
    """Every key and plain value inside nested data, as text."""
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        for item in value[:_MOST_VALUES]:
            yield from _leaves(item)
    elif value is not None:
        yield str(value)


def body(message: Envelope) -> str:
    """All that a message says: its text, intent, details, references and files."""
    files = [(file["name"], file["content"]) for file in message.files]
    details = dict(message.details or {})
    if message.imported:
        details.pop("imported", None)  # The older tool's own fields are no part of what was said.
    data = islice(_leaves([details, message.context_refs]), _MOST_VALUES)
    return "\n".join([*_leaves([message.summary, message.intent]), *data, *_leaves(files)])


def _phrase(text: str) -> str:
    """Quote a text, so that FTS5 takes none of it for syntax."""
    return '"' + text.replace('"', '""') + '"'


def terms(query: str) -> list[str]:
    """An FTS5 query for each distinct word, where `sync.py` is two words in a row. Bare punctuation gives none."""
    if len(query) > MAX_QUERY:
        raise Refused(f"A query holds at most {MAX_QUERY} characters. Give a few distinctive words.")
    distinct = dict.fromkeys(plain(part) for part in query.split())
    return [_phrase(part) for part in distinct if _WORD.search(part)]


def all_of(query: str) -> str:
    """An FTS5 query for every word. It is empty if the query is all punctuation."""
    return " ".join(terms(query))


def any_of(text: str) -> str:
    """An FTS5 query for any of a text's words. Of a long text, it keeps the frequent and the long ones."""
    counts = Counter(_WORD.findall(plain(text[:_SIMILAR_TEXT])))

    def weight(word: str) -> int:
        return counts[word] * min(len(word), 8)

    telling = sorted(counts, key=weight, reverse=True)[:_SIMILAR_WORDS]
    return " OR ".join(_phrase(word) for word in telling)


def excerpt(text: str, query: str, length: int) -> str:
    """About `length` characters from just before the first word that was searched for."""
    if len(text) <= length:
        return text
    found = _first_place(text, _stems(query))
    start = max(min(found - _LEAD_IN, len(text) - length), 0)
    shown = text[start : start + length]
    if start > 0:
        shown = "…" + shown
    if start + length < len(text):
        shown += "…"
    return shown


def marked(text: str, query: str) -> list[str]:
    """A text in parts, of which every second one is a word that was searched for."""
    stems = _stems(query)
    parts = [""]
    for part in _WORD_WITH_ACCENTS.split(text):
        if query.strip() and stems.search(plain(part)):
            parts += [part, ""]
        else:
            parts[-1] += part
    return parts


def _stems(query: str) -> re.Pattern[str]:
    """A pattern for the start of any word of a query. The index ignores endings, so those are left off."""
    stems = [word[: max(len(word) - 3, 5)] for word in _WORD.findall(plain(query))]
    if not stems:
        stems = query.split()
    return re.compile("|".join(rf"(?<![^\W_]){re.escape(stem)}" for stem in stems))


def _first_place(text: str, pattern: re.Pattern[str]) -> int:
    """Where in a text the pattern first matches its plain form, or else the start.

    Making a text plain moves its characters, so the place is narrowed down in the original: first the block,
    then the word.
    """

    def matches(part: str) -> bool:
        return pattern.search(plain(part)) is not None

    span = _BLOCK + _LEAD_IN  # Blocks overlap, so that no word is lost between two.
    blocks = range(0, len(text), _BLOCK)
    block = next((start for start in blocks if matches(text[start : start + span])), 0)
    pieces = _PIECE.finditer(text, block, block + span)
    return next((piece.start() for piece in pieces if matches(piece[0])), block)
