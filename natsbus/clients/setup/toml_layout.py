"""Keeping a TOML file's comments and layout through an edit.

tomlkit counts a comment as part of the table before it, and drops it with that table. So only the code of its
output is used, and all comments, blank lines and line ends come from the user's own text.
"""

import re
from difflib import SequenceMatcher
from typing import NamedTuple

_STRINGS = (r'"""(?:\\.|[^\\])*?"{3,5}', r"'''.*?'{3,5}", r'"(?:\\.|[^"\\])*"', r"'[^']*'")
_STRING_OR_COMMENT = re.compile("|".join([*_STRINGS, r"(#[^\r\n]*)"]), re.DOTALL)


class _Line(NamedTuple):
    above: list[str]
    """The comments and blank lines between the last line of code and this one."""
    code: str
    rest: str
    """What follows the code: any comment, and the line's end."""


def with_code_of(edited: str, original: str) -> str:
    """The original text, with its code changed to that of the edited one."""
    newline = "\r\n" if "\r\n" in original else "\n"
    old = _lines(original, newline)
    new = [line.code for line in _lines(edited, newline)]
    matcher = SequenceMatcher(None, [line.code for line in old], new, autojunk=False)
    result: list[str] = []
    for _, start, end, first, last in matcher.get_opcodes():
        codes = new[first:last]
        if len(codes) == end - start:
            for line, code in zip(old[start:end], codes, strict=True):
                result += [*line.above, code + line.rest]
            continue
        for line in old[start:end]:
            result += _comments_of(line)
        if codes and codes[0].startswith("["):
            result += _take_earlier_comments(old[end])
        for code in codes:
            if code.startswith("[") and result:
                result.append(newline)
            result.append(code + newline)
    text = "".join(result)
    if original and not original.endswith("\n"):
        return text.removesuffix(newline)
    return text


def _lines(text: str, newline: str) -> list[_Line]:
    """The lines of code. An empty one stands for the end of the file."""
    if not text.endswith("\n") and text:
        text += newline
    bare = _STRING_OR_COMMENT.sub(lambda found: "" if found[1] else found[0], text)
    lines = []
    above: list[str] = []
    for whole, without_comment in zip(re.findall(r".*\n", text), bare.split("\n"), strict=False):
        code = without_comment.rstrip(" \t\r")
        if code:
            lines.append(_Line(above, code, whole.removeprefix(code)))
            above = []
        else:
            above.append(whole)
    return [*lines, _Line(above, "", "")]


def _comments_of(line: _Line) -> list[str]:
    """What stays of a line that goes. The blank line that set it off goes with it."""
    kept = list(line.above)
    if kept and kept[-1].isspace():
        kept.pop()
    if not line.rest.isspace():
        kept.append(line.rest.lstrip())
    return kept


def _take_earlier_comments(line: _Line) -> list[str]:
    """Make room for a new table before a line. Only the comments that stand right above the line stay with it."""
    count = len(line.above)
    if line.code:
        count = max((number for number, text in enumerate(line.above) if text.isspace()), default=0)
    earlier = line.above[:count]
    del line.above[:count]
    return earlier
