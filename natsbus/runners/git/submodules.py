"""The submodules of a worktree. git itself leaves their folders empty."""

import shutil
from pathlib import Path

from natsbus.core.errors import Refused
from natsbus.runners.git.command import Git

_SUBMODULE_MODE = "160000 "


def pinned(git: Git) -> dict[str, str]:
    """The commit that a checkout's index names for each submodule, by the submodule's path."""
    commits = {}
    for entry in git.names("ls-files", "--stage"):
        if entry.startswith(_SUBMODULE_MODE):
            facts, _, path = entry.partition("\t")
            commits[path] = facts.split()[1]
    return commits


def is_checked_out(folder: Path) -> bool:
    return (folder / ".git").exists()


def fill(git: Git, source: Path) -> None:
    """Check out the submodules that `source` has. They are cloned from there, since it may have unpushed commits."""
    for path, commit in pinned(git).items():
        folder = Path(git.folder, path)
        if not folder.is_dir():  # A sparse checkout leaves it out.
            continue
        update = ("submodule", "--quiet", "update", "--checkout", "--recursive", "--", f":(literal){path}")
        if not is_checked_out(source / path):
            git.attempt(*update)  # This passes over one that the user has not initialised.
        elif _clone(Git(git.caller, folder), source / path, commit):
            fill(Git(git.caller, folder), source / path)
        else:
            git.run(*update)


def _clone(git: Git, source: Path, commit: str) -> bool:
    """False if the source lacks the commit. The folder is then empty again."""
    try:
        git.run("clone", "--quiet", "--no-checkout", "--", str(source), ".")
        git.run("checkout", "--quiet", "--detach", commit)
    except Refused:
        shutil.rmtree(git.folder)
        Path(git.folder).mkdir()
        return False
    git.attempt("submodule", "--quiet", "init")
    return True
