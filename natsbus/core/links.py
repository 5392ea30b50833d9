"""What hosts know of each other."""

from collections.abc import Mapping
from typing import NamedTuple

from natsbus.core.sleep import Sleep

CONTACT_SEC = 30
"""A node renews its record of contacts this often, even if nothing has changed."""
WATCH_SEC = 1
"""A node shows this often that it still watches the links, by touching a file. That costs far less than a record."""
_UNWATCHED_SEC = 4
UNWATCHED = "this host's node is not watching the links; run `natsbus up`"


def format_mismatch(formats: Mapping[str, int]) -> str:
    """Why two hosts exchange nothing, given the format of each one's store. Empty if they have the same."""
    older, newer = sorted(formats, key=formats.__getitem__)
    if formats[older] == formats[newer]:
        return ""
    return (
        f"{older} has store format {formats[older]} and {newer} has {formats[newer]}, so mail between them waits; "
        f"upgrade natsbus on {older}"
    )


class Contact(NamedTuple):
    """Another host, as this host's node last found it."""

    name: str
    reachable: bool = False
    last_seen: float = 0
    """On this host's clock."""
    offset: float = 0
    """Add this to a time of that host to have it on this host's clock."""
    fault: str = ""
    """Why nothing crosses although it answers, and what to do about it."""
    unwatched: bool = False
    """Whether this host's own node has stopped looking, so that nobody knows if the other is reachable."""
    sleeps: tuple[Sleep, ...] = ()
    """Its last sleeps, on its own clock."""

    def as_of(self, now: float, watched: float | None) -> "Contact":
        """What the record proves now. The node last watched the links at `watched`, if it ever has."""
        unwatched = watched is not None and now - watched > _UNWATCHED_SEC
        # A record that nobody renews, as when this machine slept, proves nothing.
        if not self.reachable or (watched or now) - self.last_seen >= 3 * CONTACT_SEC:
            return self._replace(reachable=False, unwatched=unwatched)
        # Had the node lost contact while it was watching, it would have changed the record.
        last_seen = max(self.last_seen, watched or 0)
        return self._replace(reachable=not unwatched, last_seen=last_seen, unwatched=unwatched)

    def lost(self, now: float, fault: str = "") -> "Contact":
        """After a ping with no answer. If the clock has been set back, the time away counts from now."""
        return self._replace(reachable=False, fault=fault, last_seen=min(self.last_seen, now))

    def through(self, hub: "Contact") -> "Contact":
        """The hub's contact with another leaf, as seen from here."""
        return self._replace(
            reachable=self.reachable and hub.reachable,
            last_seen=self.last_seen and self.last_seen + hub.offset,
            offset=self.offset + hub.offset,
        )


class Contacts(NamedTuple):
    hosts: tuple[Contact, ...] = ()


class Box(NamedTuple):
    address: str
    pending: int = 0
    waiting_agent: str | None = None
    task: str | None = None
    """The id of the task that its session last worked on, of those that are open."""
    claim_life: int | None = None
    """If that task is claimed from the shared box, the life of the session in which the claim holds."""
    attach: str | None = None
    """For a worker that runs and has not been told of its task yet, the command that shows its window."""


class LastArrival(NamedTuple):
    origin: str
    newest_id: str
    """Mail crosses in order, so everything of that origin up to this message is here."""


class Report(NamedTuple):
    """What a host tells the others about itself."""

    agents: tuple[str, ...] = ()
    projects: tuple[str, ...] = ()
    """The agents that have a folder there."""
    boxes: tuple[Box, ...] = ()
    arrivals: tuple[LastArrival, ...] = ()
    cursor: int = 0
    """How far into its own stream the arrivals have been counted."""
    dispatching: bool = False
