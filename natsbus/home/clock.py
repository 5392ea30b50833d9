"""This host's one clock. It knows the time on the wall, the time awake, and when the host has slept.

The node keeps a checkpoint in the home, from which any process knows of a sleep the moment that it ends.
"""

import json
import time
from functools import lru_cache

from natsbus.core import records
from natsbus.core.sleep import Checkpoint, Sleep, time_asleep
from natsbus.home.folder import Home, write_file

TICK_SEC = 0.5
_LONGEST_STEP_SEC = 3 * TICK_SEC
_RENEW_SEC = 60


class Clock:
    def __init__(self, home: Home) -> None:
        self.woke_at = 0.0
        """When the host last woke or this process began, in time awake."""
        self._file = home.node_dir / "sleeps.json"
        self._read_at = self.now()
        self._awake = 0.0

    def now(self) -> float:
        return time.time()

    def awake(self) -> float:
        """The seconds for which this process has been running.

        It has to be read every `TICK_SEC`. A much longer gap means that the host slept or the process was frozen.
        """
        now = self.now()
        step = now - self._read_at
        self._read_at = now
        if 0 <= step <= _LONGEST_STEP_SEC:
            self._awake += step
        else:
            self.woke_at = self._awake
        return self._awake

    def sleeps(self) -> tuple[Sleep, ...]:
        return self._present(self._stored()).sleeps

    def asleep_since(self, moment: float) -> float:
        """The seconds that this host has slept since a time on the wall clock."""
        return time_asleep(self.sleeps(), moment, self.now())

    def awake_since(self, moment: float) -> float:
        return self.now() - moment - self.asleep_since(moment)

    def renew_checkpoint(self) -> None:
        """The node calls this every second, so that the end of each sleep is known to a second."""
        stored = self._stored()
        present = self._present(stored)
        if stored is None or stored.sleeps != present.sleeps or abs(present.wall - stored.wall) > _RENEW_SEC:
            write_file(self._file, json.dumps(records.dump(present)))

    def _present(self, stored: Checkpoint | None) -> Checkpoint:
        clocks = self.now(), time.monotonic()
        return stored.advanced(*clocks) if stored else Checkpoint(*clocks)

    def _stored(self) -> Checkpoint | None:
        try:
            return _parse(self._file.read_bytes())
        except (OSError, ValueError, TypeError, AttributeError):
            return None


@lru_cache(maxsize=2)
def _parse(data: bytes) -> Checkpoint:
    return records.load(Checkpoint, json.loads(data))
