"""Whom a message from the owner will not reach. An agent joins a channel before it posts, and so sees who is there."""

from contextlib import suppress

from natsbus.bus.channels import membership
from natsbus.bus.channels.mentions import names_the_owner
from natsbus.bus.host import Host
from natsbus.core.address import Address
from natsbus.core.channel import EVERYBODY, fits, mentioned
from natsbus.core.errors import BusError, NotFound
from natsbus.core.inbox import Entry
from natsbus.core.message import Envelope
from natsbus.core.text import listed, suggestion
from natsbus.core.views import Sent
from natsbus.core.wake import wakes

_LISTED = 8


async def require_channel(host: Host, channel: Address) -> None:
    """Refuse a channel that has neither members nor posts, since its name is most likely mistyped."""
    known = await membership.members(host)
    if channel in known or await membership.last_posts(host, channel, 1, length=0):
        return
    nearest = suggestion(str(channel), map(str, known))
    raise NotFound(f"There is no channel {channel}. An agent makes one by joining it.{nearest}")


async def warned(host: Host, sent: Sent) -> Sent:
    """The receipt with further reasons why its messages may go unnoticed."""
    warnings = list(sent.warnings)
    with suppress(BusError):  # The messages are stored, and that must not be reported as a failure.
        for copy in sent.sent or [sent]:
            message = await host.mail.find(copy.id)
            if message:
                warnings += await _warnings(host, message)
    return sent.model_copy(update={"warnings": warnings})


async def _warnings(host: Host, message: Envelope) -> list[str]:
    if message.to.channel:
        everyone = await membership.members(host)
        readers = everyone.get(message.to, [])
        found = _absent(host, message, readers)
    else:
        readers = list(await host.presences.behind(message.to))
        found = []
    entry = Entry.of(message)
    if wakes(entry) and not entry.result:  # A first result wakes whatever the cap.
        found += await _postponed(host, message.sender, readers)
    return found


def _absent(host: Host, post: Envelope, members: list[Address]) -> list[str]:
    if not members:
        return [f"{post.to} has no members, so nobody is told of this post."]

    def is_absent(name: Address) -> bool:
        if name.agent == EVERYBODY or names_the_owner(name):
            return False
        return not any(fits(name, member, host.site.host_of(member)) for member in members)

    absent = [f"@{name}" for name in dict.fromkeys(mentioned(post.summary)) if is_absent(name)]
    if not absent:
        return []
    present = listed([str(member) for member in members], _LISTED)
    return [f"Not in {post.to}, and so not told: {listed(absent, _LISTED)}. Its members are {present}."]


async def _postponed(host: Host, sender: Address, readers: list[Address]) -> list[str]:
    found = []
    for reader in readers:
        why = await host.wakes.capped(sender, reader)
        if why:
            found.append(f"{reader} is not woken now: {why}.")
    return found
