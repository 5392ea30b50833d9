"""What git's own files say of a checkout. Starting git would cost a hook more than all its other work.

A file that may not be read is not taken for a missing one, since a folder's address follows from these for good.
"""

import os
from pathlib import Path

_BRANCH = "ref: refs/heads/"


def exists(path: Path) -> bool:
    """Raises `PermissionError` if that cannot be known."""
    try:
        path.lstat()
    except PermissionError:
        raise
    except (OSError, ValueError):
        return False
    return True


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return ""


def root_of(folder: Path) -> Path | None:
    """The top of the checkout that a folder is in."""
    return next((path for path in (folder, *folder.parents) if exists(path / ".git")), None)


def git_folder(root: Path) -> Path:
    """In a linked worktree or a submodule, `.git` is a file that names the folder."""
    link = _text(root / ".git")
    if link.startswith("gitdir:"):
        return Path(os.path.realpath(root / link.removeprefix("gitdir:").strip()))
    return root / ".git"


def shared_git_folder(root: Path) -> Path:
    """The git folder that a checkout shares with the other worktrees of its repository."""
    own = git_folder(root)
    return Path(os.path.realpath(own / _text(own / "commondir")))


def origin_of(root: Path) -> Path | None:
    """What a linked worktree was added to: the main checkout, or else a bare repository. None for any other folder."""
    own = git_folder(root)
    if own.parent.name != "worktrees":
        return None
    shared = own.parents[1]
    # A hidden git folder, such as `.git` or `.bare`, belongs to the folder around it.
    return shared.parent if shared.name.startswith(".") else shared


def branch(root: Path) -> str:
    """The branch that is checked out. It is empty outside git, at a detached HEAD, and if it cannot be read."""
    try:
        head = _text(git_folder(root) / "HEAD")
    except OSError:
        return ""
    if not head.startswith(_BRANCH):
        return ""
    name = head.removeprefix(_BRANCH)
    return "" if name == ".invalid" else name  # A repository with a reftable keeps its real HEAD elsewhere.
