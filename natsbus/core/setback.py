"""Why a turn ended before its work was done, and when the session is tried again."""

import math
from enum import StrEnum
from typing import NamedTuple, cast

from natsbus.core.text import cut, one_line

TRIES = 3
"""How often a session is woken after an error of its model's API, before its tasks stall."""
QUOTE = 300
"""How many characters of the client's own words are kept."""
_LONGEST_LIMIT_SEC = 40 * 86400
_LATE_SEC = 60
"""A reset may have passed by the time that it is read."""


class Cause(StrEnum):
    LIMIT = "limit"
    """The model refused for a usage or rate limit."""
    ERROR = "error"
    """The model's API failed in a way that may pass."""
    ACCOUNT = "account"
    """A log-in or a payment is wanted, so trying again does not help."""
    STOPPED = "stopped"
    """The user cut the turn short, or the program left. Nothing starts it again."""
    SILENCE = "silence"
    """The turn has not ended, and shows no sign of going on."""


def cause_of_status(http_status: object) -> Cause:
    if http_status == 429:
        return Cause.LIMIT
    return Cause.ACCOUNT if http_status in (401, 402, 403) else Cause.ERROR


class Setback(NamedTuple):
    cause: str
    text: str = ""
    resumes_at: float = 0
    """When a limit is reset, or zero if that is not known."""
    at: float = 0
    """When it happened, on its own host's clock."""
    turns: int = 1
    """How many turns in a row have ended for this cause."""
    first_at: float = 0
    """When the first of them did, if this is not the first."""
    is_due: bool = False
    """Whether the session has been asked to try again."""

    @classmethod
    def quoting(cls, cause: Cause, words: object, at: float, resumes_at: object = 0) -> "Setback":
        """A failure as a client tells it. Its values may have any shape."""
        is_plausible = isinstance(resumes_at, int | float) and -_LATE_SEC < resumes_at - at < _LONGEST_LIMIT_SEC
        reset = cast(float, resumes_at) if is_plausible and cause == Cause.LIMIT else 0
        return cls(cause, one_line(cut(str(words or ""), QUOTE)), reset, at)

    @property
    def since(self) -> float:
        return self.first_at or self.at

    @property
    def is_refusal(self) -> bool:
        """Whether only an answer of the model shows that it is over. A new turn does not."""
        return self.cause in (Cause.LIMIT, Cause.ERROR, Cause.ACCOUNT)

    @property
    def is_hopeless(self) -> bool:
        """Whether it is an error for which the session is not woken again."""
        return self.cause == Cause.ACCOUNT or (self.cause == Cause.ERROR and self.turns > TRIES)

    def after(self, earlier: "Setback | None") -> "Setback":
        """This setback as the end of a turn that began with `earlier` still standing."""
        if earlier and earlier.cause == self.cause:
            return self._replace(turns=earlier.turns + 1, first_at=earlier.since)
        return self

    def next_try(self, stall_sec: float) -> float:
        """When the session is worth a wake again. The pauses after errors double, and add up to under `stall_sec`."""
        if self.cause == Cause.LIMIT:
            # A model that refuses after its reset must not be asked again and again.
            return self.resumes_at if self.resumes_at > self.at else self.at + stall_sec
        if self.cause == Cause.ERROR and not self.is_hopeless:
            return self.at + stall_sec / 2.0 ** (TRIES + 2 - self.turns)
        return math.inf
