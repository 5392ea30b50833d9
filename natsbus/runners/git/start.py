"""The commit that a task's worktree starts at."""

from typing import NamedTuple

from natsbus.core.code import Code
from natsbus.core.errors import Refused
from natsbus.runners.git import branches
from natsbus.runners.git.command import Git
from natsbus.runners.git.contents import some


class Start(NamedTuple):
    """All its commits are in the repository."""

    base: str = ""
    base_named: bool = False
    onto: str = ""
    earlier: tuple[str, ...] = ()
    """The commits of the tasks that it comes after."""
    work: str = ""
    """What an earlier executor of this task has done."""

    @classmethod
    def of(cls, code: Code) -> "Start":
        return cls(code.base, code.base_named, code.onto)

    @property
    def has_earlier_work(self) -> bool:
        """That needs a worktree, whether or not one was asked for."""
        return bool(self.earlier or self.work)

    def commits(self, git: Git) -> tuple[str, str]:
        """The base, against which the task's changes are counted, and the commit to check out."""
        base = self._base(git)
        if not self.work or branches.contains(git, base, self.work):
            return base, base
        return git.attempt("merge-base", base, self.work) or self.work, self.work

    def _base(self, git: Git) -> str:
        heads = list(filter(None, [self.onto and branches.tip(git, self.onto), *self.earlier]))
        if self.base and (self.base_named or not heads):
            heads.append(self.base)
        first = git.commit_of(heads[0] if heads else "HEAD")
        if first is None and heads:
            raise Refused(f"The repository of {git.folder} lacks the commit {heads[0]}. Name another base.")
        if first is None:
            raise Refused(f"{git.folder} has no commit yet, and a worktree starts from one. Commit first.")
        for other in heads[1:]:
            first = _merged(git, first, other)
        return first


AT_HEAD = Start()


def _merged(git: Git, one: str, other: str) -> str:
    if branches.contains(git, one, other):
        return one
    if branches.contains(git, other, one):
        return other
    done = git.finish("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", one, other)
    tree, *conflicts = done.output.removesuffix("\0").split("\0")
    if done.code == 1 and conflicts:
        raise Refused(
            f"The commits that it starts from, {one[:12]} and {other[:12]}, conflict in {some(conflicts)}. "
            "Send the earlier tasks with one onto, or merge them and name that as the base."
        )
    if done.code:
        raise Refused(f"Merging the commits that it starts from needs git 2.38 or newer: {done.complaint}")
    return git.commit_tree(tree, [one, other], "Merge the work that a task starts from")
