"""Running git."""

import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from natsbus.core.caller import Caller
from natsbus.core.errors import Refused
from natsbus.home import programs
from natsbus.home.locks import wait_for_lock

_PATIENCE_SEC = 600
"""A checkout of a large repository takes minutes."""
_REDIRECTS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX")
"""git sets these for its hooks. They would point every command at that repository, whatever the folder."""


class Git(NamedTuple):
    """git in one folder."""

    caller: Caller
    folder: Path | str
    is_git_folder: bool = False
    """With `safe.bareRepository`, git uses such a folder only if it is named outright."""
    settings: tuple[str, ...] = ()
    index_file: Path | None = None
    """An index to use in place of the checkout's own."""

    def unattended(self) -> "Git":
        """git for commits of natsbus's own. No hook runs, since one could refuse or push."""
        # A resolution that git remembers would come with no marker, and with nobody's word for it.
        settings = ["core.hooksPath=/dev/null", "commit.gpgSign=false", "rerere.enabled=false"]
        if self.attempt("var", "GIT_COMMITTER_IDENT") is None:
            settings += ["user.name=natsbus", "user.email=natsbus@localhost"]
        return self._replace(settings=tuple(settings))

    def run(self, *arguments: str, stdin: str = "") -> str:
        """What a command prints. A failure is a refusal in git's own words."""
        done = self.finish(*arguments, stdin=stdin)
        if done.code != 0:
            raise Refused(f"`git {arguments[0]}` failed in {self.folder}: {done.complaint or 'it gave no reason.'}")
        return done.output

    def attempt(self, *arguments: str, stdin: str = "") -> str | None:
        """What a command prints, or None if it fails."""
        done = self.finish(*arguments, stdin=stdin)
        if done.code != 0:
            return None
        return done.output

    def names(self, command: str, *arguments: str) -> list[str]:
        """The entries that a command lists, whatever characters they have."""
        return self.run(command, "-z", *arguments).split("\0")[:-1]

    def commit_of(self, revision: str) -> str | None:
        return self.attempt("rev-parse", "--quiet", "--verify", "--end-of-options", f"{revision}^{{commit}}")

    def commit_tree(self, tree: str, parents: list[str], message: str) -> str:
        """A commit on no branch. It has its first parent's date, so that a repeat gives the same one."""
        date = self.run("log", "--max-count=1", "--no-show-signature", "--format=%cI", parents[0], "--")
        variables = {**self.caller.variables, "GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date}
        git = self.unattended()._replace(caller=self.caller._replace(variables=variables))
        return git.run("commit-tree", *(f"-p{parent}" for parent in parents), "-m", message, tree)

    def finish(self, *arguments: str, stdin: str = "") -> programs.Finished:
        variables = {name: value for name, value in self.caller.variables.items() if name not in _REDIRECTS}
        if self.is_git_folder:
            variables["GIT_DIR"] = str(self.folder)
        if self.index_file:
            variables["GIT_INDEX_FILE"] = str(self.index_file)
        # Without optional locks, a look at the status never makes somebody's commit fail.
        options = ["--no-optional-locks", *(word for setting in self.settings for word in ("-c", setting))]
        return programs.run(["git", *options, "-C", self.folder, *arguments], variables, _PATIENCE_SEC, stdin=stdin)


@contextmanager
def alone_in(repository: str) -> Iterator[None]:
    """git fails when it meets a worktree that another git has half made or half removed."""
    with ExitStack() as stack:
        with suppress(OSError):  # The repository may be gone, or on a disk without locks.
            folder = os.open(repository, os.O_RDONLY)
            stack.callback(os.close, folder)
            wait_for_lock(folder, math.inf)
        yield
