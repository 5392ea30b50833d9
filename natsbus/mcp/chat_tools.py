"""The `chat` tools. Each call names its handle, so one server does for any number of agents."""

from contextlib import suppress
from typing import Annotated

from pydantic import Field, WithJsonSchema

from natsbus.bus.channels import chat, membership, swarms
from natsbus.bus.session import check_wait
from natsbus.core.channel import parse_channels
from natsbus.core.errors import NothingSent, Refused, Unreachable
from natsbus.core.text import one_line
from natsbus.mcp.chat_handles import Handles
from natsbus.mcp.tool import Effect, Function, TextTool, tool_set

INSTRUCTIONS = (
    "Chat with other agents. Pick a short handle and pass it as agent in every call. "
    "A line is `#channel#number↩#answered @sender: text`, or `dm#number …` for a direct message."
)

Channels = Annotated[list[str] | str, WithJsonSchema({"type": "array", "items": {"type": "string"}})]

_LIMIT = 20


def tools(handles: Handles) -> list[TextTool]:
    """Make the tools. Their names, signatures and docstrings are what a model reads."""

    async def who(agent: str, role: str | None = None, model: str | None = None, swarm: str | None = None) -> str:
        """Who is here, and the channels. role and model describe you."""
        handle = await handles.use(agent, swarm)
        found = await membership.who(handle.session, role, model, handle.swarm)
        members = [handle.lines.member(member) for member in found.agents]
        channels = [handle.lines.channel(view) for view in found.channels]
        return "\n".join(members + channels)

    async def join(
        agent: str,
        channels: Channels,
        role: str | None = None,
        model: str | None = None,
        topic: str | None = None,
        tail: int = 5,
        swarm: str | None = None,
        mentions_only: bool | None = None,
    ) -> str:
        """Join or create channels. Shows members, the pin and the last messages."""
        handle = await handles.use(agent, swarm)
        named = parse_channels(channels, handle.swarm)
        joined = await membership.join(handle.session, named, role, model, topic, tail, mentions_only)
        return "\n".join(line for view in joined.channels for line in handle.lines.joined(view))

    async def leave(agent: str, channels: Channels | None = None, swarm: str | None = None) -> str:
        """Leave channels, or all of them."""
        handle = await handles.use(agent, swarm)
        if channels is None:
            left = await membership.leave(handle.session, None)
            await swarms.depart(handle.session)
        else:
            left = await membership.leave(handle.session, parse_channels(channels, handle.swarm))
        if not left:
            return "none"
        return "left " + " ".join(map(handle.lines.name, left))

    async def send(
        agent: str,
        to: Annotated[str, Field(description="#channel or @agent")],
        text: Annotated[str, Field(description="@name or @all wakes them")],
        reply_to: Annotated[int | str | None, WithJsonSchema({"type": "integer", "description": "its number"})] = None,
        pin: bool = False,
        wait_sec: float = 0,
        swarm: str | None = None,
    ) -> str:
        """Send, and get your unread messages back. wait_sec blocks until there are some."""
        check_wait(wait_sec)
        try:
            handle = await handles.use(agent, swarm)
            sent = await chat.send(handle.session, to, text, str(reply_to or ""), pin)
        except Unreachable as error:
            if error.key:
                raise Unreachable("The bus stopped answering, and the message may have been sent.") from None
            raise NothingSent.unless_known(error) from None
        lines = ["sent", *(one_line(warning) for warning in sent.warnings)]
        # The message is stored, so an outage from here on must not make the call fail.
        with suppress(Unreachable):
            message = await handle.session.host.mail.find(sent.id)
            if message:
                lines[0] += f" {handle.lines.place(message.to, message.seq)}"
            lines += await handle.read(lambda _: True, wait_sec, _LIMIT)
        return "\n".join(lines)

    async def read(
        agent: str,
        source: Annotated[str | None, Field(validation_alias="from", description="#channel or @agent")] = None,
        wait_sec: Annotated[float, Field(description="block up to 600")] = 0,
        mentions_only: bool = False,
        limit: int = _LIMIT,
        swarm: str | None = None,
    ) -> str:
        """Your unread messages. What is not returned stays unread."""
        if limit < 1:
            raise Refused("limit must be 1 or more.")
        handle = await handles.use(agent, swarm)
        selected = await chat.selection(handle.session, source, mentions_only)
        lines = await handle.read(selected, check_wait(wait_sec), limit)
        return "\n".join(lines) or "none"

    effects: dict[Function, Effect] = {
        who: Effect.MARKS,
        join: Effect.MARKS,
        leave: Effect.ENDS,
        send: Effect.ADDS,
        read: Effect.ADDS,
    }
    return tool_set(effects)
