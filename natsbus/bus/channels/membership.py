"""Channels as a whole: members, topics and pins, joining and leaving."""

from collections import Counter, defaultdict

from natsbus.bus.host import Host
from natsbus.bus.session import Session
from natsbus.core import wire
from natsbus.core.address import SHARED, Address
from natsbus.core.channel import NO_SWARM, Setting
from natsbus.core.errors import BusError, Refused
from natsbus.core.message import Envelope, label
from natsbus.core.presence import Presence
from natsbus.core.views import ChannelView, Joined, MemberView, Post, Sent, Who
from natsbus.home import bookmarks

MAX_TAIL = 50
_PREVIEW = 2000


async def members(host: Host) -> dict[Address, list[Address]]:
    """Each channel that has members, with its members on all hosts."""
    found: dict[Address, list[Address]] = defaultdict(list)
    for document in await host.store.members.all("*.member.*.*"):
        host_name, _, agent, slug = document.key.split(".")
        member = host.site.on(host_name, Address(agent, slug))
        for membership in document.value.seats:
            found[Address.exact(membership.channel)].append(member)
    return {channel: sorted(found[channel]) for channel in sorted(found)}


async def _setting(host: Host, what: str, channel: Address) -> Setting:
    """A channel's `topic` or `pin`. Each host keeps the last that it set, and the highest turn wins."""
    found = await host.store.settings.all(f"*.{what}.{channel.key}")
    return max((document.value for document in found), default=Setting())


async def _set(host: Host, what: str, channel: Address, value: str) -> None:
    current = await _setting(host, what, channel)
    await host.store.settings.put(f"{host.site.host}.{what}.{channel.key}", Setting(current.turn + 1, value))


async def _topic(host: Host, channel: Address) -> str | None:
    setting = await _setting(host, "topic", channel)
    return setting.value or None


async def pin(host: Host, channel: Address, post: Sent) -> Sent:
    """Pin a post that was just sent. It is stored, so a failure here is only a warning on its receipt."""
    try:
        await _set(host, "pin", channel, post.id)
    except BusError as error:
        warning = f"The post was sent, but may not be pinned: {error}"
        return post.model_copy(update={"warnings": [*post.warnings, warning]})
    return post


async def pinned(host: Host, channel: Address) -> Envelope | None:
    setting = await _setting(host, "pin", channel)
    return await host.mail.find(setting.value)


async def last_posts(
    host: Host, channel: Address, count: int, before: int | None = None, length: int = _PREVIEW
) -> list[Envelope]:
    """Previews of a channel's newest posts, or the last ones before a sequence, oldest first."""
    stream = host.store.mail
    end = before - 1 if before else await stream.last_seq()
    return await stream.tail(wire.box_filter(channel), count, end, lambda one: host.mail.decode(one).preview(length))


async def _unread_counts(session: Session) -> Counter[str]:
    """The number of unread posts, by the channel's name."""
    return Counter(entry.to for entry in await session.memberships.unread())


async def overview(host: Host, session: Session | None = None) -> list[ChannelView]:
    """Every channel that has members. Those that `session` is in come with its count of unread posts."""
    unread_counts = await _unread_counts(session) if session else Counter()
    everyone = await members(host)
    views = []
    for channel, addresses in everyone.items():
        unread = None
        if session and session.me in addresses:
            unread = unread_counts[str(channel)]
        topic = await _topic(host, channel)
        views.append(ChannelView(name=str(channel), topic=topic, members=list(map(str, addresses)), unread=unread))
    return views


def member_view(host: Host, address: Address, presence: Presence | None) -> MemberView:
    state = host.presences.state(presence)
    if presence is None:
        return MemberView(address=str(address), state=state, role=None, model=None)
    if presence.unheard and state != "gone":
        state = "unreachable"  # What its host last told may be long out of date.
    return MemberView(address=str(address), state=state, role=presence.role or None, model=presence.model or None)


async def introduce(session: Session, role: str | None, model: str | None) -> None:
    """Record what the session does, and what it runs on. What is left out stays as it was."""
    role = label(role, "role")
    model = label(model, "model")
    if role or model:
        await session.beat(lambda old: old._replace(role=role or old.role, model=model or old.model))


async def post_view(host: Host, message: Envelope) -> Post:
    parent = await host.mail.find(message.in_reply_to or "")
    summary = message.summary
    if message.length > _PREVIEW:
        summary = f"{summary[:_PREVIEW]}… (cut; the whole is the message {message.id})"
    return Post(
        id=message.id,
        number=message.seq,
        reply_to=str(message.sender),
        summary=summary,
        answers=parent.seq if parent else None,
        from_person=message.from_person,
    )


async def join(
    session: Session,
    channels: list[Address],
    role: str | None,
    model: str | None,
    topic: str | None,
    tail: int,
    mentions_only: bool | None = None,
) -> Joined:
    """Join channels, which creates any that are new. The result shows each with its last `tail` posts."""
    host = session.host
    topic = label(topic, "topic")
    if not 0 <= tail <= MAX_TAIL:
        raise Refused(f"tail must be from 0 to {MAX_TAIL}.")
    await introduce(session, role, model)
    await session.memberships.join(channels, mentions_only)
    bookmarks.remove(host.home, session.me)  # It lists the channels that a hook looks at in mid-turn.
    everyone = await members(host)
    unread_counts = await _unread_counts(session)
    views = []
    for channel in channels:
        if topic:
            await _set(host, "topic", channel, topic)
        views.append(await _full_view(host, channel, everyone.get(channel, []), unread_counts[str(channel)], tail))
    return Joined(channels=views)


async def _full_view(host: Host, channel: Address, addresses: list[Address], unread: int, tail: int) -> ChannelView:
    """A channel as a newcomer needs to see it: with its team, its pin and its last posts."""
    pinned_post = await pinned(host, channel)
    posts = await last_posts(host, channel, tail)
    return ChannelView(
        name=str(channel),
        topic=await _topic(host, channel),
        members=list(map(str, addresses)),
        unread=unread or None,
        team=[member_view(host, address, await host.presences.get(address)) for address in addresses],
        pin=await post_view(host, pinned_post) if pinned_post else None,
        last=[await post_view(host, post) for post in posts],
    )


async def leave(session: Session, channels: list[Address] | None) -> list[str]:
    """Leave these channels, or with None all of them. Gives those that the session was in."""
    await session.memberships.load()
    left = [channel for channel in session.memberships.channels if channels is None or channel in channels]
    await session.memberships.leave(left)
    return list(map(str, left))


async def who(session: Session, role: str | None, model: str | None, swarm: str | None) -> Who:
    """The live sessions and the channels of one swarm, or with None those of the whole bus.

    The caller's own channels are always shown, and so is whoever is live in a channel that is shown.
    """
    host = session.host
    await introduce(session, role, model)
    channels = [view for view in await overview(host, session) if _channel_shown(view, swarm)]
    in_channels = {member for view in channels for member in view.members}
    presences = await host.presences.all()
    agents = []
    for address, presence in sorted(presences.items()):
        shown = swarm is None or str(address) in in_channels or _swarm_of(address, presence) == swarm
        if shown and host.presences.live(presence):
            agents.append(member_view(host, address, presence))
    return Who(agents=agents, channels=channels)


def _channel_shown(view: ChannelView, swarm: str | None) -> bool:
    joined = view.unread is not None
    if swarm is None or joined:
        return True
    slug = SHARED if swarm == NO_SWARM else swarm
    return Address.exact(view.name).slug == slug


def _swarm_of(address: Address, presence: Presence) -> str:
    """Only a chat handle is in a swarm. For any other session the slug names a workspace."""
    return address.slug if presence.handle else NO_SWARM
