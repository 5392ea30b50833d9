"""Taking commits from one clone to another as a bundle. Neither clone gets a branch by that."""

from collections.abc import Sequence
from pathlib import Path

from natsbus.core.errors import Refused
from natsbus.core.ids import digest, is_commit
from natsbus.home.folder import read_text
from natsbus.runners.git.command import Git, alone_in
from natsbus.runners.git.contents import some

MAX_MB = 256
_MB = 1024 * 1024
_TIPS = 100
_DEEPEST = 20_000
_THINNING = 16
_LFS_POINTER = "^oid sha256:[0-9a-f]{64}$"


class Unrelated(Refused):
    """Two repositories have no commit in common, as far as they can tell."""

    def __init__(self) -> None:
        super().__init__(
            "The two repositories have no history in common. Use clones of one project, "
            "and in a shallow one run `git fetch --unshallow`."
        )


def has(git: Git, commit: str) -> bool:
    """Whether the commit is there with all that it needs."""
    known = ("--branches", "--remotes", "--tags")  # With --all, git fails at a worktree that is half made.
    return git.attempt("rev-list", "--objects", "--quiet", commit, "--not", *known) is not None


def sample(git: Git, unnamed: Sequence[str] = ()) -> list[str]:
    """Commits by which another clone can tell what this one has: its tips, and ever fewer from further back."""
    listing = ("for-each-ref", f"--count={_TIPS}", "--sort=-committerdate", "--format=%(objectname)")
    commits = [*_present(git, unnamed), *git.run(*listing, "refs/heads", "refs/remotes").split()]
    history = (git.attempt("rev-list", f"--max-count={_DEEPEST}", "HEAD", "--branches", "--remotes") or "").split()
    depth = 0
    while depth < len(history):
        commits.append(history[depth])
        depth += 1 + depth // _THINNING
    return list(dict.fromkeys([*commits, *history[-1:]]))


def shared(git: Git, commit: str, theirs: Sequence[str]) -> list[str]:
    """Those of another clone's `sample` that this one has too. Raises `Unrelated` unless they share its history."""
    known = _present(git, theirs)
    if not known or git.attempt("merge-base", commit, *known) is None:
        raise Unrelated
    return known


def _present(git: Git, commits: Sequence[str]) -> list[str]:
    asked = "".join(f"{one}\n" for one in commits if is_commit(one))
    found = git.run("cat-file", "--batch-check=%(objectname) %(objecttype)", stdin=asked) if asked else ""
    return [line.removesuffix(" commit") for line in found.split("\n") if line.endswith(" commit")]


def pack(git: Git, commit: str, theirs: Sequence[str], file: Path) -> bool:
    """Bundle what the clone with that `sample` lacks of a commit. False if that is nothing."""
    known = shared(git, commit, theirs)
    commits = git.run("rev-list", commit, "--not", *known).split()
    if not commits:
        return False
    _refuse_cut_history(git, commits)
    _refuse_lfs(git, commit, known)
    # A bundle holds only what has a name. If a crash leaves this one, the next try removes it.
    reference = f"refs/natsbus/bundle-{digest(ascii(file), 10)}"
    git = git.unattended()
    git.run("update-ref", reference, commit)
    try:
        git.run("bundle", "create", "--quiet", str(file), reference, "--not", *known)
    finally:
        git.attempt("update-ref", "-d", reference)
    check_size(file.stat().st_size)
    return True


def check_size(size: int) -> None:
    if size > MAX_MB * _MB:
        raise Refused(
            f"The commits take {-(-size // _MB)} MB, and at most {MAX_MB} MB go with a task. "
            "Bring them to the other clone with git, or take the large files out of them."
        )


def _refuse_cut_history(git: Git, commits: list[str]) -> None:
    """git would make a bundle that nobody can use."""
    boundary = read_text(Path(git.folder, git.run("rev-parse", "--git-path", "shallow"))) or ""
    if set(boundary.split()).intersection(commits):
        raise Refused(f"{git.folder} is a shallow clone, and lacks history. Run `git fetch --unshallow` there.")


def _refuse_lfs(git: Git, commit: str, known: list[str]) -> None:
    """A bundle would have the pointers, and not the files."""
    if git.attempt("grep", "--quiet", "filter=lfs", commit, "--", ":(top,glob)**/.gitattributes") is None:
        return
    options = ("--format=", "--name-only", "--diff-filter=AM", "--no-textconv", f"-G{_LFS_POINTER}")
    if files := [name for name in git.names("log", *options, commit, "--not", *known) if name]:
        raise Refused(
            f"The commits change {some(files)} in Git LFS, whose files do not travel with a task. "
            "Push them, and fetch them in the other clone."
        )


def copy(source: Git, git: Git, commit: str, file: Path) -> None:
    """For two clones on one host. `file` is for the bundle."""
    if has(git, commit):
        return
    if pack(source, commit, sample(git), file):
        unpack(git, file, commit)
    else:
        require(git, commit)


def unpack(git: Git, file: Path, commit: str) -> None:
    try:
        with alone_in(str(Path(git.folder, git.run("rev-parse", "--git-common-dir")))):
            git.run("bundle", "unbundle", str(file))
    except Refused as error:
        if git.attempt("rev-parse", "--is-shallow-repository") == "true":
            raise Refused(f"{git.folder} is a shallow clone. Run `git fetch --unshallow` there. {error}") from None
        raise
    require(git, commit)


def require(git: Git, commit: str) -> None:
    """A shallow clone lacks what is older than its history, and no bundle brings that."""
    if not has(git, commit):
        raise Refused(f"{git.folder} still lacks a part of {commit}. In a shallow clone, run `git fetch --unshallow`.")
