"""The wake table and the cap."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from natsbus.model.address import Address
from natsbus.model.inbox import Entry

HOUR = 3600


def wakes(entry: Entry, mentions_only: bool = False) -> bool:
    """Whether a message like this wakes its recipient. The rest wake only a listener that asks for all."""
    if entry.post:
        return entry.mentioned or entry.priority == "urgent" or not mentions_only
    return (
        entry.delegation
        or entry.returning
        or entry.answer
        or entry.priority == "urgent"
        or entry.type in ("question", "chat")
    )


def due(
    entry: Entry, session: Address, live_claims: Collection[str], everything: bool = False, mentions_only: bool = False
) -> bool:
    """Whether an open message has yet to wake this session."""
    mark = entry.mark
    if entry.imported or session.slug in mark.woken or not (everything or wakes(entry, mentions_only)):
        return False
    if mark.claimed_by:
        return mark.claimed_by != session.slug and entry.holder not in live_claims
    # A return that others have seen in the shared box is still news to the session that waits for it.
    return entry.unread(session.slug) if entry.returning else not mark.read


class Woke(NamedTuple):
    sender: str
    at: float


class Wakes(NamedTuple):
    """Who woke a session in the last hour."""

    recent: tuple[Woke, ...] = ()

    def postponed_until(self, sender: str, cap: int, now: float) -> float | None:
        """When a sender that has reached the cap may wake the session again."""
        times = sorted(woke.at for woke in self.recent if woke.sender == sender and woke.at > now - HOUR)
        return times[-cap] + HOUR if len(times) >= cap else None

    def with_wake(self, senders: Iterable[str], now: float) -> "Wakes":
        kept = [woke for woke in self.recent if woke.at > now - HOUR]
        return Wakes(tuple(dict.fromkeys([*kept, *(Woke(sender, now) for sender in senders)])))
