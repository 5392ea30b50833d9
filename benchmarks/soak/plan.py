"""The settings of one run. Its processes and its checker all read them from the run's folder."""

import json
from typing import NamedTuple

from benchmarks.soak import cast

TURN_SEC = 2.5
_ORDINARY_RATE = 13
"""The sends a second at pace 1, with the replies that they cause."""

GONE_SEC = 2
STALL_SEC = 6
"""The hosts' `gone_grace_sec` and `stall_min`."""

WIND_DOWN_SEC = 10
"""No task is abandoned this close to the end, so that the end need not wait for its stall."""


class Plan(NamedTuple):
    seed: int = 1
    seconds: int = 600
    pace: float = 1
    rate: float = 0
    """The sends a second to ask for. What the ordinary mail leaves of it is sent as notices, in bulk."""
    retention_sec: int = 0
    """Zero leaves it at 30 days."""
    lost_tails: bool = False
    wake_bound_sec: float = 10

    @property
    def bulk(self):
        """How many notices a session adds in each turn, on average."""
        left = max(self.rate - _ORDINARY_RATE * self.pace, 0)
        return left * TURN_SEC / len(cast.SESSIONS)

    def save(self, folder):
        (folder / "plan.json").write_text(json.dumps(self._asdict()))

    @classmethod
    def load(cls, folder):
        return cls(**json.loads((folder / "plan.json").read_text()))
