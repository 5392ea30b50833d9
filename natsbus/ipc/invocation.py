"""One start of `natsbus`, as the command, hook or MCP server that it runs sees it.

The same code runs in the caller's own process (`local_call.py`) or in the node (`remote_call.py`). So it reaches
its caller only through this class.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple

from natsbus.bus.attempts import Attempt
from natsbus.bus.host import Host
from natsbus.core.caller import Caller
from natsbus.home.folder import Home


class Lines(NamedTuple):
    """A conversation in lines, such as MCP."""

    incoming: AsyncIterator[str]
    write: Callable[[str], Awaitable[None]]
    attempt_of: Callable[[str], Attempt] = lambda _: Attempt()
    """The attempt that the request with this id is."""


class Invocation(ABC):
    in_node = False
    arguments: list[str]
    attempt: Attempt
    caller: Caller
    columns: int | None
    """The width of the terminal, or None if standard output is no terminal."""
    began: float
    """When the caller started, on the monotonic clock. A timeout counts from here, even in a second attempt."""

    @abstractmethod
    def write(self, text: str) -> None:
        """Print to standard output."""

    @abstractmethod
    def write_error(self, text: str) -> None:
        """Print to standard error."""

    @abstractmethod
    async def drain(self) -> None:
        """Pass on what was written. Call it between large pieces, so that they do not pile up in the node."""

    @abstractmethod
    async def flush(self, earned: int | None = None) -> None:
        """Return once all that was written has been printed.

        `earned` is the exit code if the call's work is done with that. The call is then not attempted again.
        """

    @abstractmethod
    async def read_input(self, limit: int) -> bytes:
        """All of standard input, or one byte more than `limit`."""

    @abstractmethod
    async def read_hook_input(self) -> bytes:
        """The JSON that a client gives to a hook."""

    @abstractmethod
    def lines(self) -> Lines | None:
        """Begin a conversation in lines. None stands for this process's own standard input and output."""

    @abstractmethod
    def host(self, home: Home) -> AbstractAsyncContextManager[Host]:
        """The bus of a home. It may not be connected yet."""

    @abstractmethod
    async def until_signal(self, work: Coroutine[Any, Any, None]) -> int | None:
        """Run long work so that a signal lets it clean up. Gives the signal's number, if one came."""
