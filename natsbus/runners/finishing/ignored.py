"""Keeping a worktree's ignored files from its test. No commit holds them, so a test that needs them proves nothing.

They wait within the worktree, so that after a crash they still keep it from being removed. Their list lies in its git
folder, where no commit can write. These calls block.
"""

import json
import os
import shutil
from pathlib import Path

from natsbus.home import checkouts
from natsbus.home.folder import read_text, write_file
from natsbus.home.runs import Worktree
from natsbus.runners.git.command import Git
from natsbus.runners.git.contents import Contents
from natsbus.runners.git.provisions import Provisions

_FOLDER = ".natsbus-hidden"


def hide(git: Git, worktree: Worktree) -> list[str]:
    """Give the paths that are hidden. What was copied or prepared stays, and so do caches."""
    root = Path(worktree.root)
    hidden = _hidden(root)
    if hidden is not None:  # The test may have run on through an upgrade, and must keep what it has made.
        return hidden
    paths = _ignored(git, worktree)
    write_file(_list_file(root), json.dumps(paths))
    if paths:
        (root / _FOLDER).mkdir()
        (root / _FOLDER / ".gitignore").write_text("*\n")
    for number, path in enumerate(paths):
        (root / path).rename(root / _FOLDER / str(number))
    return paths


def drop_new(git: Git, worktree: Worktree) -> None:
    """Delete the ignored files that the test has made, such as a coverage report. They would keep the worktree."""
    root = Path(worktree.root)
    if any(not os.path.lexists(root / _FOLDER / str(number)) for number in range(len(_hidden(root) or ()))):
        return  # A crash has left some of the agent's files in their place.
    for path in _ignored(git, worktree):
        if path.endswith("/"):
            shutil.rmtree(root / path, ignore_errors=True)
        else:
            (root / path).unlink(missing_ok=True)


def bring_back(worktree: Worktree) -> None:
    """Each takes the place of what the test has made under its name. It is safe to repeat."""
    root = Path(worktree.root)
    paths = _hidden(root)
    if paths is None:
        return
    for number, path in enumerate(paths):
        hidden = root / _FOLDER / str(number)
        place = root / path
        if not os.path.lexists(hidden):
            continue
        if os.path.lexists(place):
            place.rename(hidden.with_suffix(".replaced"))
        place.parent.mkdir(parents=True, exist_ok=True)
        hidden.rename(place)
    if paths:
        shutil.rmtree(root / _FOLDER, ignore_errors=True)
    _list_file(root).unlink()


def _ignored(git: Git, worktree: Worktree) -> list[str]:
    copied = Provisions.of(Path(worktree.root)).copied
    found = Contents(git, worktree.base, Path(worktree.source)).ignored
    others = [path for path in found if Path(path).parts[0] != _FOLDER]
    return [path for path in others if not any(Path(file).is_relative_to(path) for file in copied)]


def _hidden(root: Path) -> list[str] | None:
    """None unless a test has begun and not ended."""
    text = read_text(_list_file(root)) if (root / ".git").is_file() else None
    return json.loads(text) if text else None


def _list_file(root: Path) -> Path:
    return checkouts.git_folder(root) / "natsbus-hidden.json"
