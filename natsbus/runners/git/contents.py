"""What lies in a worktree and its submodules besides their commits, and so would go with the folder."""

import os
from pathlib import Path

from natsbus.core.text import listed, quoted
from natsbus.home import checkouts
from natsbus.runners.git import submodules
from natsbus.runners.git.command import Git
from natsbus.runners.git.provisions import INCLUDE_FILE, Provisions, digest, files_in

_CACHES = frozenset({"__pycache__", "node_modules", ".DS_Store"})
_CACHE_MARKS = ("CACHEDIR.TAG", "pyvenv.cfg")
"""A folder that holds one of these files was made by a tool, which can make it again."""
_UNFINISHED = ("rebase-merge", "rebase-apply", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD")
_FILES_NAMED = 3


class Contents:
    """One look at a worktree. All paths start at its root."""

    def __init__(self, git: Git, base: str, project: Path) -> None:
        """`base` is the commit that the worktree began at, and `project` the checkout that it was made from."""
        self.uncommitted: list[str] = []
        self.ignored: list[str] = []
        """What git ignores and no tool can make again, such as notes or an `.env`."""
        self.caches: list[str] = []
        self.links: list[str] = []
        """New links to what lies elsewhere, such as the project's `node_modules`, which a merge would replace."""
        self.provided: list[str] = []
        """What natsbus has copied or prepared, and nobody has edited."""
        self.secrets: list[str] = []
        """The files to which somebody has given the content of a copied one."""
        self.unfinished = False
        """Whether a merge or a rebase is under way."""
        self.has_submodules = False
        self._overlooked: list[str] = []
        self._with_own_commits: list[str] = []
        self._git = git
        self._root = Path(git.folder)
        self._base = base
        self._project = project
        self._provisions = Provisions.of(self._root)
        self._look("", base)

    def uncommitted_work(self) -> str:
        """What the last commit lacks, in words. It is empty if that is nothing. Ignored files are not counted."""
        if self.uncommitted:
            return f"it has uncommitted work in {some(self.uncommitted)}"
        if self.secrets:
            return f"no commit may hold {some(self.secrets)}, whose content is that of a file in {INCLUDE_FILE}"
        if self._overlooked:
            return f"git is told to overlook changes to {some(self._overlooked)}"
        if self.unfinished:
            return "a merge or a rebase in it is unfinished"
        return ""

    def loss(self) -> str:
        """The work that exists only here, in words. It is empty if there is none."""
        if uncommitted := self.uncommitted_work():
            return uncommitted
        if self._git.run("rev-list", "--max-count=1", "HEAD", "--not", self._base, "--branches", "--tags", "--remotes"):
            return "it has commits that are on no branch"
        if self._with_own_commits:
            return f"its submodule {some(self._with_own_commits)} has commits that exist nowhere else"
        return ""

    def _look(self, prefix: str, base: str | None) -> None:
        """Look at the worktree itself, or at the submodule whose path is `prefix`."""
        git = self._git._replace(folder=self._root / prefix)
        # The options are spelled out, since a user's settings can hide new files and submodules from `git status`.
        options = ("--no-renames", "--untracked-files=all", "--ignored=matching", "--ignore-submodules=none")
        for entry in git.names("status", "--porcelain", *options):
            self._list_for(entry[:2], prefix + entry[3:]).append(prefix + entry[3:])
        # These are marked assume-unchanged or skip-worktree. A sparse checkout leaves its own out.
        marked = [prefix + entry[2:] for entry in git.names("ls-files", "-v") if entry[0] in "hsS"]
        self._overlooked += [path for path in marked if os.path.lexists(self._root / path)]
        own_git_folder = checkouts.git_folder(Path(git.folder))
        self.unfinished |= any((own_git_folder / name).exists() for name in _UNFINISHED)
        for path in submodules.pinned(git):
            first_commit = git.attempt("rev-parse", "--quiet", "--verify", f"{base}:{path}") if base else None
            self._look_at_submodule(prefix + path, first_commit)

    def _look_at_submodule(self, path: str, first_commit: str | None) -> None:
        folder = self._root / path
        if not submodules.is_checked_out(folder):  # git sees nothing of what is written there.
            self.uncommitted += [str(file.relative_to(self._root)) for file in files_in(folder)]
            return
        self.has_submodules = True
        self._look(f"{path}/", first_commit)
        elsewhere = ["--remotes", first_commit] if first_commit else ["--remotes"]
        own = ("--ignore-missing", "--exclude=refs/tags/*", "--all", "--not", *elsewhere)
        if self._git._replace(folder=folder).run("rev-list", "--max-count=1", *own):
            self._with_own_commits.append(path)

    def _list_for(self, state: str, path: str) -> list[str]:
        if self._provisions.covers(self._root, path):
            return self.provided
        if path in self._provisions.copied:
            return self.ignored
        is_new = state in ("??", "!!", "A ", " A")
        if is_new and self._leads_elsewhere(self._root / path):
            return self.links
        if state == "!!":
            return self.caches if self._is_cache(Path(path)) else self.ignored
        if is_new and self._is_in_prepared_cache(Path(path)):
            return self.provided
        if self._provisions.secrets and digest(self._root / path) in self._provisions.secrets:
            return self.secrets
        return self.uncommitted

    def _is_in_prepared_cache(self, path: Path) -> bool:
        """git lists an environment's files once an agent has taken it out of `.gitignore`."""
        return any(f"{folder}/" in self._provisions.prepared and self._is_cache(folder) for folder in path.parents)

    def _leads_elsewhere(self, path: Path) -> bool:
        if not path.is_symlink():
            return False
        target = Path(os.path.realpath(path))
        if target.is_relative_to(self._root):
            return False
        return target.is_relative_to(self._project) or os.path.isdir(target)  # noqa: PTH112 (It never raises.)

    def _is_cache(self, path: Path) -> bool:
        if _CACHES.intersection(path.parts):
            return True
        folders = [path, *path.parents[:-1]]
        return any(os.path.lexists(self._root / folder / mark) for folder in folders for mark in _CACHE_MARKS)

    def no_work(self) -> list[str]:
        """What stays out of a commit, even if git does not ignore it."""
        return [*self.links, *self.provided, *self.secrets, *self._provisions.copied]

    def disposable(self) -> list[str]:
        """The links and caches. A cache that ignores its own files one by one is named once."""
        folders = {self._outermost_cache(Path(path)) for path in self.caches}
        return sorted({*self.links, *folders})

    def _outermost_cache(self, path: Path) -> str:
        return str(next(filter(self._is_cache, [*reversed(path.parents[:-1]), path])))


def some(paths: list[str]) -> str:
    return listed([quoted(path) for path in sorted(set(paths))], _FILES_NAMED)
