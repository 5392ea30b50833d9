"""A task's options for its code: where the work starts, and what follows once its executor calls it done."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from natsbus.core import records
from natsbus.core.errors import Refused


class Code(NamedTuple):
    test: str = ""
    """The command that must pass, in place of the project's."""
    no_test: bool = False
    """Whether the project's test is left out."""
    review: str = ""
    """The model that must approve the work."""
    onto: str = ""
    """The branch that the work lands on."""
    by_tool: bool = False
    """A tool chose them without a prompt, so `onto` may only be a new branch or one that natsbus made."""
    rework: bool = False
    """Whether the task's last result was sent back, so that it goes on from that work."""
    branch: str = ""
    """For a job that was sent back, the branch that it goes on with."""
    base: str = ""
    """The commit to start from. Until the task is sent, it is as its sender typed it."""
    base_named: bool = False
    """Whether the sender chose it. Otherwise it is the sender's HEAD, and counts only in a clone of that repository."""
    clone: str = ""
    """The sender's checkout, which has the base and gets the result's branch."""
    after: str = ""
    """The ids of the earlier tasks' results that have commits, with spaces between them."""
    own_branch: str = ""
    """The name that a spawn gave its worker's branch."""

    @classmethod
    def load(cls, document: Mapping[str, Any]) -> "Code":
        return records.load_fitting(cls, document)

    @classmethod
    def typed(
        cls, test: str | None, no_test: bool, review: str | None, onto: str | None, base: str | None = None
    ) -> "Code":
        """An empty value is most likely a shell's unset variable, and must not pass for an option left out."""
        for name, value in (("test", test), ("review", review), ("onto", onto), ("base", base)):
            if value is not None and not (isinstance(value, str) and value.strip()):
                raise Refused(f"{name} is empty, or no text. Give it a value, or leave it out.")
        if base and not base.isprintable():
            raise Refused("base is not one line of text. Name a branch, a tag or a commit.")
        return cls(test or "", bool(no_test), review or "", onto or "", base=base or "", base_named=bool(base))

    @property
    def needs_worktree(self) -> bool:
        return bool(self.review or self.onto or self.branch or self.base_named)

    @property
    def is_explicit(self) -> bool:
        """Whether its sender plainly counts on a job or a worker."""
        return self.is_gate or self.base_named

    @property
    def is_gate(self) -> bool:
        """Whether the executor's word is too little to end the task as done."""
        return bool(self.test or self.review or self.onto)
