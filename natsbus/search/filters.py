"""Which messages are wanted, apart from their words."""

import time
from fnmatch import fnmatchcase
from typing import NamedTuple

from natsbus.core import ids, times, wire
from natsbus.core.address import SYSTEM, Address, Site
from natsbus.core.channel import parse_channel
from natsbus.core.errors import Refused
from natsbus.core.message import Envelope


def party(address: Address, site: Site) -> str:
    """An address with all of its parts spelled out, for the patterns of a filter to match."""
    return f"{address.agent}/{address.slug}@{site.host_of(address)}"


def is_probe(message: Envelope) -> bool:
    """Whether `doctor` sent it to test the bus. Such a message goes to a box that no session could have."""
    return message.to.agent == SYSTEM.agent and not wire.is_box(message.to)


class Filter(NamedTuple):
    """Make one with `Filter.of`. The addresses are glob patterns over `party`."""

    sender: str = "*"
    to: str = "*"
    involving: str = "*"
    thread: str = "*"
    kind: str = "*"
    since: float = float("-inf")
    until: float = float("inf")

    @classmethod
    def of(
        cls,
        *,
        sender: str | None = None,
        to: str | None = None,
        involving: str | None = None,
        channel: str | None = None,
        thread: str | None = None,
        kind: str | None = None,
        since: str | None = None,
        until: str | None = None,
        now: float | None = None,
    ) -> "Filter":
        """Make a filter from what a user typed. A part that is None or empty lets everything through.

        `sender`, `to` and `involving` (either of the two) are addresses. An agent stands for all of its sessions, on
        every host. `thread` is a thread's id, or the id of any message in it. `since` and `until` are dates, or times
        ago that count back from `now`.

        Raises `Refused` for an address or a date that cannot be read, for both `to` and `channel`, and for a period
        that ends before it starts.
        """
        if to and channel:
            raise Refused("A message goes to an agent or to a channel. Give only one of them.")
        if channel:
            to = "#" + channel.strip().removeprefix("#")
        now = now or time.time()
        chosen = cls(
            sender=_pattern(sender),
            to=_pattern(to),
            involving=_pattern(involving),
            thread=_thread(thread),
            kind=kind or "*",
        )
        if since:
            chosen = chosen._replace(since=times.start(since, now))
        if until:
            chosen = chosen._replace(until=times.period(until, now).end)
        if chosen.since > chosen.until:
            raise Refused("The period ends before it starts. Swap the two dates.")
        return chosen

    def accepts(self, message: Envelope, site: Site) -> bool:
        """Whether a message passes. The index applies the same test in SQL."""
        sender = party(message.sender, site)
        to = party(message.to, site)
        return (
            not is_probe(message)
            and fnmatchcase(sender, self.sender)
            and fnmatchcase(to, self.to)
            and (fnmatchcase(sender, self.involving) or fnmatchcase(to, self.involving))
            and self.thread in ("*", ids.thread_of(message.id))
            and self.kind in ("*", message.kind)
            and self.since <= times.unstamp(message.ts) <= self.until
        )


def _pattern(typed: str | None) -> str:
    if not typed:
        return "*"
    if typed.strip().startswith("#"):
        channel = parse_channel(typed)
        return f"{channel.agent}/{channel.slug}@*"
    address = Address.parse(typed)
    slug = "*" if address.shared else address.slug
    host = address.host or "*"
    return f"{address.agent}/{slug}@{host}"


def _thread(typed: str | None) -> str:
    if not typed:
        return "*"
    name = typed.strip()
    if ids.is_id(name.lower()):
        return ids.thread_of(name.lower())
    return ids.thread_token(name)
