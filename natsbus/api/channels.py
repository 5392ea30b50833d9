"""The library's methods for channels."""

from collections.abc import Sequence

from natsbus.api.part import Part
from natsbus.bus.channels import membership
from natsbus.core.address import name
from natsbus.core.channel import NO_SWARM, parse_channels
from natsbus.core.views import Joined


class Channels(Part):
    async def join(
        self,
        channels: Sequence[str],
        *,
        role: str | None = None,
        model: str | None = None,
        topic: str | None = None,
        tail: int = 5,
        swarm: str | None = None,
        mentions_only: bool | None = None,
    ) -> Joined:
        """Join or create channels. Their posts then show in the inbox until they are read.

        Args:
            channels: Their names, such as `#auth`.
            role: What the other members see as this session's role.
            model: What they see as its model.
            topic: A new topic for the channels.
            tail: How many of each channel's last posts to give.
            swarm: The swarm that the channels belong to.
            mentions_only: In these channels only mentions, replies and `urgent` posts wake. None changes nothing.

        Returns:
            Each channel with its members, its pin and its last posts.

        Raises:
            Refused: A name is not valid, or the session would be in too many channels.
        """
        chosen = parse_channels(channels, name(swarm or NO_SWARM, "swarm"))
        return await membership.join(await self._ready(), chosen, role, model, topic, tail, mentions_only)

    async def leave(self, channels: Sequence[str] | None = None, *, swarm: str | None = None) -> list[str]:
        """Leave channels.

        Args:
            channels: Their names. None leaves all.
            swarm: The swarm that the channels belong to.

        Returns:
            The names of those that were left.
        """
        chosen = None if channels is None else parse_channels(channels, name(swarm or NO_SWARM, "swarm"))
        return await membership.leave(await self._ready(), chosen)
