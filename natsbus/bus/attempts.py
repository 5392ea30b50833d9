"""One call may be attempted twice: in the node, and again elsewhere if the node fails in the middle of it.

The attempts share a key. Whatever a call makes up follows from that key, so the second attempt stores nothing twice.
"""

import math
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVar

from natsbus.bus.outages import persist
from natsbus.core.ids import digest

T = TypeVar("T")


@dataclass
class Attempt:
    key: str = ""
    """It is empty for a call that nobody will attempt again, such as the library's."""
    repeats: bool = False
    """Whether an earlier attempt may have been carried out, in part or in whole."""
    has_moved: Callable[[], bool] = lambda: False
    """Whether the caller has gone on to another attempt. The end of this one is then not the end of its session."""
    runner: str = field(default_factory=lambda: os.urandom(3).hex())
    """Names whatever runs the caller's calls at present. It starts the ids that those put on a presence."""
    keys_made: int = field(default=0, init=False)

    def new_key(self) -> str:
        """A key for a message whose sender gave none. The first is the attempt's own."""
        if not self.key:
            return os.urandom(8).hex()
        self.keys_made += 1
        if self.keys_made == 1:
            return self.key
        return digest(f"{self.key} {self.keys_made}", 16)

    async def resume(self, wait: Callable[[], Awaitable[T]], until: float = math.inf) -> T:
        """Run a wait. One that the node had begun outlasts an outage up to `until`, as it would have there."""
        if not self.repeats:
            return await wait()

        async def with_the_same_keys() -> T:
            self.keys_made = 0
            return await wait()

        return await persist(with_the_same_keys, until=until)
