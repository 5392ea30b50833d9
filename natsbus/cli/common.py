"""What commands share: options, input, and the bus for one call.

A command that the node runs is a coroutine, and uses `acting`, `looking` or `sending`. Any other may be a plain
function, and make its call through `on_host`, `as_session` or `as_observer`.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from natsbus.bus.host import Host
from natsbus.bus.session import Session
from natsbus.cli.output import invocation
from natsbus.core.errors import Unreachable
from natsbus.home.folder import Home
from natsbus.home.identity import identify

if TYPE_CHECKING:
    from natsbus.api import Bus

T = TypeVar("T")

As = Annotated[str | None, typer.Option("--as", metavar="ADDRESS", help="Act as this session.")]
Test = Annotated[
    str | None, typer.Option(metavar="COMMAND", help="The task is done when this passes; the project's by default.")
]
NoTest = Annotated[bool, typer.Option("--no-test", help="Leave out the project's test.")]
Review = Annotated[str | None, typer.Option(metavar="MODEL", help="This model must approve the work.")]
Base = Annotated[str | None, typer.Option(metavar="REF", help="The commit to start from; your HEAD by default.")]
Onto = Annotated[str | None, typer.Option(metavar="BRANCH", help="Merge the finished work into this branch.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Id = Annotated[str, typer.Argument(metavar="ID", help="A full id, or the start of one in the inbox.")]
Text = Annotated[str, typer.Argument(metavar="TEXT", help="The text, or - to read standard input.")]
AllSessions = Annotated[bool, typer.Option("--all-sessions", "--all", help="For every session of this agent.")]
Choices = Annotated[
    list[str] | None, typer.Option("--choice", metavar="TEXT", help="Ask, and offer this answer. Repeats, up to 3.")
]
Limit = Annotated[int | None, typer.Option(min=1, help="Show at most this many.")]


def callers_home() -> Home:
    return Home(invocation().caller)


@asynccontextmanager
async def connected(home: Home) -> AsyncIterator[Host]:
    async with invocation().host(home) as host:
        await host.ready()
        yield host


def acting(address: str | None) -> AbstractAsyncContextManager["Bus"]:
    """The bus as the caller's session, which counts as its heartbeat."""
    return _session_bus(address, Session.arrive)


def looking(address: str | None) -> AbstractAsyncContextManager["Bus"]:
    """The bus for a call that only looks, and so does not bring back a session whose client has ended."""
    return _session_bus(address, Session.look)


@asynccontextmanager
async def sending(address: str | None, key: str | None) -> AsyncIterator["Bus"]:
    """The bus for a call that sends. If the bus is down, the error says whether it is safe to repeat."""
    from natsbus.bus.mail.sending import failed_early

    try:
        async with acting(address) as bus:
            yield bus
    except Unreachable as error:
        raise failed_early(invocation().attempt, error, key) from None


@asynccontextmanager
async def _session_bus(address: str | None, beat: Callable[[Session], Awaitable[None]]) -> AsyncIterator["Bus"]:
    from natsbus.api import Bus

    home = callers_home()
    if invocation().in_node:
        identity = await asyncio.to_thread(identify, home, address)
    else:  # In Codex's sandbox a thread cannot wake the event loop, so the call would hang.
        identity = identify(home, address)
    async with connected(home) as host:
        session = Session(host, identity.address, person=identity.person, attempt=invocation().attempt)
        await beat(session)
        yield Bus(session)


def on_host(call: Callable[[Host], Awaitable[T]]) -> T:
    """Make one call that acts as no session."""
    return _run_with(connected(callers_home()), call)


def as_session(address: str | None, call: Callable[["Bus"], Awaitable[T]]) -> T:
    return _run_with(acting(address), call)


def as_observer(address: str | None, call: Callable[["Bus"], Awaitable[T]]) -> T:
    return _run_with(looking(address), call)


def _run_with(opening: AbstractAsyncContextManager[Any], call: Callable[[Any], Awaitable[T]]) -> T:
    async def opened() -> T:
        async with opening as bus:
            return await call(bus)

    return asyncio.run(opened())


async def stoppable(work: Coroutine[Any, Any, None]) -> None:
    """Run a long command so that a signal lets it clean up."""
    number = await invocation().until_signal(work)
    if number:
        raise typer.Exit(128 + number)


def until_stopped(work: Coroutine[Any, Any, None]) -> None:
    asyncio.run(stoppable(work))


async def text_of(argument: str) -> str:
    """The argument, or for `-` all of standard input."""
    if argument != "-":
        return argument
    from natsbus.core.message import MAX_BYTES
    from natsbus.home.attachments import text_within_limit

    data = await invocation().read_input(MAX_BYTES)
    return text_within_limit(data, "Standard input").rstrip("\n")
