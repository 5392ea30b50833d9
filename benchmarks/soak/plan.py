"""The settings of one run. Its processes and its checker all read them from the run's folder."""

import json
from typing import NamedTuple

GONE_SEC = 2
STALL_SEC = 6
"""The hosts' `gone_grace_sec` and `stall_min`."""

WIND_DOWN_SEC = 10
"""No task is abandoned this close to the end, so that the end need not wait for its stall."""


class Plan(NamedTuple):
    seed: int = 1
    seconds: int = 600
    pace: float = 1
    burst: int = 1
    retention_sec: int = 0
    """Zero leaves it at 30 days."""
    lost_tails: bool = False
    wake_bound_sec: float = 10
    bulk: int = 0

    def save(self, folder):
        (folder / "plan.json").write_text(json.dumps(self._asdict()))

    @classmethod
    def load(cls, folder):
        return cls(**json.loads((folder / "plan.json").read_text()))
