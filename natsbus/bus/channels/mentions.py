"""The posts that mention or answer the owner, who is a member of no channel."""

from collections.abc import Sequence

from natsbus.bus.channels import membership
from natsbus.bus.host import Host
from natsbus.bus.records.memberships import Memberships
from natsbus.core.address import OWNER, OWNER_ALIASES, Address
from natsbus.core.channel import Member, Membership, Span, mentioned
from natsbus.core.inbox import Entry

_LOOKED_BACK = 50
"""How many of a channel's posts are searched when it is first followed."""
_PASSED_OVER = 100
"""How many posts without a mention pile up before the cursors are moved, which costs a write."""


def names_the_owner(name: Address) -> bool:
    return name.is_owners or (name.shared and name.agent in OWNER_ALIASES)


class OwnersMentions(Memberships):
    """The owner's place in every channel. It is stored apart from the members, so that agents see no new one."""

    def __init__(self, host: Host) -> None:
        super().__init__(host.store, host.mail, lambda: host.site.here(OWNER))
        self._host = host

    @property
    def key(self) -> str:
        return f"{self._host.site.host}.mentions.{OWNER.key}"

    def _is_mentioned_in(self, text: str) -> bool:
        """`@all` means the members, and so not the owner."""
        return any(map(names_the_owner, mentioned(text)))

    async def unseen(self, channels: Sequence[str]) -> list[Entry]:
        """The posts in these channels that mention the owner or answer them, oldest first."""
        await self._follow(channels)
        posts = await self.unread()
        mentions = [post for post in posts if post.mentioned]
        first_mentions = {post.to: post.seq for post in reversed(mentions)}
        passed = [post for post in posts if post.seq < first_mentions.get(post.to, post.seq + 1)]
        if len(passed) >= _PASSED_OVER:
            await self.mark_read(passed)
        return mentions

    async def _follow(self, channels: Sequence[str]) -> None:
        followed = {one.channel for one in await self.load()}
        if followed == set(channels):
            return
        fresh = {channel: await self._new_membership(channel) for channel in channels if channel not in followed}

        def change(member: Member) -> Member:
            kept = {one.channel: one for one in member.seats if one.channel in channels}
            return Member(tuple((fresh | kept).values()))

        await self._update(change)

    async def _new_membership(self, channel: str) -> Membership:
        posts = await membership.last_posts(self._host, Address.exact(channel), _LOOKED_BACK, length=0)
        cursor = posts[0].seq - 1 if posts else 0
        return Membership(channel, read=Span(cursor))
