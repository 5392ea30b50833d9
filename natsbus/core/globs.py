"""Whether two globs could name the same file, decided without looking at any folder."""

import re
import string
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase, translate
from functools import lru_cache
from itertools import accumulate, product

from natsbus.core.errors import Refused
from natsbus.core.text import quoted

MAX_GLOB = 400
MAX_GLOBS = 200

_TOKEN = re.compile(r"\[!?[^\]!][^\]]*\]|.", re.DOTALL)
"""One place in a name: a class such as `[a-z]`, or any single character."""
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_WILD = re.compile(r"[*?\[]")
_NOT_LITERAL = re.compile(r"\[.*\]|[*?]", re.DOTALL)
"""The wildcards of a name. All from its first bracket to its last is taken for one, however the brackets pair."""
_FEW = 16
"""So few paths are tried one by one faster than a pattern is compiled."""


def wild(text: str) -> bool:
    """Whether the text has a wildcard."""
    return _WILD.search(text) is not None


def expand(typed: Sequence[str]) -> list[str]:
    """Check globs, and spell out each `{a,b}`."""
    for glob in typed:
        if not glob.strip() or len(glob) > MAX_GLOB or not glob.isprintable():
            raise Refused(f"{quoted(glob)} is not a glob. Use one line of up to {MAX_GLOB} characters, like src/**.")
    done: list[str] = []
    # This is a stack, so it is filled in reverse to keep the order.
    rest = [glob.strip() for glob in reversed(typed)]
    while rest:
        if len(done) + len(rest) > MAX_GLOBS:
            raise Refused(f"That is over {MAX_GLOBS} globs. Reserve their folder, or quote the glob.")
        glob = rest.pop()
        braces = _BRACES.search(glob)
        if braces:
            before = glob[: braces.start()]
            after = glob[braces.end() :]
            choices = braces[1].split(",")
            rest += [before + choice + after for choice in reversed(choices)]
        else:
            done.append(glob)
    return done


def overlap(one: str, other: str) -> bool:
    """Whether some path fits both globs."""
    return _meet(_parts(one), _parts(other), "**", _names_meet)


def covers(glob: str, path: str) -> bool:
    """Whether the path fits the glob. The path is taken literally, whatever characters it has."""

    def fits(part: str, marked: str) -> bool:
        name = marked.removeprefix("/")
        return part == name or (wild(part) and fnmatchcase(name, part))

    # The slash before each name keeps a file that is called `**` from passing for the wildcard.
    marked_names = [f"/{name}" for name in _fold(path).split("/")]
    return _meet(_parts(glob), marked_names, "**", fits)


def covering(globs: Sequence[str], paths: Sequence[str]) -> list[list[int]]:
    """For each path, the positions of the globs that cover it.

    `covers` is too slow for every pair of a large commit, so cheap tests first rule out most of them.
    """
    searched = _Paths([_fold(path) for path in paths])
    found: list[list[int]] = [[] for _ in paths]
    for position, glob in enumerate(globs):
        for index in _candidates(glob, searched):
            if covers(glob, paths[index]):
                found[index].append(position)
    return found


class _Paths:
    """Paths in one string, which is searched far faster than each of them in turn."""

    def __init__(self, folded: Sequence[str]) -> None:
        self.folded = folded
        self.text = "\0".join(folded)
        self._ends = list(accumulate(len(path) + 1 for path in folded))

    def having(self, piece: str) -> list[int]:
        positions = []
        start = 0
        while (found := self.text.find(piece, start)) >= 0 and self._ends:
            position = bisect_right(self._ends, found)
            positions.append(position)
            start = self._ends[position]
        return positions


def _candidates(glob: str, paths: _Paths) -> Sequence[int]:
    """The positions of the paths that have all the plain text of a glob, and a last name that fits its last part."""
    folded = paths.folded
    parts = _parts(glob)
    pieces = {piece for part in parts for piece in _NOT_LITERAL.split(part) if piece}
    rarest, *others = sorted(pieces, key=paths.text.count) or [""]
    kept = paths.having(rarest)
    for piece in others:
        kept = [index for index in kept if piece in folded[index]]
    if len(kept) <= _FEW:
        return kept
    last = parts[-1]
    fits = re.compile(f"{re.escape(last)}|{translate(last)}").fullmatch
    return [index for index in kept if fits(folded[index].rpartition("/")[2])]


def _fold(text: str) -> str:
    """Spell a name as a Mac compares it. On other systems that can find a conflict too many, but never miss one."""
    return unicodedata.normalize("NFC", text).lower()


@lru_cache(4096)
def _parts(glob: str) -> tuple[str, ...]:
    """Split a glob at its slashes. A final `*` matches folders too, and so it covers what is in them."""
    parts = tuple(_fold(glob).split("/"))
    if parts[-1] == "*":
        return (*parts, "**")
    return parts


def _meet(one: Sequence[str], other: Sequence[str], star: str, agree: Callable[[str, str], bool]) -> bool:
    """Whether some sequence fits both patterns, in which `star` stands for any run of items.

    It searches through places. A place is a pair of positions up to which the two patterns can agree.
    """
    seen = set()
    places = [(0, 0)]
    while places:
        place = places.pop()
        i, j = place
        if place in seen or i > len(one) or j > len(other):
            continue
        seen.add(place)
        left = one[i] if i < len(one) else None
        right = other[j] if j < len(other) else None
        if left is None and right is None:
            return True
        if star in (left, right):
            # Either the star ends here, or it takes in the other pattern's item.
            places += [(i + 1, j), (i, j + 1)]
        elif left is not None and right is not None and agree(left, right):
            places.append((i + 1, j + 1))
    return False


def _names_meet(one: str, other: str) -> bool:
    if not (wild(one) or wild(other)):
        return one == other
    pairs = product(_readings(one), _readings(other))
    return any(_meet(left, right, "*", _characters_meet) for left, right in pairs)


def _readings(name: str) -> set[tuple[str, ...]]:
    """Both ways to read a name: `[id]` is a choice of characters to a shell, and plain text to a web framework."""
    return {tuple(_TOKEN.findall(name)), tuple(name)}


@lru_cache(4096)
def _characters_meet(one: str, other: str) -> bool:
    """Whether some character fits both tokens. A class is tried with its own characters and the common ones."""
    if len(one) == len(other) == 1:
        return one == other or "?" in (one, other)
    candidates = {*one, *other, *string.ascii_lowercase, *string.digits, *"._-"}
    return any(fnmatchcase(character, one) and fnmatchcase(character, other) for character in candidates)
