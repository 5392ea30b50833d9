"""Where on this host a task's commits are, and the commands that show and merge them."""

import shlex
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from natsbus.bus.host import Host
from natsbus.core.errors import Refused
from natsbus.core.task import Task
from natsbus.home import workspaces
from natsbus.home.identity import real_folder
from natsbus.report.facts import Facts
from natsbus.runners.git.command import Git


class Commands(NamedTuple):
    diff: str | None = None
    merge: str | None = None


class Clone(NamedTuple):
    git: Git
    branch: str
    """The name that the task's branch has there."""


class Clones:
    """It asks git once about each folder, so it is made anew for each look. Its methods block."""

    def __init__(self, host: Host, folders: dict[str, list[Path]]) -> None:
        self._host = host
        self._folders = folders
        self._branches: dict[Path, set[str]] = {}

    @classmethod
    async def of(cls, host: Host) -> "Clones":
        home = host.home
        folders = defaultdict(list)
        for rule in home.roster().rules:
            folders[rule.agent].append(real_folder(home.caller, rule.pattern))
        for workspace in workspaces.recorded(home):
            folders[str(host.site.here(workspace.address))].append(workspace.folder)
        return cls(host, folders)

    def candidates(self, task: Task) -> list[Path]:
        """The delegator's workspace comes first, and then the folders of the executor's project."""
        names = [task.delegator, task.box.agent, task.executor] if task.rounds else []
        is_here = task.code.clone and self._host.site.holds(task.answer_to)
        sent_from = [Path(task.code.clone)] if is_here else []
        return [*sent_from, *(folder for name in names for folder in self._folders.get(name, ()))]

    def find(self, one: Facts) -> Clone | None:
        """The first clone that has the task's branch."""
        code = one.code
        names = [code.landed or code.branch]
        if code.landed and one.task.rounds:  # It has this name where the plain one was taken.
            names.insert(0, f"natsbus/{self._host.site.host_of(one.task.box)}/{code.landed}")
        for folder in self.candidates(one.task) if names[-1] else ():
            for name in names:
                if name in self._branches_in(folder):
                    return Clone(Git(self._host.home.caller, folder), name)
        return None

    def with_commits(self, one: Facts) -> Git | None:
        """The first clone that has the task's commits, on whatever branch."""
        for folder in self.candidates(one.task):
            git = Git(self._host.home.caller, folder)
            if self._branches_in(folder) and git.commit_of(one.code.base) and git.commit_of(one.code.commit):
                return git
        return None

    def _branches_in(self, folder: Path) -> set[str]:
        if folder not in self._branches:
            try:
                names = Git(self._host.home.caller, folder).attempt("branch", "--format=%(refname:lstrip=2)")
            except Refused:  # git is not installed.
                names = None
            self._branches[folder] = set((names or "").splitlines())
        return self._branches[folder]

    def commands(self, one: Facts) -> Commands:
        """With no clone here, they are for any clone that has the commits."""
        code = one.code
        clone = self.find(one)
        git = ["git", "-C", str(clone.git.folder)] if clone else ["git"]
        diff = merge = None
        if code.base and code.commit and code.base != code.commit:
            diff = shlex.join([*git, "diff", code.base, code.commit])
        if one.group == "landed":
            merge = shlex.join([*git, "merge", clone.branch if clone else code.landed])
        if one.group == "ready":
            merge = shlex.join(["natsbus", "land", one.task.task_id])
        return Commands(diff, merge)
