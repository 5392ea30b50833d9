"""A message's Markdown as HTML that cannot act: no raw tags, no images, and links only to the web and to mail."""

import re
from collections.abc import Sequence
from functools import lru_cache
from html import escape
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from natsbus.core.text import printable

# A lexer runs regular expressions, which hold up the whole node. So only these languages are coloured,
# and only in blocks of modest size.
_LANGUAGES = re.compile(
    r"bash|sh|shell|zsh|console|c|cpp|csharp|css|diff|dockerfile|go|html|ini|java|javascript|js|jsx|json|kotlin|make"
    r"|php|py|python|pytb|rb|ruby|rs|rust|sql|swift|toml|ts|tsx|typescript|xml|yaml|yml"
)
_LONGEST_COLOURED = 8000
_LONGEST_COLOURED_LINE = 400
_LINES_AT_ONCE = 100
_LINK = re.compile(r"(https?://|mailto:)", re.IGNORECASE)
_URL_OR_MENTION = re.compile(r"(?P<url>https?://[^\s<>\"]+)|(?<![\w/])@\w[\w-]*")
_OPENING = {")": "(", "]": "["}
_FENCE = re.compile(r"^ {0,3}(`{3,}|~{3,})(.*)$", re.MULTILINE)
_STARS_OF_CODE = re.compile(
    r"""
      (?<=/) \*+                                  # src/*
    | \*+ (?= / | \.[a-zA-Z0-9{\[*] )             # **/x and *.py
    | (?<=[a-zA-Z0-9_]) \*+ (?=[a-zA-Z0-9_])      # test_*_slow and 2*3
    | (?<=[(\["']) \*+ (?=[)\]"'])                # count(*)
    """,
    re.VERBOSE,
)
_FORMATTER = HtmlFormatter(nowrap=True, classprefix="t-")


def _colour(code: str, language: str, _attributes: str = "") -> str:
    language = language.lower()
    if not _is_modest(code) or not _LANGUAGES.fullmatch(language):
        return escape(code)
    lexer = get_lexer_by_name(language, stripnl=False)
    return highlight(code, lexer, _FORMATTER)


def _is_modest(code: str) -> bool:
    if len(code) > _LONGEST_COLOURED:
        return False
    return all(len(line) <= _LONGEST_COLOURED_LINE for line in code.split("\n"))


def _anchor(url: str) -> str:
    return f'<a href="{escape(url)}" title="{escape(url)}" target="_blank" rel="noopener noreferrer">'


def _without_punctuation(url: str) -> str:
    """A bracket at the end belongs to the address only if it was opened there."""
    unopened = {closing: url.count(closing) - url.count(opening) for closing, opening in _OPENING.items()}
    end = len(url)
    while url[end - 1] in ".,;:!?'" or unopened.get(url[end - 1], 0) > 0:
        end -= 1
        if url[end] in unopened:
            unopened[url[end]] -= 1
    return url[:end]


class _Renderer(RendererHTML):
    def link_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        env["linked"] = True
        return _anchor(str(tokens[idx].attrs["href"]))

    def link_close(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        env["linked"] = False
        return "</a>"

    def text(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        """Bare addresses become links, and mentions stand out."""
        text = tokens[idx].content
        if env.get("linked"):
            return escape(text)
        parts = []
        done = 0
        for match in _URL_OR_MENTION.finditer(text):
            parts.append(escape(text[done : match.start()]))
            if match["url"]:
                url = _without_punctuation(match[0])
                parts.append(f"{_anchor(url)}{escape(url)}</a>{escape(match[0][len(url) :])}")
            else:
                parts.append(f'<span class="mention">{escape(match[0])}</span>')
            done = match.end()
        parts.append(escape(text[done:]))
        return "".join(parts)

    def strong_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        """Among programmers `__init__.py` is a file, not emphasis."""
        if tokens[idx].markup == "__":
            return "__"
        return self.renderToken(tokens, idx, options, env)

    strong_close = strong_open

    def td_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        """A cell is aligned by a class, because the page's security policy allows no style attribute."""
        cell = tokens[idx]
        side = str(cell.attrs.get("style", "left")).removeprefix("text-align:")
        return f'<{cell.tag} class="{side}">'

    th_open = td_open


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return _LINK.match(url) is not None


def _literal_stars(state: StateInline, silent: bool) -> bool:
    """Keep the stars of a glob or a product, which Markdown would pair up as emphasis."""
    stars = _STARS_OF_CODE.match(state.src, state.pos, state.posMax)
    if not stars:
        return False
    if not silent:
        state.pending += stars[0]
    state.pos = stars.end()
    return True


def _parser(*disabled: str) -> MarkdownIt:
    options = {"html": False, "breaks": True, "highlight": _colour, "maxNesting": 20}
    parser = _Markdown("js-default", options, renderer_cls=_Renderer)
    parser.inline.ruler.before("emphasis", "literal_stars", _literal_stars)
    return parser.disable(["image", "reference", *disabled])


_MARKDOWN = _parser()
_TABLELESS = _parser("table")


def end_of_piece(text: str, start: int, length: int) -> int:
    """Where to end a piece of up to `length` characters: after a paragraph, else a line, else a word."""
    end = start + length
    if end >= len(text):
        return len(text)
    for gap in ("\n\n", "\n", " "):
        place = text.rfind(gap, start + length // 2, end)
        if place >= 0:
            return place + len(gap)
    return end


def open_fence(text: str, place: int) -> str:
    """The line that opened the block of code in which a place lies, if it lies in one."""
    opening = None
    for fence in _FENCE.finditer(text, 0, place):
        if opening is None:
            opening = fence
        elif fence[1].startswith(opening[1]) and not fence[2].strip():
            opening = None
    return f"{opening[0][:100]}\n" if opening else ""


@lru_cache(512)
def markdown(text: str) -> str:
    """Render a message's text, as HTML whose size stays in proportion to it.

    Two features could blow it up. Each use of a link reference repeats its address, so those are always off.
    A table pads its short rows, so tables are off if there could be more cells than the text has characters.
    """
    lines = text.split("\n")
    most_columns = max(line.count("|") for line in lines)
    most_cells = len(lines) * most_columns
    parser = _MARKDOWN if most_cells <= len(text) else _TABLELESS
    return str(parser.render(printable(text)))


@lru_cache(128)
def code(text: str, language: str) -> str:
    """Render a block of code, in colour if the language is a known one."""
    coloured = _colour(printable(text), language)
    return f"<pre><code>{coloured}</code></pre>"


def code_lines(lines: list[str], language: str) -> list[str]:
    """Render lines of code, each by itself. A long run is coloured in parts of modest size."""
    rendered = []
    for start in range(0, len(lines), _LINES_AT_ONCE):
        part = [printable(line) for line in lines[start : start + _LINES_AT_ONCE]]
        rendered += _colour("\n".join(part) + "\n", language).split("\n")[: len(part)]
    return rendered
