"""What natsbus puts into a worktree before the work begins: copies of ignored files, and what `prepare` makes.

None of it is work, so it is never committed. The list lies in the worktree's git folder, and goes with that.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from natsbus.core.errors import Refused
from natsbus.core.text import quoted
from natsbus.home import checkouts
from natsbus.home.folder import read_text, write_file
from natsbus.runners.git import submodules
from natsbus.runners.git.command import Git

INCLUDE_FILE = ".worktreeinclude"
_ANY_CONTENT = "*"
_SHORTEST_SECRET = 10
"""In bytes. Two shorter files, such as `{}`, may be the same by chance."""


class Provisions(NamedTuple):
    """Each path has the digest of what was put there."""

    copied: Mapping[str, str] = {}
    prepared: Mapping[str, str] = {}
    """What git ignores among these may come to hold anything, as an environment or a build folder does."""
    preparing: bool = False
    """Whether `prepare` has begun and not succeeded, so that nobody can have worked there."""
    secrets: Mapping[str, str] = {}
    """git's id for each digest of a copy whose content the repository lacks. It is no work under any name."""

    @classmethod
    def of(cls, root: Path) -> "Provisions":
        return cls(**json.loads(read_text(_list_file(root)) or "{}"))

    def save(self, root: Path) -> None:
        write_file(_list_file(root), json.dumps(self._asdict()))

    def covers(self, root: Path, path: str) -> bool:
        """Whether a file or a folder holds only what was put there."""
        if path in self.copied:
            return digest(root / path) in (self.copied[path], "")
        copies = [file for file in self.copied if file.startswith(path)] if path.endswith("/") else []
        if not all(self.covers(root, file) for file in copies):
            return False
        if path in self.prepared:
            return self.prepared[path] == _ANY_CONTENT or self.prepared[path] == digest(root / path)
        return bool(copies) and all(str(file.relative_to(root)) in self.copied for file in files_in(root / path))


def _list_file(root: Path) -> Path:
    return checkouts.git_folder(root) / "natsbus-provisions.json"


def files_in(folder: Path) -> Iterator[Path]:
    return (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())


def digest(path: Path) -> str:
    """It is empty if nothing is there."""
    if path.is_symlink():
        return f"link to {path.readlink()}"
    if not path.is_file():
        return "no file" if path.exists() else ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def copy_included(source: Git, root: Path) -> None:
    """Copy the ignored files that `.worktreeinclude` names, in the source or in the worktree's own commit."""
    checkout = Path(source.folder)
    lists = [folder / INCLUDE_FILE for folder in (checkout, root) if (folder / INCLUDE_FILE).is_file()]
    named: set[str] = set()
    for one in lists:
        named.update(source.names("ls-files", "--others", "--ignored", f"--exclude-from={one}"))
    ignored = _ignored(source, named) | _ignored(source._replace(folder=root), named)
    paths = [path for path in _outside_environments(checkout, ignored) if _may_copy(checkout, root, path)]
    for path in paths:
        try:
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(checkout / path, root / path, follow_symlinks=False)
        except OSError as error:
            cause = f"Cannot copy {quoted(path)}, which {INCLUDE_FILE} names: {error.strerror}."
            raise Refused(f"{cause} Correct that, or take it off the list.") from None
    if paths:
        copied = {path: digest(root / path) for path in paths}
        Provisions(copied, secrets=_secrets(source._replace(folder=root), copied)).save(root)


def _secrets(git: Git, copied: Mapping[str, str]) -> dict[str, str]:
    def may_be_secret(path: str) -> bool:
        file = Path(git.folder, path)
        is_own_file = path.isprintable() and "node_modules" not in Path(path).parts and not file.is_symlink()
        return is_own_file and file.stat().st_size >= _SHORTEST_SECRET

    paths = list(filter(may_be_secret, copied))
    blobs = git.run("hash-object", "--stdin-paths", stdin="".join(f"./{path}\n" for path in paths)) if paths else ""
    public = {entry.split()[2] for entry in git.names("ls-tree", "-r", "HEAD")}
    return {copied[path]: blob for path, blob in zip(paths, blobs.split(), strict=True) if blob not in public}


def _ignored(git: Git, paths: set[str]) -> set[str]:
    listed = "".join(f"./{path}\0" for path in paths)
    found = git.attempt("check-ignore", "-z", "--stdin", stdin=listed) if paths else None
    return {path.removeprefix("./") for path in (found or "").split("\0")[:-1]}


def _outside_environments(checkout: Path, paths: Iterable[str]) -> list[str]:
    """A copy of a virtual environment would go on importing the checkout that it was made in."""

    @cache
    def is_environment(folder: Path) -> bool:
        return (checkout / folder / "pyvenv.cfg").exists()

    return sorted(path for path in paths if not any(map(is_environment, Path(path).parents[:-1])))


def _may_copy(checkout: Path, root: Path, path: str) -> bool:
    """Anybody who can commit controls the list and the worktree's links, so no link is followed."""
    original = checkout / path
    copy = root / path
    if os.path.lexists(copy) or Path(os.path.realpath(copy.parent)) != copy.parent:
        return False
    if not original.is_symlink():
        return original.is_file()
    target = Path(os.path.realpath(copy.parent / original.readlink()))
    return target.is_relative_to(root) or not target.is_relative_to(checkout)


def note_prepared(git: Git) -> None:
    """Record what `prepare` has made or changed."""
    root = Path(git.folder)
    earlier = Provisions.of(root)
    copied = {path: digest(root / path) for path in earlier.copied}
    Provisions(copied, dict(_changes(git, "")), secrets=earlier.secrets).save(root)


def _changes(git: Git, prefix: str) -> Iterator[tuple[str, str]]:
    folder = Path(git.folder)
    options = ("--no-renames", "--untracked-files=all", "--ignored=matching", "--ignore-submodules=all")
    for entry in git.names("status", "--porcelain", *options):
        yield prefix + entry[3:], _ANY_CONTENT if entry.startswith("!!") else digest(folder / entry[3:])
    for path in submodules.pinned(git):
        if submodules.is_checked_out(folder / path):
            yield from _changes(git._replace(folder=folder / path), f"{prefix}{path}/")


def give_way(git: Git, tip: str) -> None:
    """Delete what `prepare` has written where a merge is to write, such as a lock file. git would refuse the merge."""
    root = Path(git.folder)
    prepared = Provisions.of(root).prepared
    incoming = git.attempt("diff", "-z", "--name-only", "--no-renames", f"HEAD...{tip}") if prepared else None
    for path in (incoming or "").split("\0")[:-1]:
        if prepared.get(path) == digest(root / path):
            (root / path).unlink(missing_ok=True)


def before_any_copy(git: Git, base: str, head: str, branch: str) -> str:
    """The last commit before an agent has committed a copied file to its own branch. It is `head` if none has."""
    provided = Provisions.of(Path(git.folder))
    if not provided.copied:
        return head
    others = ["--not", base, f"--exclude={branch}", "--branches", "--remotes"]
    own = git.run("rev-list", "--reverse", "--first-parent", head, *others).split()
    for commit in own:
        changes = git.names("diff-tree", "-r", "-c", "--raw", "--no-commit-id", "--no-renames", commit)
        blobs = {change.split()[-2] for change in changes[::2]}
        if provided.copied.keys() & changes[1::2] or blobs.intersection(provided.secrets.values()):
            return git.commit_of(f"{commit}^") or base
    return head
