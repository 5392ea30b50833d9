"""Whether two globs could name the same file, decided without looking at any folder."""

import re
import string
import unicodedata
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

from natsbus.errors import Refused
from natsbus.model.text import quoted

MAX_GLOB = 400
MAX_GLOBS = 200

_TOKEN = re.compile(r"\[!?[^\]!][^\]]*\]|.", re.DOTALL)
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_WILD = re.compile(r"[*?\[]")


def wild(text: str) -> bool:
    return _WILD.search(text) is not None


def expand(typed: Sequence[str]) -> list[str]:
    """Check globs, and spell out each `{a,b}`."""
    for glob in typed:
        if not glob.strip() or len(glob) > MAX_GLOB or not glob.isprintable():
            raise Refused(f"{quoted(glob)} is not a glob. Use one line of up to {MAX_GLOB} characters, like src/**.")
    done, rest = list[str](), [glob.strip() for glob in reversed(typed)]
    while rest:
        if len(done) + len(rest) > MAX_GLOBS:
            raise Refused(f"That is over {MAX_GLOBS} globs. Reserve their folder, or quote the glob.")
        glob = rest.pop()
        if match := _BRACES.search(glob):
            rest += [glob[: match.start()] + choice + glob[match.end() :] for choice in reversed(match[1].split(","))]
        else:
            done.append(glob)
    return done


def overlap(one: str, other: str) -> bool:
    return _meet(_parts(one), _parts(other), "**", _names_meet)


def covers(glob: str, path: str) -> bool:
    """The path is taken literally, whatever characters it has."""
    names = [f"/{name}" for name in _fold(path).split("/")]
    return _meet(_parts(glob), names, "**", lambda part, name: part == name[1:] or fnmatchcase(name[1:], part))


def _fold(text: str) -> str:
    # As a Mac compares names. Elsewhere that errs towards a conflict.
    return unicodedata.normalize("NFC", text).lower()


@lru_cache(4096)
def _parts(glob: str) -> tuple[str, ...]:
    """A final `*` names folders too, and so what is in them."""
    parts = tuple(_fold(glob).split("/"))
    return (*parts, "**") if parts[-1] == "*" else parts


def _meet(one: Sequence[str], other: Sequence[str], star: str, agree: Callable[[str, str], bool]) -> bool:
    """Whether some sequence fits both patterns, in which `star` stands for any run of items."""
    seen, places = set(), [(0, 0)]
    while places:
        i, j = place = places.pop()
        if place in seen or i > len(one) or j > len(other):
            continue
        seen.add(place)
        left, right = one[i] if i < len(one) else None, other[j] if j < len(other) else None
        if left is None and right is None:
            return True
        if star in (left, right):
            places += [(i + 1, j), (i, j + 1)]
        elif left is not None and right is not None and agree(left, right):
            places.append((i + 1, j + 1))
    return False


def _names_meet(one: str, other: str) -> bool:
    if not (wild(one) or wild(other)):
        return one == other
    return any(_meet(a, b, "*", _characters_meet) for a in _readings(one) for b in _readings(other))


def _readings(name: str) -> set[tuple[str, ...]]:
    """`[id]` is a choice of characters to a shell, and a folder's name to a web framework."""
    return {tuple(_TOKEN.findall(name)), tuple(name)}


@lru_cache(4096)
def _characters_meet(one: str, other: str) -> bool:
    if len(one) == len(other) == 1:
        return one == other or "?" in (one, other)
    candidates = {*one, *other, *string.ascii_lowercase, *string.digits, *"._-"}
    return any(fnmatchcase(character, one) and fnmatchcase(character, other) for character in candidates)
