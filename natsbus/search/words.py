"""Text as the index holds it, and queries in which nothing is syntax."""

import re
import unicodedata
from collections import Counter

from natsbus.errors import Refused
from natsbus.model.message import Envelope

MAX_QUERY = 1000
_SIMILAR_TEXT = 20_000
_SIMILAR_WORDS = 64
_LEAD_IN = 60
_BLOCK = 4000

_ACCENTS = re.compile("[\u0300-\u036f]")
_STROKES = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "\u0131": "i", "æ": "ae", "œ": "oe"})
_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff]")
_NOT_TEXT = re.compile("[\x00\ud800-\udfff]")
_PIECE = re.compile(rf"\S{{1,{_LEAD_IN}}}")
_WORD = re.compile(r"[^\W_]+")


def plain(text: str) -> str:
    """Without case and accents. Chinese and Japanese have no spaces, so each character becomes a word."""
    text = _NOT_TEXT.sub(" ", text)
    if text.isascii():
        return text.lower()
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold()).translate(_STROKES)
    return _UNSPACED.sub(r" \g<0> ", unicodedata.normalize("NFC", bare))


def _leaves(value: object) -> list[str]:
    if isinstance(value, dict):
        return [leaf for pair in value.items() for leaf in _leaves(pair)]
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in _leaves(item)]
    return [] if value is None else [str(value)]


def body(message: Envelope) -> str:
    """All that a message says: its text, intent, details, references and files."""
    files = [(file["name"], file["content"]) for file in message.files]
    details = {
        key: value for key, value in (message.details or {}).items() if not (message.imported and key == "imported")
    }
    return "\n".join(_leaves([message.summary, message.intent, details, message.context_refs, files]))


def _phrase(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def all_of(query: str) -> str:
    """An FTS5 query for every word, where `sync.py` is two words in a row. Empty if it is all punctuation."""
    if len(query) > MAX_QUERY:
        raise Refused(f"A query holds at most {MAX_QUERY} characters. Give a few distinctive words.")
    return " ".join(_phrase(part) for part in dict.fromkeys(map(plain, query.split())) if _WORD.search(part))


def any_of(text: str) -> str:
    """An FTS5 query for any of a text's words. Of a long text, it keeps those that it uses most."""
    counts = Counter(_WORD.findall(plain(text[:_SIMILAR_TEXT])))
    telling = sorted(counts, key=lambda word: -counts[word] * min(len(word), 8))
    return " OR ".join(map(_phrase, telling[:_SIMILAR_WORDS]))


def excerpt(text: str, query: str, length: int) -> str:
    """About `length` characters from just before the first word that was searched for."""
    if len(text) <= length:
        return text
    # The index matches stems, so the ending of a long word may differ.
    stems = [word[: max(len(word) - 3, 5)] for word in _WORD.findall(plain(query))] or query.split()
    pattern = re.compile("|".join(rf"(?<![^\W_]){re.escape(stem)}" for stem in stems))
    # Folding moves characters, so the place is found in the original: first the block, then the word.
    blocks = range(0, len(text), _BLOCK)
    block = next((start for start in blocks if pattern.search(plain(text[start : start + _BLOCK + _LEAD_IN]))), 0)
    pieces = _PIECE.finditer(text, block, block + _BLOCK + _LEAD_IN)
    found = next((piece.start() for piece in pieces if pattern.search(plain(piece[0]))), block)
    start = max(min(found - _LEAD_IN, len(text) - length), 0)
    return ("…" if start else "") + text[start : start + length] + ("…" if start + length < len(text) else "")
