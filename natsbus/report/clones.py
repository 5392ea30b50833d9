"""Where on this host a task's commits are, and the commands that show and merge them. These calls block."""

import shlex
from functools import cache
from pathlib import Path
from typing import NamedTuple

from natsbus.bus.host import Host
from natsbus.core.errors import Refused
from natsbus.core.task import Task
from natsbus.report.facts import Facts
from natsbus.runners.commits import clones
from natsbus.runners.git.command import Git

_HASH = 12
_COMMITS_SEARCHED = 5000


class Commands(NamedTuple):
    diff: str | None = None
    merge: str | None = None


class Clones:
    """It asks git about each branch once, and not for each task. So it is made anew for each look."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._folders: dict[tuple[str, str, str], list[Path]] = {}
        self._lines = cache(self._ask_git)

    def _ask_git(self, folder: Path, *arguments: str) -> set[str]:
        try:
            return set((Git(self._host.home.caller, folder).attempt(*arguments) or "").splitlines())
        except Refused:  # git is not installed.
            return set()

    def _candidates(self, task: Task) -> list[Path]:
        key = (task.delegator, task.code.clone, task.delegated_to)
        if key not in self._folders:
            self._folders[key] = clones.of_task(self._host.home, self._host.site, task, task.box) if task.rounds else []
        return self._folders[key]

    def with_commits(self, one: Facts) -> Git | None:
        """The first clone that has the task's commits, on whatever branch."""
        for folder in self._candidates(one.task) if one.code.base and one.code.commit else ():
            git = Git(self._host.home.caller, folder)
            if git.commit_of(one.code.base) and git.commit_of(one.code.commit):
                return git
        return None

    def _place(self, one: Facts) -> tuple[Path, str] | None:
        """The first clone that has the task's branch, and the name that it has there."""
        code = one.code
        branch = code.landed or code.branch
        for folder in self._candidates(one.task) if branch else ():
            local = self._lines(folder, "branch", "--format=%(refname:lstrip=2)")
            for name in (branch, f"natsbus/{self._host.site.host_of(one.task.box)}/{branch}"):
                if name in local and (not code.landed or self._has(folder, name, code.commit)):
                    return folder, name
        return None

    def _has(self, folder: Path, branch: str, commit: str) -> bool:
        return commit in self._lines(folder, "rev-list", f"--max-count={_COMMITS_SEARCHED}", f"refs/heads/{branch}")

    def commands(self, one: Facts) -> Commands:
        """With no such branch here, they are for any clone that has it."""
        code = one.code
        folder, branch = self._place(one) or (None, code.landed)
        git = ["git", "-C", str(folder)] if folder else ["git"]
        diff = merge = None
        if code.base and code.commit and code.base != code.commit:
            diff = shlex.join([*git, "diff", code.base[:_HASH], code.commit[:_HASH]])
        if one.group == "landed":
            merge = shlex.join([*git, "merge", branch])
        if one.group == "ready":
            merge = shlex.join(["natsbus", "land", one.task.task_id])
        return Commands(diff, merge)
