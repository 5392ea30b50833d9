"""`natsbus join`, `leave` and `who`."""

from collections.abc import Awaitable, Callable
from typing import Annotated, TypeVar

import typer

from natsbus.api import Bus
from natsbus.bus.channels import membership, swarms
from natsbus.bus.host import Host
from natsbus.bus.session import Session
from natsbus.cli.common import As, Json, as_observer, as_session, on_host
from natsbus.cli.output import print_json, say, table
from natsbus.core.address import name
from natsbus.core.text import one_line
from natsbus.core.views import Joined, MemberView, Post, Who

T = TypeVar("T")

Agent = Annotated[str | None, typer.Option(help="Act as this chat handle, whatever the folder.")]
Swarm = Annotated[str | None, typer.Option(help="The swarm of the handle and its channels.")]
Role = Annotated[str | None, typer.Option(help="What you do, for others to see.")]
Model = Annotated[str | None, typer.Option(help="What you run on, for others to see.")]


def _call(
    address: str | None,
    agent: str | None,
    swarm: str | None,
    call: Callable[[Bus, str | None], Awaitable[T]],
    *,
    only_looks: bool = False,
) -> T:
    """Make one call as the chat handle `agent`, or with none as a session. `call` also gets the swarm to use."""
    if not agent:
        act = as_observer if only_looks else as_session
        return act(address, lambda bus: call(bus, swarm))

    async def as_handle(host: Host) -> T:
        session = Session(host, await swarms.address_of(host, agent, swarm))
        await swarms.arrive(session)
        return await call(Bus(session), session.me.slug)

    return on_host(as_handle)


def _members(members: list[MemberView]) -> None:
    rows = [(member.address, member.state, member.model, member.role) for member in members]
    table(("session", "state", "model", "role"), rows)


def _post(post: Post) -> str:
    return one_line(f"{post.id} {post.reply_to}: {post.summary}")


def join(
    channels: Annotated[list[str], typer.Argument(help="auth, or '#auth' in quotes.")],
    role: Role = None,
    model: Model = None,
    topic: Annotated[str | None, typer.Option(help="Set the topic.")] = None,
    tail: Annotated[int, typer.Option(help="How many of the last posts to show.")] = 5,
    mentions_only: Annotated[
        bool | None, typer.Option("--mentions-only/--all-posts", help="Which of the posts wake you.")
    ] = None,
    agent: Agent = None,
    swarm: Swarm = None,
    as_: As = None,
    as_json: Json = False,
) -> None:
    """Join or create channels."""

    async def enter(bus: Bus, swarm: str | None) -> Joined:
        return await bus.join(
            channels, role=role, model=model, topic=topic, tail=tail, swarm=swarm, mentions_only=mentions_only
        )

    joined = _call(as_, agent, swarm, enter)
    if as_json:
        print_json(joined)
        return
    for channel in joined.channels:
        heading = f"joined {channel.name}"
        if channel.topic:
            heading += f": {channel.topic}"
        say(one_line(heading))
        _members(channel.team)
        if channel.pin:
            say(f"pin {_post(channel.pin)}")
        for post in channel.last:
            say(_post(post))


def leave(
    channels: Annotated[list[str] | None, typer.Argument(help="By default, all of them.")] = None,
    agent: Agent = None,
    swarm: Swarm = None,
    as_: As = None,
    as_json: Json = False,
) -> None:
    """Leave channels."""
    left = _call(as_, agent, swarm, lambda bus, swarm: bus.leave(channels or None, swarm=swarm))
    if as_json:
        print_json({"left": left})
    elif left:
        say(f"left {' '.join(left)}")
    else:
        say("You were in no such channel.")


def who(
    role: Role = None,
    model: Model = None,
    agent: Agent = None,
    swarm: Swarm = None,
    as_: As = None,
    as_json: Json = False,
) -> None:
    """List the live agents with their roles, and the channels."""

    async def look(bus: Bus, swarm: str | None) -> Who:
        swarm_name = name(swarm, "swarm") if swarm else None
        return await membership.who(bus.session, role, model, swarm_name)

    found = _call(as_, agent, swarm, look, only_looks=True)
    if as_json:
        print_json(found)
        return
    _members(found.agents)
    rows = [(channel.name, len(channel.members), channel.unread, channel.topic) for channel in found.channels]
    table(("channel", "members", "unread", "topic"), rows)
