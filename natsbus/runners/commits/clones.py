"""The repositories on this host that may have a task's commits. These calls block."""

import os
from contextlib import suppress
from pathlib import Path

from natsbus.core.address import Address, Site
from natsbus.core.errors import Refused
from natsbus.core.task import Task
from natsbus.home import checkouts, runs, workspaces
from natsbus.home.folder import Home
from natsbus.home.identity import real_folder
from natsbus.runners.jobs import config


def workspace_of(home: Home, session: Address) -> list[Path]:
    own = [one.folder for one in workspaces.recorded(home, session.agent) if one.address.slug == session.slug]
    return _in_git(own)


def of_project(home: Home, project: str) -> list[Path]:
    """The folder of its jobs comes first."""
    folders = [real_folder(home.caller, rule.pattern) for rule in home.roster().rules if rule.agent == project]
    with suppress(Refused, KeyError):
        folders.insert(0, config.project_folder(home, project, config.load(home).allow[project].folder))
    return _in_git(folders)


def of_delegator(home: Home, task: Task) -> list[Path]:
    """For a task of this host. The clone that it was sent from comes first."""
    sent_from = _in_git([Path(task.code.clone)] if task.code.clone else [])
    return list(dict.fromkeys([*sent_from, *workspace_of(home, task.answer_to), *of_project(home, task.box.agent)]))


def of_task(home: Home, site: Site, task: Task | None, executor: Address) -> list[Path]:
    """Those of its delegator and of one of its executors, as far as they are on this host."""
    folders = of_delegator(home, task) if task and task.rounds and site.holds(task.answer_to) else []
    if site.holds(executor):
        worker = runs.worker_at(home, executor)
        folders += _in_git([Path(worker.folder)] if worker else [])
        folders += of_project(home, executor.agent)
        folders += _in_git([one.folder for one in workspaces.recorded(home, executor.agent)])
    return list(dict.fromkeys(folders))


def _in_git(folders: list[Path]) -> list[Path]:
    return [folder for folder in folders if os.path.isdir(folder) and checkouts.root_of(folder)]  # noqa: PTH112


def are_one(one: Path, other: Path) -> bool:
    """Whether two folders are in worktrees of the same repository."""
    roots = [checkouts.root_of(folder) for folder in (one, other)]
    return len({root and checkouts.shared_git_folder(root) for root in roots}) == 1
