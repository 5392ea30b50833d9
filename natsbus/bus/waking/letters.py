"""Mail as a hook gives it to a model: a heading in the bus's words, and below it the sender's text, framed as data."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from natsbus.bus.concurrency import each
from natsbus.bus.host import Host
from natsbus.bus.mail.rows import WHOLE, origin, row, text_of, what_is
from natsbus.core import notices
from natsbus.core.address import EXTERNAL, Address
from natsbus.core.inbox import Entry
from natsbus.core.message import Envelope
from natsbus.core.records import compact_json
from natsbus.core.text import cut, listed, offer, printable

TOTAL = 9000
"""The room for all the mail of one hook. Clients cut a hook's output at 10,000."""
FRAME = "| "
"""Every line of a sender's text starts with this, so no text can end its frame or pass for the bus's."""

_BRIEF = 80
_CLIENTS_TAGS = re.compile(
    r"<(?=\s*/?\s*(?:system[-_]reminder|hook[-_]context|hook[-_]prompt|task[-_]notification|user[-_]input))",
    re.IGNORECASE,
)
"""A client puts a hook's text between such tags, which the text must not close either."""

Size = Callable[[str], int]
"""How a client measures a hook's output."""


class Letter(NamedTuple):
    entry: Entry
    row: dict[str, Any]
    heading: str
    text: str = ""
    rest: str = ""
    """What the model is told of the part that it is not given."""

    @property
    def whole(self) -> bool:
        return not self.rest

    def brief(self, rest: str = "bus_read gives the rest") -> "Letter":
        if len(self.text) <= _BRIEF:
            return self
        return self._replace(text=cut(self.text, _BRIEF), rest=rest)

    def announced(self, rest: str) -> "Letter":
        return self._replace(text="", rest=rest)

    def __str__(self) -> str:
        lines = [f"- {self.heading}:"]
        if self.text:
            lines += [FRAME + line for line in printable(self.text).split("\n")]
        if self.rest:
            lines.append(f"  ({self.rest})")
        return without_clients_tags("\n".join(lines))


def without_clients_tags(text: str) -> str:
    return _CLIENTS_TAGS.sub("&lt;", text)


async def load(host: Host, entries: Sequence[Entry], viewer: Address) -> list[Letter]:
    """Each message is cut as it arrives, so their bodies never pile up."""
    live_claims = await host.presences.live_claims(entries)

    async def load_one(entry: Entry) -> Letter | None:
        message = await host.mail.at(entry.seq, small=entry.small)
        if message is None:
            return None
        fields = row(host, entry, message.preview(_BRIEF), viewer, live_claims, entry.status)
        letter = Letter(entry, fields, _heading(entry, message, fields))
        if "summary" not in letter.row:
            return letter.announced("In the shared box: bus_read gives the text and claims the task")
        if message.sender == EXTERNAL:
            return letter.announced("From outside the bus: bus_read gives the text")
        return _with_content(letter, message)

    return [letter for letter in await each(load_one, entries) if letter]


def _heading(entry: Entry, message: Envelope, fields: dict[str, Any]) -> str:
    facts = [entry.status] if entry.status else []
    facts.append(f"{entry.priority} priority")
    if message.response_by:
        facts.append(f"due {message.response_by[:16]}Z")
    if message.delegator:
        facts.append(f"handed over by {message.sender}")
    if message.requires_response and not entry.needs_action:
        facts.append("asks for a reply")
    return f"{entry.id} {what_is(entry)} {origin(fields)} ({', '.join(facts)})"


def _with_content(letter: Letter, message: Envelope) -> Letter:
    text = text_of(message, letter.entry.mark)
    if letter.entry.rework and notices.REWORK in text:  # The stored text starts with the task, which lists show.
        earlier, _, request = text.rpartition(notices.REWORK)
        text = f"{notices.REWORK}{request}\n\nThe task so far:\n{earlier.strip()}"
    if len(text) > WHOLE:
        return letter._replace(text=text[:WHOLE], rest=f"Cut at {WHOLE} of {len(text)} characters: bus_read gives all")
    if message.choices:
        text = f"{text}\nchoices: {offer(message.choices)}"
    if message.intent:
        text = f"{text}\nintent: {message.intent}"
    if message.options.test:
        text = f"{text}\ntest: {message.options.test}"
    if not message.attached:
        return letter._replace(text=text)
    if letter.entry.small:  # Parsing large details would hold up the node.
        everything = "\n".join([text, *_attachments(message)])
        if len(everything) <= WHOLE:
            return letter._replace(text=everything)
    names = [cut(file["name"], _BRIEF) for file in message.files]
    names += [name for name in ("details", "context_refs") if getattr(message, name)]
    return letter._replace(text=f"{text}\nattached: {listed(names, 5)}", rest="bus_read gives what is attached")


def _attachments(message: Envelope) -> list[str]:
    data = {"details": dict(message.details or {}), "context_refs": message.context_refs}
    parts = [f"{name}: {compact_json(value)}" for name, value in data.items() if value]
    return parts + [f"file {file['name']}:\n{file['content']}" for file in message.files]


def fit(letters: Sequence[Letter], size: Size, room: int = TOTAL) -> list[Letter]:
    """Those that have room, of which the first get it first. One that is too long for what is left is brief."""
    fitting = []
    for letter in letters:
        for form in (letter, letter.brief()):
            needed = size(f"{form}\n")
            if needed <= room:
                fitting.append(form)
                room -= needed
                break
    return fitting
