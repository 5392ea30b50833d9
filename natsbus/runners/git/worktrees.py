"""A git worktree with a branch of its own: making one, saying what changed in it, and removing it without loss."""

import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from natsbus.core import ids
from natsbus.core.caller import Caller
from natsbus.core.errors import Refused
from natsbus.core.text import quoted
from natsbus.home import checkouts
from natsbus.home.runs import Work, Worktree
from natsbus.runners.git import branches, provisions, submodules
from natsbus.runners.git.command import Git, alone_in
from natsbus.runners.git.contents import Contents, some
from natsbus.runners.git.provisions import Provisions
from natsbus.runners.git.start import AT_HEAD, Start

_PATHS_ON_INPUT = ("--pathspec-from-file=-", "--pathspec-file-nul")


class Removal(NamedTuple):
    kept_because: str = ""
    """What would be lost, as a clause such as "it has uncommitted work in a.py". Empty if the worktree is gone."""
    deleted: tuple[str, ...] = ()
    """The caches, links and other files in no commit that went with it."""
    only_ignored: bool = False
    """Whether it was kept only for files that git ignores."""


def plan(
    caller: Caller, source: Path, root: Path, branch: str, start: Start = AT_HEAD, *, goes_on: bool = False
) -> Worktree:
    """Check that a worktree of `source` could be made at `root`, and change nothing.

    Work that `goes_on` keeps its branch, if that is there.
    """
    git = Git(caller, source)
    found = git.attempt("rev-parse", "--git-common-dir")
    if found is None:
        raise Refused(f"{source} is in no git repository that git will use. Run `git init` there, or use no worktree.")
    earlier_work = branches.tip(git, branch) if goes_on else ""
    base, first = start._replace(work=earlier_work or start.work).commits(git)
    if earlier_work:
        base = git.attempt("merge-base", base, earlier_work) or earlier_work
    else:
        _check_branch(git, branch)
    if branch == start.onto:
        raise Refused(f"Work cannot land on its own branch {quoted(branch)}. Choose another name for one of them.")
    if os.path.lexists(root):
        raise Refused(f"{root} exists already. Remove it, or choose another name.")
    inside = git.run("rev-parse", "--show-prefix")
    checkout = os.path.realpath(source / git.run("rev-parse", "--show-cdup"))
    repository = Path(os.path.realpath(source / found))
    planned = Worktree(str(repository), os.path.realpath(root), branch, base, inside, checkout)
    planned = planned._replace(carried="" if earlier_work or first == base else first)
    return planned._replace(repository_inode=repository.stat().st_ino, continues=bool(earlier_work))


def _check_branch(git: Git, branch: str) -> None:
    branches.check_name(branch)
    if branches.tip(git, branch):
        raise Refused(f"The branch {quoted(branch)} exists already. Choose another name, or delete it.")
    branches.require_room(git, branch)


def make(caller: Caller, worktree: Worktree) -> None:
    """Make what `plan` gave. After a failure there is neither a folder nor a branch of this call's making."""
    git = Git(caller, worktree.source)  # git finds the hooks of a relative `core.hooksPath` only from a checkout.
    # The folder and the branch are each claimed in one step, so of two callers that race, one undoes only its own.
    try:
        Path(worktree.root).mkdir(parents=True)
    except OSError as error:
        raise Refused(f"Cannot make the worktree {worktree.root}: {error.strerror}.") from None
    try:
        if not worktree.continues:
            git.run("branch", "--no-track", worktree.branch, worktree.carried or worktree.base)
    except BaseException:
        Path(worktree.root).rmdir()
        raise
    try:
        with alone_in(worktree.repository):
            git.run("worktree", "add", "--quiet", worktree.root, worktree.branch)
        provisions.copy_included(git, Path(worktree.root))
        submodules.fill(Git(caller, worktree.root), Path(worktree.source))
        worktree.folder.mkdir(parents=True, exist_ok=True)  # The source folder may hold no tracked file.
    except BaseException:
        discard(caller, worktree)
        raise


def discard(caller: Caller, worktree: Worktree) -> None:
    """Undo as much of `make` as was done. It looks for no work, so it is only for a worktree that nobody has used."""
    git = shared_git(caller, worktree)
    shutil.rmtree(worktree.root, ignore_errors=True)
    # git locks a worktree while it makes it, and the second --force overrides that.
    with alone_in(worktree.repository):
        git.attempt("worktree", "remove", "--force", "--force", worktree.root)
        _drop_unused_branch(git, worktree._replace(base=worktree.carried or worktree.base))


def present_branch(caller: Caller, worktree: Worktree) -> str | None:
    """The branch that is checked out there now."""
    if not _is_checked_out(worktree):
        return None
    return Git(caller, worktree.root).attempt("branch", "--show-current") or None


def changes(caller: Caller, worktree: Worktree) -> Work:
    """What has been committed since `make`, and to which branch: an agent may have changed or renamed it."""
    git = shared_git(caller, worktree)
    branch = present_branch(caller, worktree)
    if not branch or branches.tip(git, branch) == worktree.base:
        branch = worktree.branch
    tip = branches.tip(git, branch) or worktree.base
    if _is_checked_out(worktree):
        tip = provisions.before_any_copy(Git(caller, worktree.root), worktree.base, tip, branch)
    commits = int(git.run("rev-list", "--count", f"{worktree.base}..{tip}"))
    work = Work(branch, commits, base=worktree.base, commit=tip)
    if _is_checked_out(worktree) and _contents(caller, worktree).uncommitted:
        return work
    files = git.names("diff-tree", "-r", "--name-only", "--no-renames", worktree.base, tip)
    return work._replace(files=sorted(files))


def commit_all(caller: Caller, worktree: Worktree, message: str) -> None:
    """Commit the uncommitted work to the worktree's branch."""
    if not _is_checked_out(worktree) or _is_half_made(worktree):
        return
    if present_branch(caller, worktree) != worktree.branch:
        raise Refused(f"it has left the branch {worktree.branch}")
    git = Git(caller, worktree.root)
    clean = provisions.before_any_copy(git, worktree.base, "HEAD", worktree.branch)
    if clean != "HEAD":  # The commits from there on become part of the next, without the copied file.
        git.run("reset", "--quiet", "--soft", clean, "--")
    contents = _contents(caller, worktree)
    if contents.unfinished or not contents.uncommitted:
        return
    git = git.unattended()
    # If the work stays uncommitted, `remove` keeps the worktree.
    _stage(git, contents, "HEAD")
    git.attempt("commit", "--quiet", "--message", message)


def _stage(git: Git, contents: Contents, parent: str) -> None:
    """What is no work is not even read, since git would keep its content."""
    no_work = contents.no_work()
    untracked = set(git.names("ls-files", "--others", "--exclude-standard"))
    left_out = "".join(f":(exclude,literal){path}\0" for path in no_work if path in untracked)
    git.attempt("add", "--all", *_PATHS_ON_INPUT, stdin=f".\0{left_out}")
    if no_work:
        git.run("reset", "--quiet", parent, *_PATHS_ON_INPUT, stdin="".join(f":(literal){path}\0" for path in no_work))


def snapshot(caller: Caller, worktree: Worktree) -> str:
    """A commit with all the work so far, which changes nothing in the worktree. It is empty if there is no work."""
    with alone_in(worktree.repository), TemporaryDirectory() as scratch:
        if not _is_checked_out(worktree) or _is_half_made(worktree):
            commit = branches.tip(shared_git(caller, worktree), worktree.branch)
            return "" if commit == worktree.base else commit
        git = Git(caller, worktree.root)
        head = provisions.before_any_copy(git, worktree.base, git.run("rev-parse", "HEAD"), worktree.branch)
        contents = _contents(caller, worktree)
        if not contents.unfinished:  # The files of a merge may have markers, and the work before it is committed.
            git = git._replace(index_file=Path(scratch, "index"))
            shutil.copy2(checkouts.git_folder(Path(worktree.root)) / "index", Path(scratch, "index"))
            _stage(git, contents, head)
            tree = git.run("write-tree")
            if tree != git.run("rev-parse", f"{head}^{{tree}}"):
                return git.commit_tree(tree, [head], "Unfinished work")
        return "" if head == worktree.base else head


def uncommitted(caller: Caller, worktree: Worktree) -> str:
    """Why the worktree's last commit lacks some of its work. It is empty if that has all."""
    return _contents(caller, worktree).uncommitted_work() if _is_checked_out(worktree) else "it is no git worktree"


def fingerprint(git: Git) -> str:
    """A value that changes with any work in a checkout. It is empty for a folder that is in no repository."""
    root = git.attempt("rev-parse", "--show-toplevel")
    if root is None:
        return ""
    facts: list[object] = [git.attempt("rev-parse", "HEAD^{tree}")]
    for entry in git.names("status", "--porcelain", "--no-renames", "--untracked-files=all"):
        path = Path(root, entry[3:])
        found = path.lstat() if os.path.lexists(path) else None
        if "__pycache__" not in path.parts:
            facts.append((entry, found and (found.st_size, found.st_mtime_ns)))
    return ids.digest(ascii(facts), 20)


def make_scratch(caller: Caller, beside: Worktree, root: Path, commit: str) -> None:
    """Make a checkout of that commit with no branch, in the repository of another worktree."""
    remove_scratch(caller, beside, root)
    with alone_in(beside.repository):
        shared_git(caller, beside).unattended().run("worktree", "add", "--quiet", "--detach", str(root), commit)


def remove_scratch(caller: Caller, beside: Worktree, root: Path) -> None:
    shutil.rmtree(root, ignore_errors=True)
    with alone_in(beside.repository):
        shared_git(caller, beside).attempt("worktree", "remove", "--force", "--force", str(root))


def remove(caller: Caller, worktree: Worktree, *, spare_ignored: bool = True) -> Removal:
    """Remove a worktree unless something would be lost. Its branch goes too only if nothing was committed to it.

    It is safe to repeat. End whatever works in the folder first.
    """
    if _is_half_made(worktree):
        discard(caller, worktree)
    with alone_in(worktree.repository):
        try:
            if os.path.lexists(worktree.root):
                removal = _remove_folder(caller, worktree, spare_ignored)
            else:
                removal = _remove_missing(caller, worktree)
        except Refused as error:
            return Removal(str(error).rstrip("."))
        if not removal.kept_because:
            _drop_unused_branch(shared_git(caller, worktree), worktree)
        return removal


def _remove_folder(caller: Caller, worktree: Worktree, spare_ignored: bool) -> Removal:
    if not _is_checked_out(worktree):
        return Removal("it is no longer a git worktree")
    contents = _contents(caller, worktree)
    loss = contents.loss()
    if loss:
        return Removal(loss)
    if contents.ignored and spare_ignored:
        return Removal(f"it has files that git ignores: {some(contents.ignored)}", only_ignored=True)
    deleted = (*contents.ignored, *contents.disposable())
    # git's own check would refuse submodules and new files. Even with --force, it refuses a worktree that is locked.
    force = ["--force"] if contents.has_submodules or contents.no_work() else []
    shared_git(caller, worktree).run("worktree", "remove", *force, worktree.root)
    return Removal(deleted=deleted)


def _remove_missing(caller: Caller, worktree: Worktree) -> Removal:
    """A folder that is not there may have been deleted, or moved with its work. Only its repository can tell."""
    repository = Path(worktree.repository)
    if not repository.is_dir() or worktree.repository_inode not in (0, repository.stat().st_ino):
        return Removal("it is no longer there, and neither is its repository, so it may have been moved")
    git = shared_git(caller, worktree)
    git.attempt("worktree", "remove", worktree.root)  # git still lists a folder that somebody has deleted.
    elsewhere = branches.checked_out_in(git, worktree.branch)
    if elsewhere and checkouts.origin_of(elsewhere):
        return Removal(f"it is no longer there, and its branch is checked out in {elsewhere}")
    return Removal()


def followed(caller: Caller, worktree: Worktree, checkout: Path, root: Path) -> Worktree | None:
    """The worktree at `root`, if it has come there with its renamed checkout. git is told of its new place."""
    own = checkouts.git_folder(root)
    still_names_old_place = own.parent.parent == Path(worktree.repository)
    if not (still_names_old_place or checkouts.branch(root) == worktree.branch):
        return None
    if Git(caller, checkout).attempt("worktree", "repair", str(root)) is None:
        return None
    repository = checkouts.shared_git_folder(checkout)
    moved = worktree._replace(root=str(root), source=str(checkout))
    return moved._replace(repository=str(repository), repository_inode=repository.stat().st_ino)


def _is_half_made(worktree: Worktree) -> bool:
    """Whether `make` or `prepare` was cut short. git locks a worktree while it fills it, and writes the index last."""
    root = Path(worktree.root)
    if not _is_checked_out(worktree):
        return root.is_dir() and not any(root.iterdir())
    own = checkouts.git_folder(root)
    return Provisions.of(root).preparing or ((own / "locked").exists() and not (own / "index").exists())


def _is_checked_out(worktree: Worktree) -> bool:
    """Without this file, git would answer for whichever repository lies above the folder."""
    return Path(worktree.root, ".git").is_file()


def _contents(caller: Caller, worktree: Worktree) -> Contents:
    project = Path(worktree.source) if worktree.source else Path(worktree.repository).parent
    return Contents(Git(caller, worktree.root), worktree.base, project)


def shared_git(caller: Caller, worktree: Worktree) -> Git:
    """git for the repository as a whole. The checkout that the worktree was made from may be gone by now."""
    return Git(caller, worktree.repository, is_git_folder=True)


def _drop_unused_branch(git: Git, worktree: Worktree) -> None:
    if branches.tip(git, worktree.branch) == worktree.base and not worktree.continues:
        git.attempt("branch", "--delete", "--force", worktree.branch)  # It stays if somebody has it checked out.
