"""When a host has slept. Records bear the time of the wall clock, and their age must not count a sleep."""

from collections.abc import Iterable
from typing import NamedTuple

Sleep = tuple[float, float]
"""When it began and when it ended."""

_SHORTEST_SLEEP_SEC = 2
_SHORTEST_WAKING_SEC = 60
"""A Mac with its lid closed wakes for moments, many times a night. Those belong to one sleep."""
_KEPT = 500


class Checkpoint(NamedTuple):
    """Both clocks at one moment, and the sleeps before it. In a sleep only the wall clock goes on."""

    wall: float
    monotonic: float
    sleeps: tuple[Sleep, ...] = ()

    def advanced(self, wall: float, monotonic: float) -> "Checkpoint":
        """The checkpoint of a later moment. A sleep in between is taken to have just ended."""
        awake_sec = monotonic - self.monotonic
        if awake_sec < 0:  # The machine has started again, and so has that clock.
            awake_sec = monotonic
        began = self.wall + awake_sec
        if wall - began < _SHORTEST_SLEEP_SEC:
            return Checkpoint(wall, monotonic, self.sleeps)
        earlier = list(self.sleeps)
        if earlier and 0 <= began - earlier[-1][1] < _SHORTEST_WAKING_SEC:
            began, _ = earlier.pop()
        return Checkpoint(wall, monotonic, (*earlier[-_KEPT:], (began, wall)))


def time_asleep(sleeps: Iterable[Sleep], start: float, end: float) -> float:
    """How many of the seconds between two times went to sleep."""
    return sum(max(min(ended, end) - max(began, start), 0) for began, ended in sleeps)
