"""Channels: who sits in them, how far each has read, and who is mentioned."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

from natsbus.errors import Refused
from natsbus.model import records
from natsbus.model.address import SHARED, Address, fold, name
from natsbus.model.text import quoted

NO_SWARM = "chat"
"""The slug of a handle that is in no swarm."""
MAX_SEATS = 100

_WORD = r"[a-z0-9]+(?:[-_][a-z0-9]+)*"
_CHANNEL = re.compile(r"#?([\w.+-]+)(?:/([\w.+-]+))?")
# Not within an e-mail address or a URL, and not a decorator or a domain.
_MENTION = re.compile(rf"(?<![\w.+@/%-])@({_WORD})(?:@({_WORD}))?(?:/({_WORD}))?(?![\w@]|[-.]\w)", re.IGNORECASE)


def parse_channel(typed: str, swarm: str = NO_SWARM) -> Address:
    """`#auth` in the caller's swarm, or `#auth/web` in that one."""
    match = _CHANNEL.fullmatch(typed.strip())
    if not match:
        raise Refused(f"{quoted(typed)} is not a channel. Write #name, in letters, digits and '-'.")
    chosen = NO_SWARM if match[2] == SHARED else name(match[2], "swarm") if match[2] else swarm
    return Address(f"#{name(match[1], 'channel')}", SHARED if chosen == NO_SWARM else chosen)


def parse_channels(typed: Sequence[str], swarm: str = NO_SWARM) -> list[Address]:
    """A list of channels, or one text that has them between commas."""
    words = re.split(r",|\s(?=#)", typed.strip(" ,")) if isinstance(typed, str) else typed
    if not any(word.strip() for word in words):
        raise Refused("Name at least one channel, such as #auth.")
    return list(dict.fromkeys(parse_channel(word, swarm) for word in words if word.strip()))


def mentions(text: str, session: Address, host: str) -> bool:
    return any(
        agent.lower() == "all"
        or (fold(agent) == session.agent and fold(slug) in ("", session.slug) and fold(typed_host) in ("", host))
        for agent, typed_host, slug in _MENTION.findall(text)
    )


class Span(NamedTuple):
    """A set of sequences: all up to `cursor`, and a few beyond."""

    cursor: int = 0
    beyond: tuple[int, ...] = ()

    def covers(self) -> Callable[[int], bool]:
        beyond = set(self.beyond)
        return lambda seq: seq <= self.cursor or seq in beyond

    def plus(self, seqs: Collection[int], posts: Iterable[int], end: int) -> "Span":
        """With `seqs` added. `posts` are all that lie between the cursor and `end`."""
        beyond = {*self.beyond, *seqs}
        gap = min((seq for seq in posts if seq > self.cursor and seq not in beyond), default=end + 1)
        cursor = max(self.cursor, gap - 1)
        return Span(cursor, tuple(sorted(seq for seq in beyond if seq > cursor)))


class Seat(NamedTuple):
    """A session's membership of one channel."""

    channel: str
    read: Span = Span()
    woken: Span = Span()


class Member(NamedTuple):
    seats: tuple[Seat, ...] = ()

    @classmethod
    def load(cls, document: dict[str, Any]) -> "Member":
        return cls(tuple(records.load(Seat, seat, read=Span, woken=Span) for seat in document.get("seats", ())))


class Setting(NamedTuple):
    """A topic or a pin, as one host last set it. The highest turn wins, so no clock is involved."""

    turn: int = 0
    value: str = ""
