"""A message's Markdown as HTML that cannot act: no raw tags, no images, and links only to the web and to mail."""

import re
from collections.abc import Sequence
from functools import lru_cache
from html import escape
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from natsbus.model.text import printable

# A lexer is regular expressions, which hold up the whole node while they run: so only these, on modest input.
_LANGUAGES = re.compile(
    r"bash|sh|shell|zsh|console|c|cpp|csharp|css|diff|dockerfile|go|html|ini|java|javascript|js|jsx|json|kotlin|make"
    r"|php|py|python|pytb|rb|ruby|rs|rust|sql|swift|toml|ts|tsx|typescript|xml|yaml|yml"
)
_COLOURED = 8000
_COLOURED_LINE = 400
_LINK = re.compile(r"(https?://|mailto:)", re.IGNORECASE)
_BARE = re.compile(r"(?P<url>https?://[^\s<>\"]*[^\s<>\".,;:!?)\]'])|(?<![\w/])@\w[\w-]*")
_FORMATTER = HtmlFormatter(nowrap=True, classprefix="t-")


def _colour(code: str, language: str, _: str = "") -> str:
    modest = len(code) <= _COLOURED and all(len(line) <= _COLOURED_LINE for line in code.split("\n"))
    if not modest or not _LANGUAGES.fullmatch(language.lower()):
        return escape(code)
    return highlight(code, get_lexer_by_name(language.lower(), stripnl=False), _FORMATTER)


def _anchor(url: str) -> str:
    return f'<a href="{escape(url)}" title="{escape(url)}" target="_blank" rel="noopener noreferrer">'


class _Renderer(RendererHTML):
    def link_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        env["linked"] = True
        return _anchor(str(tokens[idx].attrs["href"]))

    def link_close(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        env["linked"] = False
        return "</a>"

    def text(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        """Bare addresses become links, and mentions stand out."""
        text, parts, done = tokens[idx].content, [], 0
        for match in () if env.get("linked") else _BARE.finditer(text):
            opening, closing = (_anchor(match[0]), "</a>") if match["url"] else ('<span class="mention">', "</span>")
            parts += [escape(text[done : match.start()]), opening, escape(match[0]), closing]
            done = match.end()
        return "".join(parts) + escape(text[done:])

    def strong_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        """Among programmers `__init__.py` is a file, not emphasis."""
        return "__" if tokens[idx].markup == "__" else self.renderToken(tokens, idx, options, env)

    strong_close = strong_open

    def td_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        """The page's policy allows no style attribute."""
        side = str(tokens[idx].attrs.get("style", "left")).removeprefix("text-align:")
        return f'<{tokens[idx].tag} class="{side}">'

    th_open = td_open


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return _LINK.match(url) is not None


_OPTIONS = {"html": False, "breaks": True, "highlight": _colour, "maxNesting": 20}
_MARKDOWN = _Markdown("js-default", _OPTIONS, renderer_cls=_Renderer).disable(["image", "reference"])
_TABLELESS = _Markdown("js-default", _OPTIONS, renderer_cls=_Renderer).disable(["image", "reference", "table"])


@lru_cache(512)
def markdown(text: str) -> str:
    """The HTML stays in proportion to the text: a reference repeats its address, and a table pads its short rows."""
    lines = text.split("\n")
    cells = len(lines) * max(line.count("|") for line in lines)
    return str((_MARKDOWN if cells <= len(text) else _TABLELESS).render(printable(text)))


@lru_cache(128)
def code(text: str, language: str) -> str:
    return f"<pre><code>{_colour(printable(text), language)}</code></pre>"
