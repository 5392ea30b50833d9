"""Mail in mid-turn. The look after each tool call usually finds nothing, and then takes one request and no write."""

import asyncio

from natsbus.bus.session import Session
from natsbus.core import wire
from natsbus.core.inbox import Entry
from natsbus.core.wake import interrupts
from natsbus.home import bookmarks
from natsbus.home.bookmarks import Bookmark

_TRUSTED_SEC = 300
"""After this long a full look is made anyway. It is also the heartbeat of a client that has no MCP server."""
_SILENT_TURN_SEC = 20
"""A turn that the user interrupts fires no hook. So a turn that is silent for this long may have ended."""


def busy_until(session: Session) -> float:
    """Until then a client's listener keeps quiet, and leaves it to the hooks to tell the model of mail."""
    return bookmarks.touched(session.host.home, session.me) + _SILENT_TURN_SEC


def mark_place(session: Session, cursor: int) -> None:
    """Call this after a full look at the session's mail, which went as far as `cursor`."""
    # One filter covers the session's own box and the shared one. It lets through the other sessions' boxes too.
    boxes = (session.me._replace(slug="*"), *session.memberships.channels)
    cursors = {wire.box_filter(box): cursor for box in boxes}
    bookmarks.write(session.host.home, session.me, Bookmark(cursors, session.host.clock.now()))


async def is_calm(session: Session) -> bool:
    """Whether it is certain that nothing has come which should interrupt the turn."""
    home = session.host.home
    bookmark = bookmarks.read(home, session.me)
    bookmarks.touch(home, session.me)
    if bookmark is None or not 0 <= session.host.clock.now() - bookmark.made < _TRUSTED_SEC:
        return False
    cursors = dict(bookmark.cursors)

    async def is_calm_in(pattern: str) -> bool:
        async for stored in session.host.store.mail.scan(pattern, cursors[pattern]):
            if _may_interrupt(session, Entry.of(session.host.mail.decode(stored))):
                return False
            cursors[pattern] = stored.seq
        return True

    if not all(await asyncio.gather(*map(is_calm_in, cursors))):
        return False
    if cursors != bookmark.cursors:
        bookmarks.write(home, session.me, bookmark._replace(cursors=cursors))
    return True


def _may_interrupt(session: Session, entry: Entry) -> bool:
    if not (entry.post or session.sees(entry)):
        return False
    # Only the full look can tell whether a plain client's response answers a question.
    return interrupts(entry) or (entry.type == "response" and not entry.task_id)
