"""What the page shows. Each call is `GET /api/<name>`, marks nothing, and gives a bounded number of rows."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Annotated

from pydantic import Field

from natsbus.bus import changes as bus_changes
from natsbus.bus import overview as host_overview
from natsbus.bus import reservations as bus_reservations
from natsbus.bus.channels import membership
from natsbus.bus.host import Host
from natsbus.bus.mail import tracing
from natsbus.bus.reservations import Reservations
from natsbus.bus.tasks import graph
from natsbus.core import ids, times
from natsbus.core.address import Address
from natsbus.core.channel import parse_channel
from natsbus.core.errors import NotFound, Refused, StoreFull
from natsbus.core.message import Envelope
from natsbus.core.text import as_on_screen, cut, printable
from natsbus.core.views import Attention, Status
from natsbus.node import needs
from natsbus.report import account
from natsbus.runners import answers
from natsbus.runners.jobs import config as job_config
from natsbus.runners.jobs import overview as job_overview
from natsbus.search import Filter, results, traffic, words
from natsbus.web import cards, diffs, markup, reply_options, shapes, tasks
from natsbus.web.owner import Owner

ROWS = 50
_FIGURES = 20
_MAX_SESSIONS = 200
_MAX_RESERVATIONS = 4 * ROWS
_MAX_REPORTED = 4 * ROWS
_REPORT_LISTS = ("landed", "ready", "done", "failed", "open")
_JOBS_LOOKED_BACK = 500
_LOG_CHARACTERS = 20_000
_PIECE = 50_000
_QUIET_SEC = 5
_SETTLE_SEC = 0.1

Count = Annotated[int, Field(ge=0)]
Before = Annotated[int | None, Field(gt=0, lt=2**62)]
"""A sequence number. Only messages before it are shown, which is how the page goes back through history."""


async def changes(owner: Owner, seen: str = "") -> shapes.Version:
    """Return when the bus differs from the version `seen`.

    It also returns after a few quiet seconds, because time alone changes what the page shows, such as who is overdue.
    """
    await owner.beat()
    await bus_changes.wait_for_change(owner.host, seen, _QUIET_SEC)
    if seen:
        # One operation is several writes. The pause lets the page redraw once for all of them.
        await asyncio.sleep(_SETTLE_SEC)
    return shapes.Version(version=await bus_changes.version(owner.host))


async def overview(owner: Owner) -> shapes.Overview:
    """What the page always shows: what needs the owner, the sessions, the counts, and who waits for whom."""
    host = owner.host
    status = await host_overview.status(host, owner.me)
    others = [session for session in status.sessions if not Address.exact(session.address).is_owners]
    job_count = await job_overview.count(host)
    return shapes.Overview(
        me=str(owner.me),
        now=time.time(),
        host=host.site.host,
        sessions=others[:_MAX_SESSIONS],
        more_sessions=max(len(others) - _MAX_SESSIONS, 0),
        shared={box: pending for box, pending in status.shared.items() if not Address.exact(box).is_owners},
        hosts=status.hosts,
        channels=status.channels,
        warnings=status.warnings,
        inbox=len(await host.owner_mail.entries()),
        jobs=job_count.running,
        queued_jobs=job_count.queued,
        models=_models(host),
        waits=await graph.picture(host),
        attention=_printable(await needs.everything(host)),
        mentions=await _mentions(owner, status),
    )


def _models(host: Host) -> list[str]:
    try:
        return list(job_config.load(host.home).commands())
    except Refused:  # The page must still open if the settings are faulty.
        return []


def _printable(attention: Attention) -> Attention:
    items = [need.model_copy(update={"text": printable(need.text)}) for need in attention.items]
    return attention.model_copy(update={"items": items})


async def _mentions(owner: Owner, status: Status) -> list[shapes.Card]:
    try:
        unseen = await owner.mentions.unseen([channel.name for channel in status.channels])
    except StoreFull:  # The first screen has to show that the store is full.
        return []
    loaded = await owner.host.mail.previews(unseen[-ROWS:], cards.IN_LIST)
    return await cards.cards(owner, [post for _, post in loaded])


Fetch = Callable[[int, int | None], Awaitable[list[Envelope]]]
"""Gives up to so many of the last messages before a sequence, oldest first."""


async def _page(owner: Owner, fetch: Fetch, before: int | None, length: int = cards.IN_LIST) -> shapes.Page:
    found = await fetch(ROWS + 1, before)  # One more tells whether older ones exist.
    has_newer = before is not None and any(last.seq >= before for last in await fetch(1, None))
    shown = await cards.cards(owner, found[-ROWS:], length)
    return shapes.Page(messages=shown, older=len(found) > ROWS, newer=has_newer)


async def messages(owner: Owner, agent: str = "", before: Before = None) -> shapes.Page:
    """The latest messages of the whole bus, or those from and to one agent."""
    where = Filter.of(involving=agent)

    async def fetch(count: int, before: int | None) -> list[Envelope]:
        return await traffic.recent(owner.host, where, count, before, cards.IN_LIST)

    return await _page(owner, fetch, before)


async def posts(owner: Owner, name: str, before: Before = None) -> shapes.Posts:
    """The latest posts of a channel, and its pin."""
    channel = parse_channel(name)
    pinned = await membership.pinned(owner.host, channel)
    pin = None
    if pinned:
        pin = shapes.Pin(id=pinned.id, text=printable(cut(pinned.summary, 200)))

    async def fetch(count: int, before: int | None) -> list[Envelope]:
        return await membership.last_posts(owner.host, channel, count, before, cards.IN_LIST)

    return shapes.Posts(**dict(await _page(owner, fetch, before)), pin=pin)


async def inbox(owner: Owner, address: str, before: Before = None) -> shapes.InboxPage:
    """The open mail of a session, of an agent's shared box, or of the owner."""
    host = owner.host
    box = Address.exact(address)
    if box.is_owners:
        entries = await host.owner_mail.entries()
    else:
        entries = [entry for entry in await host.inboxes.entries() if entry.visible_to(box)]

    async def fetch(count: int, before: int | None) -> list[Envelope]:
        wanted = [entry for entry in entries if not before or entry.seq < before]
        return [message for _, message in await host.mail.previews(wanted[-count:], cards.IN_LIST)]

    return shapes.InboxPage(**dict(await _page(owner, fetch, before)), here=host.site.keeps(box))


async def thread(owner: Owner, id: str, before: Before = None, around: bool = False) -> shapes.ThreadPage:
    """A page of the thread that a message belongs to. With `around`, it is one that has this message."""
    chosen = await owner.find(id)
    whole = await owner.host.mail.thread(ids.thread_of(chosen.id), cards.IN_THREAD)
    from_chosen = [message.seq for message in whole if message.seq >= chosen.seq]
    if around and len(from_chosen) > ROWS:
        place = len(whole) - len(from_chosen)
        before = whole[max(place + ROWS // 2, ROWS)].seq

    async def fetch(count: int, before: int | None) -> list[Envelope]:
        return [message for message in whole if not before or message.seq < before][-count:]

    page = await _page(owner, fetch, before, cards.IN_THREAD)
    rest = [message.seq for message in whole if before and message.seq >= before]
    return shapes.ThreadPage(
        **dict(page),
        thread_id=chosen.thread_id,
        count=len(whole),
        later=rest[ROWS] if len(rest) > ROWS else None,
        reply_options=await reply_options.offered(owner, whole, chosen),
    )


async def message(owner: Owner, id: str, skip: Count = 0) -> shapes.Extras:
    """What a message's card leaves out: the trace of its delivery, and its attachments after the first `skip`."""
    found = await owner.find(id)

    def draw() -> list[shapes.Figure]:
        numbered = list(enumerate(cards.attachments(found)))
        return [cards.figure(number, attached) for number, attached in numbered[skip : skip + _FIGURES]]

    return shapes.Extras(
        attachments=await asyncio.to_thread(draw),
        count=found.attached,
        earlier=max(skip - _FIGURES, 0) if skip else None,
        later=skip + _FIGURES if skip + _FIGURES < found.attached else None,
        trace=await tracing.trace(owner.host, found),
    )


async def text(owner: Owner, id: str, attachment: Count | None = None, start: Count = 0) -> shapes.Piece:
    """A piece of a long message's text, or of the attachment with this number."""
    found = await owner.find(id)
    if attachment is not None and attachment >= found.attached:
        raise NotFound(f"That message has no attachment {attachment}.")

    def draw() -> shapes.Piece:
        whole = found.summary if attachment is None else cards.attachments(found)[attachment].text
        end = markup.end_of_piece(whole, start, _PIECE)
        if attachment is None:
            html = markup.markdown(markup.open_fence(whole, start) + whole[start:end])
        else:
            html = markup.code(whole[start:end], "")
        return shapes.Piece(html=html, rest=end if end < len(whole) else None)

    return await asyncio.to_thread(draw)


async def task(owner: Owner, id: str, waiter: str = "") -> shapes.TaskReport:
    """The task with this id, or the one that this message belongs to."""
    return await tasks.report(owner.host, await tasks.find(owner, id, waiter))


async def diff(owner: Owner, id: str, waiter: str = "") -> shapes.Diff:
    """The files that a task has changed."""
    return await diffs.of_task(owner.host, await tasks.facts_of(owner, id, waiter))


async def file_diff(owner: Owner, id: str, number: Count, waiter: str = "") -> shapes.FileDiff:
    """What a task has changed in the file that has this place in its `diff`."""
    return await diffs.of_file(owner.host, await tasks.facts_of(owner, id, waiter), number)


async def log(owner: Owner, id: str) -> shapes.Log:
    """The end of what a job's programs wrote, on whichever host it ran."""
    job = await owner.find(id)
    output = await answers.job_log(owner.host, owner.host.site.host_of(job.to), job.id)
    return shapes.Log(text=as_on_screen(output[-_LOG_CHARACTERS:]))


async def search(
    owner: Owner,
    query: str = "",
    sender: str = "",
    channel: str = "",
    since: str = "",
    until: str = "",
    before: Before = None,
) -> shapes.Hits:
    """The messages that match, newest first. Each has an excerpt in place of its text."""
    where = Filter.of(sender=sender, channel=channel, since=since, until=until)
    found, total = await results.matching(owner.host, query, where, ROWS, before)
    return shapes.Hits(
        messages=await cards.cards(owner, found, length=0),
        count=total,
        older=total > len(found),
        newer=before is not None,
        excerpts={hit.id: words.marked(printable(hit.left_out.excerpt), query) for hit in found},
    )


async def report(owner: Owner, since: str = account.DEFAULT_SINCE) -> shapes.ReportPage:
    """What `natsbus report` shows."""
    now = owner.host.clock.now()
    whole = await account.report(owner.host, since)
    lists = {name: getattr(whole, name) for name in _REPORT_LISTS}
    return shapes.ReportPage(
        **dict(whole) | {name: items[-_MAX_REPORTED:] for name, items in lists.items()},
        counts={name: len(items) for name, items in lists.items()},
        stalled=whole.count_stalled(),
        uncounted=whole.count_unknown(),
        now=now,
    )


async def news(owner: Owner, since: str = account.DEFAULT_SINCE) -> shapes.News:
    """The report in numbers."""
    start = account.start(since, owner.host.clock.now())
    new = [one for one in await account.gather(owner.host, start) if one.at >= start]
    counts = Counter(one.group for one in new)
    return shapes.News(
        since=times.stamp(start),
        landed=counts["landed"],
        ready=counts["ready"],
        done=counts["done"],
        failed=counts["failed"],
        stalled=sum(bool(one.task.reason) for one in new),
    )


async def jobs(owner: Owner) -> shapes.Jobs:
    """Unfinished jobs first, then the newest."""
    since = await owner.host.tasks.start_of_last(_JOBS_LOOKED_BACK)
    every = await job_overview.every_task(owner.host, only_jobs=True, since=since)
    ordered = sorted(every, key=lambda one: (one.ended, -one.created))
    shown = []
    for one in ordered[:ROWS]:
        safe = one.model_copy(update={"summary": printable(one.summary), "note": printable(cut(one.note, 400))})
        shown.append(shapes.JobRow(**dict(safe), has_ended=one.ended))
    return shapes.Jobs(jobs=shown, older=bool(since) or len(ordered) > ROWS)


async def reservations(owner: Owner) -> Reservations:
    """The file reservations in force on this host. `count` includes any that are left out."""
    found = await bus_reservations.on_host(owner.host)
    shown = found.reservations[:_MAX_RESERVATIONS]
    return found.model_copy(update={"reservations": shown})


CALLS = (
    changes,
    overview,
    messages,
    posts,
    inbox,
    thread,
    message,
    text,
    task,
    diff,
    file_diff,
    log,
    search,
    report,
    news,
    jobs,
    reservations,
)
