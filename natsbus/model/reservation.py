"""An advisory lease on a glob within a repository, and the rule for granting one."""

from collections.abc import Sequence
from typing import NamedTuple

from natsbus.errors import Refused
from natsbus.model import globs
from natsbus.model.presence import Presence
from natsbus.model.text import quoted
from natsbus.model.times import age

LONGEST_SEC = 24 * 3600
MAX_IN_REPOSITORY = 1000
_NAMED = 5


class Reservation(NamedTuple):
    glob: str
    holder: str
    until: float
    note: str = ""
    servers: tuple[str, ...] = ()
    """The session's MCP servers at the time. Without any of them, it is a later run under the same address."""

    def outlived(self, presence: Presence) -> bool:
        return bool(self.servers) and not any(client.id in self.servers for client in presence.clients)

    def describe(self, now: float) -> str:
        why = f" ({self.note})" if self.note else ""
        return f"{self.holder} has reserved {quoted(self.glob)} for another {age(self.until - now)}{why}"


class Conflict(Refused):
    """Another session has reserved some of the files."""


def grant(held: Sequence[Reservation], wanted: Sequence[Reservation], now: float) -> list[Reservation]:
    """All that is held once the wanted ones are too, or else `Conflict`. Asking again renews."""
    blocking = [
        old for old in held if any(old.holder != new.holder and globs.overlap(old.glob, new.glob) for new in wanted)
    ]
    if blocking:
        more = f"; and {len(blocking) - _NAMED} more" if len(blocking) > _NAMED else ""
        holders = "; ".join(old.describe(now) for old in blocking[:_NAMED])
        raise Conflict(f"{holders}{more}. Nothing was reserved. Write to the holder, or work on other files.")
    after = list({(one.holder, one.glob): one for one in (*held, *wanted)}.values())
    if len(after) > MAX_IN_REPOSITORY:
        raise Refused(f"A repository has at most {MAX_IN_REPOSITORY} reservations. Release some, or reserve folders.")
    return after
