"""The repository that a folder is in, and paths as all of its worktrees spell them."""

import os
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from natsbus.core.caller import Caller
from natsbus.core.errors import Refused
from natsbus.core.globs import wild
from natsbus.core.text import quoted
from natsbus.home import checkouts
from natsbus.home.folder import Home
from natsbus.home.identity import named_folder, real_folder, rule_for, ruled_folder


class Repository(NamedTuple):
    name: Path
    """The main worktree's folder, which is the same for all worktrees."""
    root: Path
    """The top of the worktree that the caller is in."""
    folder: Path
    """Where relative paths start."""
    caller: Caller

    @classmethod
    def here(cls, home: Home, *, shell: bool) -> "Repository":
        """The caller's repository. Outside git, it is the folder of the roster's rule, or else the folder itself."""
        return cls._at(home, _starting_folder(home.caller, shell))

    @classmethod
    def grouping(cls, home: Home, files: Iterable[Path], workspace: Path) -> list[tuple["Repository", list[str]]]:
        """Absolute paths by their repository. Outside git, those that lie outside the workspace's are left out."""
        groups: dict[Path, tuple[Repository, list[str]]] = {}
        for file in files:
            path = real_folder(home.caller, file.parent) / file.name
            repository = cls._at(home, checkouts.root_of(path.parent) or workspace)
            if path.is_relative_to(repository.root):
                _, paths = groups.setdefault(repository.root, (repository, []))
                paths.append(str(path))
        return list(groups.values())

    @classmethod
    def _at(cls, home: Home, folder: Path) -> "Repository":
        caller = home.caller
        git_root = checkouts.root_of(folder)
        if git_root:
            return cls(_main_worktree(git_root), git_root, folder, caller)
        rule = rule_for(caller, home.roster().rules, folder)
        root = ruled_folder(caller, rule, folder) if rule else folder
        return cls(root, root, folder, caller)

    def path(self, typed: str) -> str:
        """Spell a typed path from the root of its worktree, which may be another worktree of this repository."""
        path = self._resolved(typed)
        if path.is_relative_to(self.root):
            return path.relative_to(self.root).as_posix()
        other_root = checkouts.root_of(path)
        if other_root and _main_worktree(other_root) == self.name:
            return path.relative_to(other_root).as_posix()
        raise Refused(f"{quoted(typed)} is outside {self.root}. Run this in the repository that has it.")

    def paths(self, files: Iterable[str]) -> list[str]:
        """`path` for many files. Plain names within this worktree are worked on as text, which is far faster."""
        inside = f"{self.root}/"
        paths = []
        for typed in files:
            folder, name = os.path.split(os.path.normpath(os.path.join(self.folder, typed)))  # noqa: PTH118
            resolved = f"{os.path.realpath(folder)}/{name}"
            is_plain = not (wild(typed) or typed.startswith("~"))
            if is_plain and resolved.startswith(inside):
                paths.append(resolved.removeprefix(inside))
            else:
                paths.append(self.path(typed))
        return paths

    def _resolved(self, typed: str) -> Path:
        """The absolute path, with linked folders resolved as far as the first wildcard."""

        def is_literal(name: str) -> bool:
            # The caller's own folder may have a name such as `[id]`, which only looks like a wildcard.
            return not wild(name) or name in self.folder.parts

        absolute = self.caller._replace(folder=self.folder).path(typed)
        *folders, last = Path(os.path.normpath(absolute)).parts
        literal = list(takewhile(is_literal, folders))
        rest = folders[len(literal) :]
        return real_folder(self.caller, Path(*literal)).joinpath(*rest, last)

    def glob(self, typed: str) -> str:
        """Like `path`, but a folder stands for all that is in it. So does a new name that looks like a folder's."""
        path = self.path(typed)
        if not typed.endswith("/") and not self._means_folder(path):
            return path
        if path == ".":
            return "**"
        return f"{path}/**"

    def _means_folder(self, path: str) -> bool:
        place = self.root / path
        # Unlike the methods of `Path`, these do not raise for a name that is too long.
        if os.path.lexists(place):
            return os.path.isdir(place)  # noqa: PTH112
        name = path.rpartition("/")[2]
        return not wild(name) and "." not in name


def _starting_folder(caller: Caller, shell: bool) -> Path:
    """In a git worktree, a shell's paths start at its working directory. Other paths start at the session's folder."""
    if shell and checkouts.root_of(caller.working_folder):
        return caller.working_folder
    return named_folder(caller) or caller.working_folder


def _main_worktree(root: Path) -> Path:
    """The folder of the main worktree, or the git folder itself for a bare repository or a submodule."""
    git = checkouts.shared_git_folder(root)
    if git.name == ".git":
        return git.parent
    return git
