"""What holds an agent's turn open, and for how long."""

from collections.abc import Sequence
from typing import NamedTuple

from natsbus.core.address import Address
from natsbus.core.inbox import Entry
from natsbus.core.wake import wakes

MAX_HOLDS = 3


def holds(entry: Entry, session: Address) -> bool:
    """Whether the session should deal with an open message or an unread post before it goes idle."""
    if entry.imported or not wakes(entry, mentions_only=True):
        return False
    if entry.delegation:
        # An executor that has asked, or whose work is being checked, can only wait.
        return entry.mark.asked_by != session.slug and not entry.mark.finishing
    plain_answer = entry.answer and (entry.remark or not entry.task_id)
    if entry.type == "chat" or entry.alert or plain_answer:
        return entry.unread(session.slug)
    return True


def needs_nothing(entry: Entry) -> bool:
    """Whether reading is all that a message needs. A task, a question, a stall and a failure need more."""
    if entry.post:
        return True
    if entry.delegation or entry.type == "question":
        return False
    if entry.result or entry.alert:
        return entry.status in (None, "done") and entry.mark.status != "failed"
    return True


class Turn(NamedTuple):
    """What a session's hooks remember. Mail is named by its place in the stream."""

    told: int = 0
    """The newest mail that a hook has announced."""
    held: int = 0
    """How many stops in a row were held."""
    held_for: int = 0
    """The newest mail that they were held for."""
    excused: int = 0
    """The newest mail that outlasted its holds. Until the next prompt, only newer mail holds again."""
    ungreeted: bool = False
    """Whether the client has dropped the greeting, which the next prompt then repeats."""

    def prompted(self, *, after_hold: bool = False) -> "Turn":
        """With `after_hold`, a prompt that follows a held stop is that hold's own, and the count goes on."""
        if after_hold and self.held:
            return self
        return self._replace(held=0, held_for=0, excused=0)

    def having_told(self, newest: int) -> "Turn":
        return self._replace(told=max(newest, self.told), ungreeted=False)

    def stopped(self, holding: Sequence[int]) -> "Turn":
        """The stop is held if the result's `held` is not zero."""
        newest = max(holding, default=0)
        if newest <= self.excused:
            return self._replace(held=0)
        if self.held >= MAX_HOLDS:
            return self._replace(held=0, excused=self.held_for)
        return self._replace(held=self.held + 1, held_for=newest)
