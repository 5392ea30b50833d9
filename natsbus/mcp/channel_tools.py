"""The channel tools of the `bus` set."""

from natsbus.mcp.chat_tools import Channels
from natsbus.mcp.server_session import ServerSession
from natsbus.mcp.tool import Effect, TextTool, tool_set


def tools(served: ServerSession) -> list[TextTool]:
    async def bus_join(
        channels: Channels,
        role: str | None = None,
        model: str | None = None,
        topic: str | None = None,
        tail: int = 5,
        swarm: str | None = None,
        mentions_only: bool | None = None,
    ) -> str:
        """Join or create #channels."""
        bus = await served.bus()
        joined = await bus.join(
            channels, role=role, model=model, topic=topic, tail=tail, swarm=swarm, mentions_only=mentions_only
        )
        return await served.render(joined)

    async def bus_leave(channels: Channels | None = None, swarm: str | None = None) -> str:
        """Leave channels, or all."""
        bus = await served.bus()
        left = await bus.leave(channels, swarm=swarm)
        return await served.render({"left": left})

    return tool_set({bus_join: Effect.MARKS, bus_leave: Effect.ENDS}, served.attempt)
