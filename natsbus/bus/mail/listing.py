"""Listing the inbox. Listing marks nothing."""

from natsbus.bus.host import Host
from natsbus.bus.mail.rows import LONG_TEXTS, rows
from natsbus.bus.session import Session, check_wait
from natsbus.bus.tasks import gathering
from natsbus.bus.tasks.views import list_waits
from natsbus.core import wire
from natsbus.core.address import Address
from natsbus.core.errors import Refused
from natsbus.core.inbox import Entry
from natsbus.core.terms import PRIORITIES
from natsbus.core.views import Listing, Row, Sent
from natsbus.core.wake import wakes

_UNREAD_ROWS = 5


async def inbox(
    session: Session, *, all_sessions: bool, unread_only: bool, wait_sec: float, limit: int | None
) -> Listing:
    host = session.host
    me = session.me
    entries: list[Entry] = []

    def of_my_agent(entry: Entry) -> bool:
        if entry.box.shared:
            return entry.visible_to(me)
        return entry.box.agent == me.agent

    async def look() -> list[Entry]:
        entries[:] = filter(of_my_agent, await host.inboxes.entries()) if all_sessions else await session.glance()
        return await unread(host, entries, me)

    def subjects() -> list[str]:
        return [wire.public_subject(me._replace(slug="*"))] if all_sessions else session.subjects()

    fresh = await session.block(look, subjects, check_wait(wait_sec))
    found = await listing(host, fresh if unread_only else entries, me, limit, fresh)
    waits = await list_waits(session, all_sessions=all_sessions, entries=entries, limit=limit)
    return found.model_copy(update={"waits": waits.waits})


async def unread(host: Host, entries: list[Entry], viewer: Address) -> list[Entry]:
    """What the viewer has not read, less what another session has claimed."""
    live_claims = await host.presences.live_claims(entries)

    def is_new(entry: Entry) -> bool:
        # When its claim lapses, it is new to everybody again.
        return entry.id not in live_claims and bool(entry.mark.claimed_by or entry.unread(viewer.slug))

    return list(filter(is_new, entries))


def most_pressing(entries: list[Entry], fresh: list[Entry], count: int) -> list[Entry]:
    """Those that get the places, in the order of arrival: first what needs action, then the urgent and the unread."""
    unread_ids = {entry.id for entry in fresh}

    def rank(entry: Entry) -> tuple[bool, bool, bool, int]:
        priority = PRIORITIES.words.index(entry.priority) if entry.needs_action else 0
        return not entry.needs_action, entry.id not in unread_ids, entry.priority != "urgent", -priority

    return sorted(sorted(entries, key=rank)[:count])


async def listing(
    host: Host, entries: list[Entry], viewer: Address | None, limit: int | None, fresh: list[Entry]
) -> Listing:
    """Rows in the order of arrival. `fresh` are the unread ones among the entries."""
    if limit is not None and limit < 1:
        raise Refused("limit must be 1 or more.")
    shown = entries
    notes = []
    if limit and len(entries) > limit:
        shown = most_pressing(entries, fresh, limit)
        notes.append(f"{len(entries) - limit} more are not shown; raise the limit.")
        pressing = sum(entry.needs_action for entry in entries)
        if pressing > limit:
            notes.append(f"{pressing - limit} of them need action.")
    messages = [Row(**row) for row in await rows(host, shown, viewer)]
    if any(row.cut for row in messages):
        notes.append(LONG_TEXTS)
    if sum(entry.post for entry in shown) > 1:
        notes.append("Closing a post marks its channel read up to there.")
    return Listing(count=len(entries), messages=messages, note=" ".join(notes) or None)


async def follow_up(session: Session, sent: Sent, wait_sec: float) -> Sent:
    """Add the sender's unread mail. `wait_sec` first waits for the recipient to write, or for a wake."""
    host = session.host
    fresh: list[Entry] = []
    message = await host.mail.find(sent.id) if wait_sec else None
    cursor = message.seq if message else 0
    if wait_sec and message is None:  # It is held, so anything from now on is news.
        cursor = (await session.inbox.catch_up()).cursor
    to = Address.exact(sent.to)

    async def look() -> bool:
        entries = await session.glance(just_asked=not wait_sec)
        fresh[:] = await unread(host, entries, session.me)
        if not wait_sec:
            return True
        newer = [entry for entry in fresh if entry.seq > cursor]
        news = [one for one in newer if wakes(one, not to.channel) or Address.exact(one.sender).agent == to.agent]
        return len(news) > len(await gathering.withheld(session, news))

    answered = await session.block(look, session.subjects, wait_sec)
    newest_first = fresh[::-1]
    shown = [Row(**row) for row in await rows(host, most_pressing(newest_first, fresh, _UNREAD_ROWS), session.me)]
    notes = [sent.note] if sent.note else []
    if not answered:
        notes.append(f"No answer within {wait_sec:g} s; the message is stored.")
    if len(fresh) > len(shown):
        notes.append(f"{len(fresh) - len(shown)} more are unread in the inbox.")
    if any(row.cut for row in shown):
        notes.append(LONG_TEXTS)
    return sent.model_copy(update={"unread": shown, "note": " ".join(notes) or None})
