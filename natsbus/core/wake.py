"""The wake table and the cap."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from natsbus.core.address import Address
from natsbus.core.inbox import Entry
from natsbus.core.task import Task

HOUR = 3600

WAKING = "If the greeting says mail wakes you, end your turn to wait; else use wait_sec."
"""What the tools and the skill tell a model. Only a hook knows whether its client can be woken."""


def wakes(entry: Entry, mentions_only: bool = False) -> bool:
    """Whether a message like this wakes its recipient. The rest wake only a listener that asks for all."""
    if entry.priority == "urgent":
        return True
    if entry.amends_unclaimed:  # Whoever claims the task is told in mid-turn.
        return False
    if entry.post:
        return entry.mentioned or not (mentions_only or entry.muted)
    return entry.needs_action or entry.type == "chat"


def starts_turn(entry: Entry) -> bool:
    """Whether a message that wakes is worth a client's turn, which its user pays for."""
    return not (entry.post and entry.priority == "low")


def interrupts(entry: Entry) -> bool:
    """Whether a message may change the work in hand, so that a busy model hears of it after its next tool call."""
    if entry.imported or not starts_turn(entry):
        return False
    if entry.post and not wakes(entry):
        return False
    cancellation = entry.status == "cancelled"
    return entry.priority in ("urgent", "high") or cancellation or entry.answer or entry.from_person


def due(
    entry: Entry, session: Address, live_claims: Collection[str], everything: bool = False, mentions_only: bool = False
) -> bool:
    """Whether an open message has yet to wake this session. `live_claims` has the ids whose claims still hold."""
    mark = entry.mark
    if entry.imported or session.slug in mark.woken:
        return False
    if not (everything or wakes(entry, mentions_only)):
        return False
    if entry.id in live_claims:
        return False
    if mark.claimed_by:  # When its claim lapses, it is new to everybody again.
        return True
    if entry.returning:  # Others may have seen it in the shared box, but it is news to the session that waits.
        return entry.unread(session.slug)
    return not mark.read


def is_exempt(entry: Entry, task: Task) -> bool:
    """The result of an open wait always wakes, whatever the cap."""
    return task.state == "open" and task.result_id == entry.id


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
