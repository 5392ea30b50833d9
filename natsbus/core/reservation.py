"""An advisory lease on a glob within a repository, and the rule for granting one."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from natsbus.core import globs
from natsbus.core.errors import Refused
from natsbus.core.presence import Presence
from natsbus.core.sleep import Sleep, time_asleep
from natsbus.core.text import quoted
from natsbus.core.times import age

LONGEST_SEC = 24 * 3600
MAX_IN_REPOSITORY = 1000
_NAMED = 5
"""How many of the blocking reservations a conflict describes."""


class Reservation(NamedTuple):
    glob: str
    holder: str
    until: float
    note: str = ""
    servers: tuple[str, ...] = ()
    """The ids of the MCP servers that the session had when it reserved."""
    since: float = 0
    """From when `until` is counted. It is zero if that is not known."""
    tasks: tuple[str, ...] = ()
    """The tasks that its holder was working on when it reserved. With none, it is for other work."""

    def extended(self, sleeps: Sequence[Sleep], now: float) -> "Reservation":
        """Its holder cannot work or renew it while the host sleeps, so that time is added."""
        asleep_sec = time_asleep(sleeps, self.since, now) if self.since else 0
        if not asleep_sec:
            return self
        return self._replace(until=self.until + asleep_sec, since=now)

    def outlived(self, presence: Presence) -> bool:
        """Whether all those servers are gone. A session that is still there is then a later run at the same address."""
        if not self.servers:
            return False
        return not any(client.id in self.servers for client in presence.clients)

    def is_only_for(self, task_id: str, open_tasks: Collection[str]) -> bool:
        return task_id in self.tasks and not any(other in open_tasks for other in self.tasks)

    def renewing(self, old: "Reservation | None") -> "Reservation":
        """It goes on serving whatever the old one was for."""
        if old is None:
            return self
        return self._replace(tasks=tuple(dict.fromkeys(old.tasks + self.tasks)) if old.tasks and self.tasks else ())

    def conflicts_with(self, other: "Reservation") -> bool:
        return self.holder != other.holder and globs.overlap(self.glob, other.glob)

    def describe(self, now: float) -> str:
        why = f" ({self.note})" if self.note else ""
        return f"{self.holder} has reserved {quoted(self.glob)} for another {age(self.until - now)}{why}"


class Conflict(Refused):
    """Another session has reserved some of the files."""


def grant(held: Sequence[Reservation], wanted: Sequence[Reservation], now: float) -> list[Reservation]:
    """Add the wanted reservations to those held, or raise `Conflict`. Asking for a glob again renews it."""
    blocking = [old for old in held if any(old.conflicts_with(new) for new in wanted)]
    if blocking:
        holders = "; ".join(old.describe(now) for old in blocking[:_NAMED])
        if len(blocking) > _NAMED:
            holders += f"; and {len(blocking) - _NAMED} more"
        raise Conflict(f"{holders}. Nothing was reserved. Write to the holder, or work on other files.")
    newest = {(reservation.holder, reservation.glob): reservation for reservation in held}
    for new in wanted:
        newest[new.holder, new.glob] = new.renewing(newest.get((new.holder, new.glob)))
    after = list(newest.values())
    if len(after) > MAX_IN_REPOSITORY:
        raise Refused(f"A repository has at most {MAX_IN_REPOSITORY} reservations. Release some, or reserve folders.")
    return after
