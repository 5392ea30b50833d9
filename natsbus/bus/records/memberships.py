"""A session's channels. A post is stored once; each member keeps only how far it has read."""

import asyncio
from collections.abc import Callable, Iterable

from natsbus.bus.records.messages import Mail
from natsbus.core import wire
from natsbus.core.address import Address
from natsbus.core.channel import MAX_CHANNELS, Member, Membership, Span, mentions
from natsbus.core.errors import Refused
from natsbus.core.inbox import Entry
from natsbus.core.mark import Mark
from natsbus.core.wire import Stored
from natsbus.store.store import Store

_STALE = 1000
"""How many sequences a cursor may lag behind the stream, in a silent channel, before it is moved up."""


class _Tail:
    """What this process has loaded of one channel: the posts of others after `start`, up to and including `end`."""

    def __init__(self, start: int) -> None:
        self.start = start
        self.end = start
        self.posts: list[Entry] = []


class Memberships:
    """One session's memberships: the channels that it is in, and how far it has read and been woken in each."""

    def __init__(self, store: Store, mail: Mail, session: Callable[[], Address]) -> None:
        self.channels: list[Address] = []
        """The channels as of the last `load`."""
        self._store = store
        self._mail = mail
        self._session = session
        self._tails: dict[str, _Tail] = {}
        self._generation = 0
        self._turn = asyncio.Lock()

    @property
    def key(self) -> str:
        return f"{self._store.site.host}.member.{self._session().key}"

    async def load(self) -> tuple[Membership, ...]:
        member = await self._store.members.get(self.key) or Member()
        self.channels = [Address.exact(membership.channel) for membership in member.seats]
        return member.seats

    async def require_member(self, channel: Address) -> None:
        await self.load()
        if channel not in self.channels:
            raise Refused(f"You have not joined {channel}. Join it first.")

    async def unread(self, end: int | None = None) -> list[Entry]:
        """The unread posts, oldest first. `end` is the stream's last sequence, if the caller has just asked."""
        async with self._turn:
            memberships = await self.load()
            earlier = self._take_tails()
            if not memberships:
                return []
            if end is None:
                end = await self._store.mail.last_seq()
            unread = []
            for membership in memberships:
                tail = await self._extend(earlier.get(membership.channel), membership, end)
                self._tails[membership.channel] = tail
                unread += self._unread_in(membership, tail)
            if any(self._is_stale(membership, end) for membership in memberships):
                # This moves the cursors up. Otherwise the next process would search the long silence again.
                await self.mark_read([])
            return sorted(unread)

    def _take_tails(self) -> dict[str, _Tail]:
        """Hand over the tails and keep none. Those from before a reconnection are dropped: the store may be new."""
        tails = self._tails
        self._tails = {}
        if self._generation != self._store.generation:
            self._generation = self._store.generation
            return {}
        return tails

    def _unread_in(self, membership: Membership, tail: _Tail) -> list[Entry]:
        was_read = membership.read.covers()
        was_woken = membership.woken.covers()
        was_told = membership.told.covers()
        me = (self._session().slug,)
        unread = []
        for post in tail.posts:
            if was_read(post.seq):
                continue
            mark = Mark(woken=me if was_woken(post.seq) else (), told=me if was_told(post.seq) else ())
            unread.append(post._replace(mark=mark, muted=membership.mentions_only))
        return unread

    def _is_stale(self, membership: Membership, end: int) -> bool:
        silent = not self._tails[membership.channel].posts
        return silent and membership.read.cursor + _STALE < end

    async def _extend(self, tail: _Tail | None, membership: Membership, end: int) -> _Tail:
        """Make a tail reach from the membership's cursor to `end`, fetching only the posts that it lacks."""
        cursor = membership.read.cursor
        if tail is None or not tail.start <= cursor <= tail.end:
            tail = _Tail(cursor)
        pattern = wire.box_filter(Address.exact(membership.channel))
        found = self._store.mail.scan(pattern, tail.end, end)
        posts = [await self._entry(stored) async for stored in found]
        new = [post for post in posts if post]
        kept = [entry for entry in tail.posts if entry.seq > cursor]
        tail.posts = kept + new
        tail.start = cursor
        tail.end = max(end, tail.end)
        return tail

    async def _entry(self, stored: Stored) -> Entry | None:
        """None for the session's own post. An answer to one of its messages counts as a mention."""
        me = self._session()
        post = self._mail.decode(stored)
        if post.sender == me:
            return None
        parent = await self._mail.find(post.in_reply_to or "")
        answers_me = parent is not None and parent.sender == me
        mentioned = answers_me or self._is_mentioned_in(post.summary)
        return Entry.of(post, small=stored.small)._replace(mentioned=mentioned)

    def _is_mentioned_in(self, text: str) -> bool:
        return mentions(text, self._session(), self._store.site.host)

    def _plus(self, span: Span, membership: Membership, posts: list[Entry]) -> Span:
        """Add a channel's posts to a span. Its cursor moves only over a stretch in which the tail knows every post."""
        seqs = [post.seq for post in posts if post.to == membership.channel]
        tail = self._tails.get(membership.channel)
        if tail and tail.start <= span.cursor:
            return span.plus(seqs, (post.seq for post in tail.posts), tail.end)
        return span.plus(seqs, (), span.cursor)

    async def mark_read(self, posts: Iterable[Entry]) -> None:
        read = list(posts)

        def change(membership: Membership) -> Membership:
            return membership._replace(read=self._plus(membership.read, membership, read))

        await self._change_each(change)

    async def mark_woken(self, posts: Iterable[Entry], *, told: bool = False) -> None:
        """With `told`, the session's model has also been shown the posts."""
        woken = list(posts)

        def extended(span: Span, membership: Membership) -> Span:
            # What has been read needs no wake, so this cursor can start from the reading one.
            cursor = max(span.cursor, membership.read.cursor)
            return self._plus(span._replace(cursor=cursor), membership, woken)

        def change(membership: Membership) -> Membership:
            if told:
                membership = membership._replace(told=extended(membership.told, membership))
            return membership._replace(woken=extended(membership.woken, membership))

        await self._change_each(change)

    async def _change_each(self, change: Callable[[Membership], Membership]) -> None:
        await self._update(lambda member: Member(tuple(map(change, member.seats))))

    async def _update(self, change: Callable[[Member], Member]) -> None:
        await self._store.members.update(self.key, change, Member())

    async def join(self, channels: Iterable[Address], mentions_only: bool | None = None) -> None:
        """New memberships start at the stream's end. A member that joins again keeps what it has not read."""
        so_far = Span(await self._store.mail.last_seq())
        fresh = {str(channel): Membership(str(channel), read=so_far, woken=so_far) for channel in channels}

        def change(member: Member) -> Member:
            memberships = fresh | {membership.channel: membership for membership in member.seats}
            if mentions_only is not None:
                memberships |= {
                    channel: memberships[channel]._replace(mentions_only=mentions_only) for channel in fresh
                }
            if len(memberships) > MAX_CHANNELS:
                raise Refused(f"A session can be in at most {MAX_CHANNELS} channels. Leave some first.")
            return Member(tuple(sorted(memberships.values())))

        await self._update(change)

    async def leave(self, channels: Iterable[Address]) -> None:
        names = set(map(str, channels))

        def change(member: Member) -> Member:
            return Member(tuple(membership for membership in member.seats if membership.channel not in names))

        await self._update(change)
