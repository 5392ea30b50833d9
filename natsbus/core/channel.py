"""Channels: who sits in them, how far each has read, and who is mentioned."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

from natsbus.core import records
from natsbus.core.address import SHARED, Address, fold, name
from natsbus.core.errors import Refused
from natsbus.core.text import quoted

NO_SWARM = "chat"
"""The slug of a handle that is in no swarm."""
MAX_CHANNELS = 100
EVERYBODY = "all"
"""The name that mentions every member."""

_WORD = r"[a-z0-9]+(?:[-_][a-z0-9]+)*"
_CHANNEL = re.compile(r"#?(?P<channel>[\w.+-]+)(?:/(?P<swarm>[\w.+-]+))?")
# `@agent`, with an optional `@host` and `/session`. The look-arounds rule out e-mail addresses and URLs,
# and dotted names such as the decorator `@app.route`.
_MENTION = re.compile(rf"(?<![\w.+@/%-])@({_WORD})(?:@({_WORD}))?(?:/({_WORD}))?(?![\w@]|[-.]\w)", re.IGNORECASE)


def parse_channel(typed: str, swarm: str = NO_SWARM) -> Address:
    """Read `#auth` as a channel of the caller's `swarm`, and `#auth/web` as one of the swarm `web`."""
    match = _CHANNEL.fullmatch(typed.strip())
    if not match:
        raise Refused(f"{quoted(typed)} is not a channel. Write #name, in letters, digits and '-'.")
    if match["swarm"] == SHARED:
        swarm = NO_SWARM
    elif match["swarm"]:
        swarm = name(match["swarm"], "swarm")
    channel = name(match["channel"], "channel")
    slug = SHARED if swarm == NO_SWARM else swarm
    return Address(f"#{channel}", slug)


def parse_channels(typed: Sequence[str], swarm: str = NO_SWARM) -> list[Address]:
    """Read a list of channels, or one text that has them between commas. Repeats are dropped."""
    if isinstance(typed, str):
        typed = re.split(r",|\s(?=#)", typed.strip(" ,"))
    channels = [parse_channel(word, swarm) for word in typed if word.strip()]
    if not channels:
        raise Refused("Name at least one channel, such as #auth.")
    return list(dict.fromkeys(channels))


def mentioned(text: str) -> list[Address]:
    """The `@names` in a text, as they were typed."""
    return [Address(fold(agent), fold(slug) or SHARED, fold(host)) for agent, host, slug in _MENTION.findall(text)]


def fits(typed: Address, session: Address, host: str) -> bool:
    """Whether a typed name fits this session on this host. A host or a session that was left out fits any."""
    return typed.agent == session.agent and typed.slug in (SHARED, session.slug) and typed.host in ("", host)


def mentions(text: str, session: Address, host: str) -> bool:
    """Whether the text has `@all`, or an `@name` that fits this session on this host."""
    return any(typed.agent == EVERYBODY or fits(typed, session, host) for typed in mentioned(text))


class Span(NamedTuple):
    """A set of the stream's sequence numbers: all up to `cursor`, and a few `beyond` it."""

    cursor: int = 0
    beyond: tuple[int, ...] = ()

    def covers(self) -> Callable[[int], bool]:
        """Make a quick test of whether a sequence is in the set."""
        beyond = set(self.beyond)
        return lambda seq: seq <= self.cursor or seq in beyond

    def plus(self, seqs: Collection[int], posts: Iterable[int], end: int) -> "Span":
        """Add `seqs`, and move the cursor up to just before the first post that is still missing.

        `posts` must hold all the channel's posts between the cursor and `end`.
        """
        beyond = {*self.beyond, *seqs}
        missing = (seq for seq in posts if seq > self.cursor and seq not in beyond)
        first_missing = min(missing, default=end + 1)
        cursor = max(self.cursor, first_missing - 1)
        still_beyond = sorted(seq for seq in beyond if seq > cursor)
        return Span(cursor, tuple(still_beyond))


class Membership(NamedTuple):
    """A session's membership of one channel."""

    channel: str
    read: Span = Span()
    woken: Span = Span()
    """The posts that the session has been woken for."""
    told: Span = Span()
    """The posts whose lines its model has been shown."""
    mentions_only: bool = False


class Member(NamedTuple):
    """All the memberships of one session, which are stored as one document."""

    seats: tuple[Membership, ...] = ()

    @classmethod
    def load(cls, document: dict[str, Any]) -> "Member":
        seats = [
            records.load(Membership, membership, read=Span, woken=Span, told=Span)
            for membership in document.get("seats", ())
        ]
        return cls(tuple(seats))


class Setting(NamedTuple):
    """A topic or a pin, as one host last set it. The highest turn wins, so no clock is involved."""

    turn: int = 0
    value: str = ""
