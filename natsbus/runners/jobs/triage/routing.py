"""Choosing a project from the file paths in a text."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from natsbus.core.address import fold
from natsbus.core.caller import Caller
from natsbus.core.errors import NotFound, Refused
from natsbus.core.roster import Rule
from natsbus.core.text import listed
from natsbus.home.identity import real_folder, rule_for

MAX_PATHS = 50
MAX_FILES = 20_000
"""How many of a project's files are looked through for a partial path."""

_ROUTED_TEXT = 100_000
_URL = re.compile(r"\b(?!file:)[a-z]{2,10}://\S+")
_WORD = re.compile(r"""["'`](~?/[^"'`\n\0]{1,1000})["'`]|([\w~./@+-]+)""")
_PATH = re.compile(r".*[\w.]/.*|/\w.*|.*\w\.[A-Za-z]\w{0,7}")
_NOT_SOURCE = frozenset(("node_modules", "__pycache__", "venv", "target", "build", "dist"))


class ProjectMatch(NamedTuple):
    project: str
    paths: list[str]


def paths_in(text: str) -> list[str]:
    """What looks like a path. One with spaces counts if it is absolute and in quotes, as in a traceback."""
    without_urls = _URL.sub(" ", text[:_ROUTED_TEXT])
    words = [in_quotes or bare.rstrip(".") for in_quotes, bare in _WORD.findall(without_urls)]
    paths = [word for word in words if len(word) <= 1000 and _PATH.fullmatch(word)]
    distinct = list(dict.fromkeys(paths))
    return distinct[:MAX_PATHS]


def route(caller: Caller, rules: tuple[Rule, ...], text: str) -> ProjectMatch:
    """Choose the one project that holds all of a text's paths. A path that no project holds is ignored."""
    projects = _Projects(caller, rules)
    held = {}
    for path in paths_in(text):
        owners = projects.holding(path)
        if owners:
            held[path] = owners
    if not held:
        raise NotFound("No file path in the text belongs to a registered project. Name the recipient with --to.")
    common = set.intersection(*held.values())
    if len(common) != 1:
        evidence = [f"{path} is in {' and '.join(sorted(owners))}" for path, owners in held.items()]
        raise Refused(f"The project is ambiguous: {listed(evidence, 5, '; ')}. Choose one with --to.")
    return ProjectMatch(common.pop(), list(held))


class _Projects:
    """The registered folders. Each is listed at most once, and only if a partial path calls for it."""

    def __init__(self, caller: Caller, rules: tuple[Rule, ...]) -> None:
        self._caller = caller
        self._rules = rules
        self._folders = {real_folder(caller, rule.pattern): rule.agent for rule in rules}
        self._listings: dict[Path, list[str]] = {}

    def holding(self, path: str) -> set[str]:
        """The projects that a path may belong to, by the surest reading of it that fits any."""
        if path.startswith(("/", "~")):
            return self._owners([real_folder(self._caller, path)])
        existing = [folder / path for folder in self._folders if os.path.lexists(folder / path)]
        if existing:
            return self._owners(existing)
        named = self._named_by(path)
        if named:
            return named
        return self._owners(self._files_ending_in(path))

    def _named_by(self, path: str) -> set[str]:
        """The projects whose name, or whose folder's name, is the first part of a path."""
        first, slash, _ = path.partition("/")
        if not slash:
            return set()
        return {agent for folder, agent in self._folders.items() if fold(first) in (agent, fold(folder.name))}

    def _files_ending_in(self, path: str) -> list[Path]:
        ending = "/" + path.removeprefix("./")
        return [Path(file) for folder in self._folders for file in self._listing(folder) if file.endswith(ending)]

    def _listing(self, folder: Path) -> list[str]:
        if folder not in self._listings:
            self._listings[folder] = list(islice(_files(folder), MAX_FILES))
        return self._listings[folder]

    def _owners(self, places: list[Path]) -> set[str]:
        rules = [rule_for(self._caller, self._rules, real_folder(self._caller, place)) for place in places]
        return {rule.agent for rule in rules if rule}


def _files(folder: Path) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _NOT_SOURCE)
        yield from (f"{parent}/{name}" for name in names)
