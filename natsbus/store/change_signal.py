"""Sleeping until something is published. The signal only says to look again, so a lost connection fires it too."""

import asyncio
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import TracebackType
from typing import Self

from nats import errors
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from natsbus.store.connection import Connection

TOO_MANY = "*"
"""Stands in `Announcements.heard` for all the subjects that it had no room for."""
_MOST_SUBJECTS = 64


class ChangeSignal:
    def __init__(self, connection: Connection, wanted: Callable[[str], bool] = lambda _: True) -> None:
        """`wanted` is asked, for each subject that arrives, whether it is worth firing for."""
        self._connection = connection
        self._wanted = wanted
        self._fired = asyncio.Event()
        self._generation = 0
        self._subscriptions: dict[str, Subscription] = {}

    async def __aenter__(self) -> Self:
        self._connection.on_loss.add(self.fire)
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._connection.on_loss.discard(self.fire)
        for subscription in self._subscriptions.values():
            await unsubscribe(subscription)

    @property
    def quiet(self) -> bool:
        """Whether it has been listening without a break since it was armed, and has heard nothing."""
        return self.unbroken and not self._fired.is_set()

    @property
    def unbroken(self) -> bool:
        return self._connection.connected and self._connection.generation == self._generation

    def fire(self) -> None:
        self._fired.set()

    async def arm(self, subjects: Iterable[str]) -> None:
        """Call before each look: whatever is published from now on fires it."""
        self._fired.clear()
        await self._connection.ready()
        if self._generation != self._connection.generation:
            self._generation = self._connection.generation
            self._subscriptions = {}
        wanted = set(subjects)
        for subject in self._subscriptions.keys() - wanted:
            await unsubscribe(self._subscriptions.pop(subject))
        for subject in wanted - self._subscriptions.keys():
            self._subscriptions[subject] = await self._connection.subscribe(subject, self._on_message)

    async def wait(self, timeout: float) -> None:
        timer = asyncio.get_running_loop().call_later(timeout, self.fire)
        try:
            await self._fired.wait()
        finally:
            timer.cancel()

    async def fires_within(self, timeout: float) -> bool:
        """As `wait`, but the time running out does not fire it."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._fired.wait()
        return not self.quiet

    async def _on_message(self, message: Msg) -> None:
        if self._wanted(message.subject):
            self.fire()


class Announcements(ChangeSignal):
    """A signal that also remembers what fired it."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self.heard: dict[str, int] = {}
        """The newest sequence that was announced on each subject. The reader removes what it has dealt with."""

    async def _on_message(self, message: Msg) -> None:
        seq = (message.headers or {}).get("Nats-Sequence", "")
        subject = message.subject if len(self.heard) < _MOST_SUBJECTS else TOO_MANY
        self.heard[subject] = int(seq) if seq.isdecimal() else sys.maxsize


async def unsubscribe(subscription: Subscription) -> None:
    with suppress(errors.Error):  # it went with its connection
        await subscription.unsubscribe()
