"""Reading one message, or a thread."""

from collections import deque
from collections.abc import AsyncIterator

from natsbus.bus.concurrency import each
from natsbus.bus.host import Host
from natsbus.bus.mail.rows import UNCLAIMED, status_of, text_of
from natsbus.bus.session import Session
from natsbus.bus.tasks import executing
from natsbus.bus.tasks.executing import Held, take
from natsbus.core import ids
from natsbus.core.errors import NotFound, StoreFull
from natsbus.core.inbox import Entry
from natsbus.core.mark import Mark
from natsbus.core.message import Envelope
from natsbus.core.text import quoted
from natsbus.core.views import Message, Thread

_WITHHELD: dict[str, object] = {
    "summary": None,
    "details": {},
    "files": [],
    "context_refs": [],
    "choices": None,
    "note": UNCLAIMED,
}


async def read(session: Session, message_id: str) -> Message:
    host = session.host
    message = await session.find(message_id)
    entry = Entry.of(message)
    if entry.post:
        await session.memberships.mark_read(
            post for post in await session.memberships.unread() if post.seq == entry.seq
        )
        return await view(host, message, Mark())
    if entry.result:
        await host.judge.admit(entry, message)
    if not session.sees(entry):
        return await view(host, message, await host.mail.mark_of(entry))
    try:
        return await view(host, message, await mark_read(session, entry))
    except (Held, StoreFull) as unmarked:
        return await view(host, message, await host.mail.mark_of(entry), str(unmarked))


async def mark_read(session: Session, entry: Entry) -> Mark:
    """Reading is all that chat needs, so it closes that."""
    await executing.hear_answer(session, entry)
    if entry.type == "chat" and not entry.delegation:
        return await executing.close(session, entry, "read")
    return await take(session, entry)


async def view(host: Host, message: Envelope, mark: Mark, note: str | None = None) -> Message:
    reply_to = host.directory.spell(message.answer_to)
    from_the_mark = {
        "reply_to": reply_to,
        "_reply_to": reply_to,
        "_location": f"{_place(message, mark)}:{message.to}",
        "outcome": mark.outcome or None,
        "type": Entry.of(message).with_mark(mark).type,
        "summary": text_of(message, mark),
        "status": await status_of(host, message, mark),
        "claimed_by": Entry.of(message)._replace(mark=mark).holder,
        "note": note or mark.note or None,
    }
    return Message.model_validate(message.fields() | from_the_mark)


def _place(message: Envelope, mark: Mark) -> str:
    if message.to.channel:
        return "channel"
    if mark.outcome:
        return "closed"
    return "shared" if message.to.shared else "inbox"


async def thread(session: Session, typed: str) -> Thread:
    """A whole thread, all in memory at once."""
    entries = [entry async for entry in thread_entries(session, typed)]
    return Thread(thread_id=entries[0].thread_id, entries=entries)


async def thread_entries(session: Session, typed: str) -> AsyncIterator[Message]:
    """A thread's whole messages in order, of which few are in memory at a time. There is at least one.

    It marks nothing, so it withholds what reading would claim.
    """
    await session.ready()
    typed = typed.strip()
    found = False
    async for token in _thread_tokens(session, typed):
        async for page in session.host.mail.thread_pages(token):
            found = True
            entries = deque(await each(lambda message: _thread_entry(session, message), page))
            page.clear()  # Nothing here may keep a message in memory while the next is read.
            while entries:
                yield entries.popleft()
        if found:
            return
    raise NotFound(f"No thread or message {quoted(typed)}. Give a thread_id or a full id.")


async def _thread_tokens(session: Session, typed: str) -> AsyncIterator[str]:
    """The threads that a typed id may mean: the one of that name, and then the one of that message."""
    yield ids.thread_token(typed)
    try:
        member_id = (await session.find(typed)).id
    except NotFound:
        return
    yield ids.thread_of(member_id)


async def _thread_entry(session: Session, message: Envelope) -> Message:
    host = session.host
    entry = Entry.of(message)
    entry = entry._replace(mark=await host.mail.mark_of(entry))
    shown = (await view(host, message, entry.mark)).model_copy(update={"answer_to": None, "location": None})
    claimable = entry.claimable and entry.visible_to(session.me) and not entry.mark.outcome
    if claimable and not await host.presences.live_claims([entry]):
        return shown.model_copy(update=_WITHHELD)
    return shown
