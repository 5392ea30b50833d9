"""The closed vocabularies, with the other spellings that users bring."""

from collections.abc import Mapping

from natsbus.core.errors import Refused
from natsbus.core.text import quoted


class Terms:
    def __init__(self, what: str, words: str, aliases: Mapping[str, str] | None = None) -> None:
        self.what = what
        self.words = tuple(words.split())
        self._spellings = {word: word for word in self.words} | dict(aliases or {})

    def get(self, typed: object) -> str | None:
        return self._spellings.get(str(typed).strip().lower().replace("-", "_"))

    def parse(self, typed: object) -> str:
        if word := self.get(typed):
            return word
        raise Refused(f"{quoted(typed)} is not a valid {self.what}. Use one of: {', '.join(self.words)}.")


TYPES = Terms("message type", "request brief handoff bug question response event info chat")
JOB_TYPES = ("bug", "request")
"""The types that are delegations by default, and that can become jobs."""
KINDS = Terms("kind", "delegation notice", {"delega": "delegation", "comunicazione": "notice"})
PRIORITIES = Terms("priority", "low normal high urgent", {"critical": "urgent"})
OUTCOMES = Terms(
    "outcome",
    "done rearm read replied cancelled",
    {"chiuso": "done", "riarma": "rearm", "letto": "read", "risposto": "replied", "canceled": "cancelled"},
)
STATUSES = Terms("status", "pending dispatched in_progress needs_verification done failed")
LISTED = Terms(
    "status", "pending dispatched in_progress needs_verification sent asked stalled done failed declined cancelled"
)
"""What mail can be listed by."""
REPORTS = Terms("status", "pending dispatched in_progress needs_verification done failed declined")
"""What an executor can say of its task."""
