"""JSON that may have comments and trailing commas, edited so that every byte which need not change stays."""

import json
import re
from typing import Any, NamedTuple

_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_STRING_OR_COMMENT = re.compile(rf"{_STRING}|(//[^\r\n]*|/\*.*?\*/)", re.DOTALL)
_STRING_OR_TRAILING_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*[}}\]])", re.DOTALL)
_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder()


class _Member(NamedTuple):
    """Where one item of a list, or one pair of an object, stands in the container's text."""

    key: str | None
    start: int
    value_start: int
    end: int
    comma: int | None


class _Style(NamedTuple):
    indent: str
    newline: str
    margin: str = ""
    """The indentation of the line on which the value begins."""


def loads(text: str) -> Any:
    """Parse a text. One that holds only space and comments is an empty object. Raises ValueError."""
    plain = _blanked(_without_comments(text), _STRING_OR_TRAILING_COMMA)
    return json.loads(plain) if plain.strip() else {}


def is_empty(text: str) -> bool:
    return "".join(text.split()) in ("", "{}")


def edit(text: str, document: dict[str, Any]) -> str:
    """The text of an object, changed so that it means `document`."""
    first_indent = re.search(r'^[ \t]+(?=")', text, re.MULTILINE)
    style = _Style(first_indent[0] if first_indent else "  ", "\r\n" if "\r\n" in text else "\n")
    if not _without_comments(text).strip():
        if text and not text.endswith("\n"):
            text += style.newline
        text += "{}" + style.newline
    bare = _without_comments(text)
    start = bare.index("{")
    end = bare.rindex("}") + 1
    return text[:start] + _edited(text[start:end], document, style) + text[end:]


def _comments(text: str) -> list[str]:
    return [comment for comment in _STRING_OR_COMMENT.findall(text) if comment]


def _without_comments(text: str) -> str:
    return _blanked(text, _STRING_OR_COMMENT)


def _blanked(text: str, pattern: re.Pattern[str]) -> str:
    """Put spaces in place of what the pattern's group matches, so that every position and line number stays."""

    def blank(found: re.Match[str]) -> str:
        return re.sub(r"[^\n]", " ", found[0]) if found[1] else found[0]

    return pattern.sub(blank, text)


def _same(one: object, other: object) -> bool:
    """Unlike `==`, this tells true from 1, and takes NaN for itself."""
    return json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)


def _edited(source: str, new: object, style: _Style) -> str:
    old = loads(source)
    if _same(old, new):
        return source
    if isinstance(old, dict) and isinstance(new, dict):
        return _edited_object(source, old, new, style)
    if isinstance(old, list) and isinstance(new, list):
        return _edited_list(source, old, new, style)
    comments = [comment + style.newline + style.margin for comment in _comments(source)]
    return "".join(comments) + _written(new, style)


def _edited_object(source: str, old: dict[str, Any], new: dict[str, Any], style: _Style) -> str:
    keys = [str(member.key) for member in _members(source)]
    for position, key in reversed(list(enumerate(keys))):
        if key not in new:
            source = _remove(source, position, style)
        elif not _same(old[key], new[key]):
            source = _replace(source, position, new[key], style)
    for key, value in new.items():
        if key not in old:
            source = _append(source, f"{json.dumps(key, ensure_ascii=False)}: ", value, style)
    return source


def _edited_list(source: str, old: list[Any], new: list[Any], style: _Style) -> str:
    placed = 0
    for position, item in enumerate(old):
        if placed < len(new) and _same(item, new[placed]):
            placed += 1
        elif placed == len(new) or new[placed] in old[position + 1 :]:
            source = _remove(source, placed, style)
        else:
            source = _replace(source, placed, new[placed], style)
            placed += 1
    for item in new[placed:]:
        source = _append(source, "", item, style)
    return source


def _members(source: str) -> list[_Member]:
    """The members of the object or the list that `source` is."""
    bare = _without_comments(source)
    plain = _blanked(bare, _STRING_OR_TRAILING_COMMA)

    def next_token(position: int) -> int:
        space = _SPACE.match(bare, position)
        return space.end() if space else position

    members = []
    position = next_token(1)
    while position < len(source) - 1:
        start = position
        key = None
        if source.startswith("{"):
            key, position = _DECODER.raw_decode(plain, start)
            colon = next_token(position)
            position = next_token(colon + 1)
        _, end = _DECODER.raw_decode(plain, position)
        after = next_token(end)
        comma = after if bare[after] == "," else None
        members.append(_Member(key, start, position, end, comma))
        position = after if comma is None else next_token(comma + 1)
    return members


def _style_of(source: str, member: _Member, style: _Style) -> _Style:
    """The style for a member's value, whose margin is that of the member's line."""
    line_start = source.rfind("\n", 0, member.start) + 1
    if not line_start:
        return style
    line = source[line_start : member.start]
    return style._replace(margin=line[: len(line) - len(line.lstrip())])


def _written(value: object, style: _Style) -> str:
    text = json.dumps(value, indent=style.indent, ensure_ascii=False)
    return text.replace("\n", style.newline + style.margin)


def _replace(source: str, position: int, value: object, style: _Style) -> str:
    member = _members(source)[position]
    edited = _edited(source[member.value_start : member.end], value, _style_of(source, member, style))
    return source[: member.value_start] + edited + source[member.end :]


def _append(source: str, label: str, value: object, style: _Style) -> str:
    """Add a last member, after any comment that follows the one before it."""
    members = _members(source)
    content = source[:-1].rstrip()
    closing = source[len(content) :]
    inner = style._replace(margin=style.margin + style.indent)
    if members and "\n" in source[: members[-1].start]:
        inner = _style_of(source, members[-1], style)

    is_one_line = bool(members) and "\n" not in source
    if is_one_line and not (value and isinstance(value, dict)):
        added = f" {label}{json.dumps(value, ensure_ascii=False)}"
    else:
        added = f"{inner.newline}{inner.margin}{label}{_written(value, inner)}"

    if not members:
        if "\n" not in closing:
            closing = style.newline + style.margin + source[-1]
        return content + added + closing
    last = members[-1]
    if last.comma is not None:
        return f"{content}{added},{closing}"
    return f"{content[: last.end]},{content[last.end :]}{added}{closing}"


def _remove(source: str, position: int, style: _Style) -> str:
    """Take out a member with its comma and the space before it. Comments within it stay."""
    members = _members(source)
    member = members[position]
    end = member.end if member.comma is None else member.comma + 1
    head = source[: member.start].rstrip()
    tail = source[end:]
    if member.comma is None and position > 0:
        comma = members[position - 1].comma
        assert comma is not None
        head = head[:comma] + head[comma + 1 :]

    line_break = style.newline + _style_of(source, member, style).margin
    for comment in _comments(source[member.start : end]):
        head += line_break + comment
    would_be_commented_out = _without_comments(head + "x").endswith(" ") and not re.match(r"[ \t]*\r?\n", tail)
    if would_be_commented_out:
        head += line_break
    if not (head + tail)[1:-1].strip():
        return source[0] + source[-1]
    return head + tail
