"""Merging a branch's tip with the work in a worktree, and committing what its executor has resolved."""

import re
from collections.abc import Iterable
from pathlib import Path

from natsbus.core.errors import Refused
from natsbus.core.finishing import Conflicted
from natsbus.home import checkouts
from natsbus.home.runs import Worktree
from natsbus.runners.git import branches, provisions, worktrees
from natsbus.runners.git.command import Git

_MARKER = re.compile(r"^(?:<{7,}|\|{7,}|>{7,})(?: .*)?\r?$|^={7}\r?$", re.MULTILINE)


def merge(git: Git, commit: str, tip: str, message: str) -> str | Conflicted:
    """The commit that has both, which the worktree then holds. At a conflict it stays in the middle of the merge."""
    if not tip or branches.contains(git, commit, tip):
        return commit
    if branches.contains(git, tip, commit):
        return tip
    git = git.unattended()
    provisions.give_way(git, tip)
    try:
        git.run("merge", "--quiet", "--no-commit", "--no-ff", "--no-verify-signatures", tip)
    except Refused:
        if conflicts := git.names("diff", "--name-only", "--diff-filter=U"):
            return Conflicted(tuple(conflicts))
        if git.attempt("merge-base", commit, tip) is None:
            raise Refused("it has not landed: it shares no history with that branch, or the clone is shallow") from None
        raise
    return _conclude(git, tip, message)


def _conclude(git: Git, tip: str, message: str) -> str:
    """The tip is the first parent, so that the branch's own history lists one task after another."""
    parents = ("-p", tip, "-p", "HEAD")
    merged = git.run("commit-tree", *parents, "-m", message, git.run("write-tree"))
    git.run("update-ref", "HEAD", merged)
    git.run("merge", "--quit")
    _update_submodules(git)
    return merged


def _update_submodules(git: Git) -> None:
    if Path(git.folder, ".gitmodules").exists():
        git.attempt("submodule", "--quiet", "update", "--checkout", "--recursive")


def with_markers(git: Git, files: Iterable[str], sides: Iterable[str]) -> tuple[str, ...]:
    """The files that have more lines like markers than the two sides of the merge had."""

    def count(text: str) -> int:
        return len(_MARKER.findall(text))

    def has_markers(file: str) -> bool:
        path = Path(git.folder, file)
        found = count(path.read_bytes().decode("latin-1")) if path.is_file() else 0
        return bool(found) and found > sum(count(git.attempt("show", f"{side}:{file}") or "") for side in sides)

    return tuple(filter(has_markers, files))


def reopen(git: Git, commit: str, tip: str) -> None:
    """Undo the commit of a merge that still has markers, so that they are in no history. The files stay as they are."""
    if not git.commit_of("MERGE_HEAD") and branches.contains(git, "HEAD", tip):
        git.run("reset", "--quiet", "--soft", commit, "--")
        (checkouts.git_folder(Path(git.folder)) / "MERGE_HEAD").write_text(f"{tip}\n")


def commit_resolution(git: Git, message: str) -> None:
    """End a merge that is under way, with its conflicting files as they are now."""
    tip = git.commit_of("MERGE_HEAD")
    if tip is None:
        return
    root = Path(git.folder)
    provided = provisions.Provisions.of(root)
    # A file may have been staged with its markers, and resolved only then.
    if unstaged := [file for file in git.names("diff", "--name-only") if not provided.covers(root, file)]:
        git.run("add", "--all", "--", *(f":(literal){file}" for file in unstaged))
    _conclude(git.unattended(), tip, message)


def give_up(git: Git) -> None:
    """Leave a merge that is under way. The work before it is committed."""
    if git.commit_of("MERGE_HEAD"):
        git.run("reset", "--quiet", "--hard")


def restore(git: Git, worktree: Worktree, commit: str) -> str:
    """Have the worktree hold just that commit. Gives a commit on no branch with whatever else it held, if anything."""
    give_up(git)
    before = git.commit_of("HEAD") or ""
    head = before
    if git.run("status", "--porcelain", "--untracked-files=normal"):  # This look costs a fraction of the next.
        worktrees.commit_all(git.caller, worktree, "Set aside by natsbus")
        head = git.commit_of("HEAD") or ""
    if head != commit:
        git.run("reset", "--quiet", "--hard", commit, "--")
        _update_submodules(git)
    return "" if head == before else head


def own_base(git: Git, base: str, commit: str, tip: str) -> str:
    """Where the work's own changes begin. Once a branch is merged in, that is later than the work's base."""
    shared = git.attempt("merge-base", commit, tip) if tip else None
    if shared is None or shared == commit or branches.contains(git, base, shared):
        return base
    return shared
