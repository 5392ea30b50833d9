"""What becomes of a tool's answer. MCP has no receipt for one, so the transport tells what it can see."""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from natsbus.core.errors import Refused


@dataclass
class Answer:
    is_waiting: Callable[[], bool] = lambda: False
    """Whether it may still lie unread in the client's pipe."""
    was_dropped: Callable[[], bool] = lambda: False
    """Whether the client has closed its connection without reading it."""
    abandoned: asyncio.Event = field(default_factory=asyncio.Event)
    """It is set when the client gives the call up, which it can do while the answer is on its way."""
    is_sent: bool = False

    @property
    def is_lost(self) -> bool:
        return self.abandoned.is_set() or self.was_dropped()

    @property
    def has_arrived(self) -> bool:
        return self.is_sent and not self.is_lost and not self.is_waiting()

    async def unless_abandoned(self, waiting: Coroutine[Any, Any, object]) -> None:
        """Wait, unless the client gives up. Over HTTP there is no MCP session, so nothing else would end the call."""
        work = asyncio.create_task(waiting)
        giving_up = asyncio.create_task(self.abandoned.wait())
        try:
            await asyncio.wait((work, giving_up), return_when=asyncio.FIRST_COMPLETED)
        finally:
            work.cancel()
            giving_up.cancel()
        if self.abandoned.is_set():
            raise Refused("The call was cancelled. Nothing was read.")
        work.result()


_current: ContextVar[Answer] = ContextVar("answer")


def begin(answer: Answer) -> None:
    """Make this the answer of the request that the present task is about to pass on."""
    _current.set(answer)


def current() -> Answer:
    """The answer that the present call will give. A relay from before an upgrade tells nothing of it."""
    return _current.get(Answer(is_sent=True))
