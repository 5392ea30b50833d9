"""An answer that is kept until the server announces a write that may change it."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from natsbus.store.change_signal import ChangeSignal
from natsbus.store.connection import Connection

T = TypeVar("T")


class Cached(Generic[T]):
    """An announcement comes before the reply to any later request, so the answer is current just after a request."""

    def __init__(
        self,
        connection: Connection,
        fetch: Callable[[], Awaitable[T]],
        subjects: Callable[[], list[str]],
        keep_sec: Callable[[T], float] = lambda _: math.inf,
    ) -> None:
        """Every write that changes the answer is announced on one of `subjects`. `keep_sec` bounds an answer's age."""
        self._connection = connection
        self._fetch = fetch
        self._subjects = subjects
        self._keep_sec = keep_sec
        self._signal = ChangeSignal(connection)
        self._fetching = asyncio.Lock()
        self._answer: T
        self._good_until = -math.inf

    @property
    def current(self) -> bool:
        return time.monotonic() < self._good_until and self._signal.quiet

    @property
    def would_ask(self) -> bool:
        """Whether `get`, if called now, makes a request of its own."""
        return not self.current and not self._fetching.locked()

    async def get(self) -> T:
        if self._connection.clustered:  # A cluster's servers learn of a subscription a moment late.
            return await self._fetch()
        if self.current:
            return self._answer
        async with self._fetching:
            if self.current:  # Another caller has fetched it meanwhile.
                return self._answer
            self._good_until = -math.inf
            subjects = self._subjects()
            await self._signal.arm(subjects)
            self._answer = await self._fetch()
            if subjects == self._subjects():  # Otherwise the answer depends on something that was not listened to.
                self._good_until = time.monotonic() + self._keep_sec(self._answer)
            return self._answer

    def doubt(self) -> None:
        """Have the next `get` fetch the answer anew."""
        self._signal.fire()

    async def forget(self) -> None:
        """Drop the answer and stop listening."""
        self._good_until = -math.inf
        await self._signal.arm(())
