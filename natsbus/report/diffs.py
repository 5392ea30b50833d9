"""What a task has changed, file by file. These calls block."""

import re
from typing import NamedTuple

from natsbus.core.views import View
from natsbus.report.facts import Commits
from natsbus.runners.git.command import Git

# No program that the repository names is run, and a file of over 2 MB counts as binary.
_DIFF = ("--literal-pathspecs", "-c", "core.bigFileThreshold=2m", "diff", "--no-ext-diff", "--no-textconv")
_OPTIONS = ("--no-color", "--no-relative", "--find-renames", "--submodule=short")
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@")


class ChangedFile(View):
    path: str
    renamed_from: str | None
    added: int
    removed: int
    binary: bool


class Line(NamedTuple):
    sign: str
    """`+`, `-`, a space, or `@` for the head of a hunk."""
    number: int
    """In the new file, or for a line that was removed in the old one."""
    text: str


def files(git: Git, code: Commits) -> list[ChangedFile]:
    fields = iter(git.run(*_DIFF, *_OPTIONS, "--numstat", "-z", code.base, code.commit, "--").split("\0")[:-1])
    found = []
    for field in fields:
        added, removed, path = field.split("\t", 2)
        renamed_from = None if path else next(fields)
        is_binary = added == "-"
        found.append(
            ChangedFile(
                path=path or next(fields),
                renamed_from=renamed_from,
                added=0 if is_binary else int(added),
                removed=0 if is_binary else int(removed),
                binary=is_binary,
            )
        )
    return found


def lines(git: Git, code: Commits, file: ChangedFile) -> list[Line]:
    top = git._replace(folder=git.attempt("rev-parse", "--show-toplevel") or git.folder)
    paths = filter(None, (file.renamed_from, file.path))
    found: list[Line] = []
    old = new = 0
    in_hunk = False
    for line in top.run(*_DIFF, *_OPTIONS, code.base, code.commit, "--", *paths).split("\n"):
        sign, text = line[:1] or " ", line[1:].removesuffix("\r")
        if hunk := _HUNK.match(line):
            old, new = int(hunk[1]), int(hunk[2])
            found.append(Line("@", 0, line))
            in_hunk = True
        elif line.startswith("diff "):  # A file that has become a link has two diffs.
            in_hunk = False
        elif in_hunk and sign in "+- ":
            found.append(Line(sign, old if sign == "-" else new, text))
            old += sign != "+"
            new += sign != "-"
    return found
