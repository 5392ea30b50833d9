"""The sender's record of a delegation."""

from typing import NamedTuple

from natsbus.model.inbox import Entry

DESCRIPTION = 200
ORPHAN_SEC = 10
"""How long a wait may stand without its message."""


class Wait(NamedTuple):
    task_id: str
    agent: str
    slug: str
    description: str
    delegated_to: str
    created: float
    touched: float
    """The last sign of life, from which quiet hours are counted."""
    message_id: str = ""
    """Empty for work that was handed over outside the bus."""
    deadline: float = 0
    first_result: str = ""
    state: str = "open"
    ended: float = 0
    note: str = ""

    def overdue(self, now: float) -> bool:
        return 0 < self.deadline <= now

    def quiet(self, now: float, quiet_sec: float) -> bool:
        """A wait with a deadline to come is allowed its silence."""
        return self.deadline <= now and self.touched + quiet_sec <= now

    def exempts(self, entry: Entry) -> bool:
        """The first result always wakes, whatever the cap."""
        return self.state == "open" and entry.result and self.first_result in ("", entry.id)

    def rearmed(self, now: float) -> "Wait":
        deadline = 0 if self.overdue(now) else self.deadline
        return self._replace(state="open", ended=0, touched=now, first_result="", deadline=deadline)

    def with_result(self, message_id: str, now: float) -> "Wait":
        return self._replace(first_result=self.first_result or message_id, touched=now)
