"""A search as a session sees it: the rows of `natsbus search` and of `bus_read`."""

from natsbus.bus.concurrency import each
from natsbus.bus.host import Host
from natsbus.bus.mail.rows import row, status_of
from natsbus.core.address import Address
from natsbus.core.errors import Refused
from natsbus.core.inbox import Entry
from natsbus.core.message import Envelope
from natsbus.core.views import Row, View
from natsbus.search import words
from natsbus.search.filters import Filter
from natsbus.search.index import Index, Matches, excerpted

_PARTIAL = "No message has all of these words. These have some of them, most words first."


class Hit(Row):
    """A message that a search found. Its `summary` is an excerpt around the first word that matched."""

    thread_id: str
    ts: str


class Found(View):
    """What a search found: newest first, unless it is `partial`."""

    count: int
    """How many match, however few `messages` shows."""
    messages: list[Hit]
    partial: bool | None = None
    """True if no message had every word. Those with most of the words then come first."""
    note: str | None = None


async def find(host: Host, viewer: Address | None, query: str | None, where: Filter, limit: int) -> Found:
    """Search the mail that passes a filter, and give at most `limit` hits.

    Without a query, the filter alone decides. A query that is a message's full id finds that message, ahead of any
    that mention it. If no message has every word of a query, those that have some are given instead.

    It marks nothing, so like a list it withholds the text that `viewer` would claim by reading. A viewer of None is
    a person looking on.

    Raises `Refused` if there are neither words nor a filter, or if the query or the limit is too large.
    """
    text = query or ""
    matches = await matching(host, text, where, limit)
    partial = False
    if not matches.messages and len(words.terms(text)) > 1:
        matches = await Index(host).partial(text, where, limit)
        partial = bool(matches.messages)

    hits = await each(lambda message: _hit(host, viewer, message), matches.messages)
    return Found(count=matches.total, messages=hits, partial=partial or None, note=_note(matches, partial))


async def matching(host: Host, query: str, where: Filter, limit: int, before: int | None = None) -> Matches:
    """The message that the query names, and those that have every word. `before` is a sequence, for the next page."""
    if not words.plain(query).strip() and where == Filter():
        raise Refused("There is nothing to search for. Give some words, a message's id, a sender, a channel or a date.")
    matches = await Index(host).search(query, where, limit, before)
    named = None if before else await host.mail.find(query.strip().lower())
    if named and where.accepts(named, host.site):
        return _with_first(excerpted(named, query), matches, limit)
    return matches


def _with_first(named: Envelope, mentions: Matches, limit: int) -> Matches:
    others = [message for message in mentions.messages if message.id != named.id]
    total = mentions.total
    if len(others) == len(mentions.messages):  # It is counted already if it mentions its own id.
        total += 1
    return Matches([named, *others][:limit], total)


async def _hit(host: Host, viewer: Address | None, message: Envelope) -> Hit:
    mark = await host.mail.peek_mark(message.to, message.id)
    entry = Entry.of(message).with_mark(mark)
    live_claims = await host.presences.live_claims([entry])
    fields = row(host, entry, message, viewer, live_claims, await status_of(host, message, mark))
    if "summary" in fields:
        fields |= {"summary": message.left_out.excerpt, "cut": 0}
    return Hit(**fields, thread_id=message.thread_id, ts=message.ts)


def _note(matches: Matches, partial: bool) -> str | None:
    hidden = matches.total - len(matches.messages)
    if partial and hidden:
        return f"{_PARTIAL} Not shown: {hidden} more."
    if partial:
        return _PARTIAL
    if hidden:
        return f"{hidden} older ones are not shown; add words or narrow the dates."
    return None
