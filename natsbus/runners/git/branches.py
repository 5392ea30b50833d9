"""The branches that users name for work to land on: whose they are, and moving them without loss."""

import re
from pathlib import Path

from natsbus.core.errors import Refused
from natsbus.core.text import quoted
from natsbus.home.folder import read_text
from natsbus.runners.git.command import Git

# These are git's rules for a reference, and the names that it would take for something else than a branch.
_INVALID = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|(^|/)\.|\.lock(/|$)|^[-/]|[./]$|^(HEAD|@|)$|^refs/")
MAX_NAME = 200


def check_name(branch: str) -> None:
    """It needs no git, since the branch may be meant for another host."""
    if _INVALID.search(branch) or not branch.isprintable() or len(branch.encode()) > MAX_NAME:
        raise Refused(f"{quoted(branch)} is not a valid name for a git branch. Choose one such as fix/login.")


def tip(git: Git, branch: str) -> str:
    """It is empty if there is no such branch."""
    return git.commit_of(f"refs/heads/{branch}") or ""


def contains(git: Git, later: str, commit: str) -> bool:
    return bool(later) and git.attempt("merge-base", "--is-ancestor", commit, later) is not None


def made_here(git: Git, branch: str) -> bool:
    """Whether natsbus made the branch. git forgets that when the branch is deleted."""
    return git.attempt("config", "--local", "--get", f"branch.{branch}.natsbus") == "true"


def claim(git: Git, branch: str) -> None:
    """Call this before making a branch, so that no crash leaves one that passes for the user's."""
    git.run("config", "--local", f"branch.{branch}.natsbus", "true")


def checked_out_in(git: Git, branch: str) -> Path | None:
    listing = git.run("for-each-ref", "--format=%(refname)%00%(worktreepath)", f"refs/heads/{branch}")
    folders = dict(line.partition("\0")[::2] for line in listing.split("\n"))
    folder = folders.get(f"refs/heads/{branch}")
    return Path(folder) if folder else None


def require_free(git: Git, branch: str, *, by_tool: bool = False) -> None:
    """Refuse a branch that work may not land on by itself."""
    check_name(branch)
    if folder := checked_out_in(git, branch):
        raise Refused(
            f"The branch {quoted(branch)} is checked out in {folder}, so nothing lands on it by itself. "
            "Choose another branch, or merge finished tasks there with `natsbus land`."
        )
    if by_tool and tip(git, branch) and not made_here(git, branch):
        raise Refused(f"A tool lands work only on a new branch or one that natsbus made, not on {quoted(branch)}.")
    require_room(git, branch)


def require_room(git: Git, branch: str) -> None:
    """Refuse a name that git cannot write, or under which it would move a branch that is in use."""
    listing = git.run("for-each-ref", "--format=%(refname:lstrip=2)%00%(symref:lstrip=2)", "refs/heads")
    stands_for = dict(line.partition("\0")[::2] for line in listing.split("\n"))
    if target := stands_for.get(branch):
        raise Refused(f"{quoted(branch)} is only another name for the branch {quoted(target)}. Name that one.")
    for taken in stands_for:
        is_same_file = branch not in stands_for and taken.casefold() == branch.casefold()  # So it is on a Mac.
        if is_same_file or taken.startswith(f"{branch}/") or branch.startswith(f"{taken}/"):
            raise Refused(f"git cannot have a branch {quoted(branch)} beside {quoted(taken)}. Choose another name.")
    if branch in stands_for and _is_being_rebased(git, branch):
        raise Refused(f"The branch {quoted(branch)} is in the middle of a rebase. Finish that, or choose another.")


def _is_being_rebased(git: Git, branch: str) -> bool:
    """git then lists it as checked out nowhere."""
    shared = Path(git.folder, git.run("rev-parse", "--git-common-dir"))
    names = [*shared.glob("rebase-*/head-name"), *shared.glob("worktrees/*/rebase-*/head-name")]
    return any(read_text(file) == f"refs/heads/{branch}\n" for file in names)


def move(git: Git, branch: str, old: str, new: str) -> bool:
    """Move a branch that nobody has checked out. False if it no longer stands at `old`, which is empty if it is new."""
    if not old and not tip(git, branch):
        claim(git, branch)
    try:
        git.run("update-ref", "-m", "natsbus: land", f"refs/heads/{branch}", new, old)
    except Refused:
        if tip(git, branch) == old:
            raise
        return False
    return True


def fast_forward(checkout: Git, branch: str, old: str, new: str) -> bool:
    """`move`, for the branch of a checkout. git refuses if that would overwrite an edit or an ignored file."""
    if tip(checkout, branch) != old:
        return False
    try:
        checkout.run("merge", "--quiet", "--ff-only", "--no-autostash", "--no-overwrite-ignore", new)
    except Refused:
        if tip(checkout, branch) == old:
            raise
        return False
    return True


def drop_if_in(git: Git, branch: str, other: str) -> bool:
    """Delete a branch whose commits are all on the other, unless it is checked out. True if it is gone."""
    own = tip(git, branch)
    if own and contains(git, tip(git, other), own):
        git.attempt("branch", "--delete", "--force", "--", branch)
    return not tip(git, branch)
