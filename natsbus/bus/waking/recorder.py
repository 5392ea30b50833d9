"""Recording that mail has woken a session, so that it does not do so again."""

from collections.abc import Sequence

from natsbus.bus.concurrency import each
from natsbus.bus.session import Session
from natsbus.core.inbox import Entry
from natsbus.core.mark import Mark
from natsbus.core.wake import is_exempt


async def record_wakes(session: Session, entries: Sequence[Entry], *, told: bool = False) -> set[str]:
    """Gives the senders whose wakes count towards the cap. A first result and a stall do not.

    `told` says that the model has been shown the messages' lines, so that no hook shows them again.
    """
    host = session.host
    me = session.me
    now = host.clock.now()

    def woken(mark: Mark) -> Mark:
        if told:
            mark = mark.with_telling(me.slug)
        return mark.with_wake(me.slug, now)

    async def record(entry: Entry) -> bool:
        if entry.post:
            return True
        await host.mail.mark(entry, woken, probably_first=entry.mark == Mark())
        task = await host.tasks.find(me, str(entry.task_id)) if entry.result else None
        return not (entry.alert or (task and is_exempt(entry, task)))

    posts = [entry for entry in entries if entry.post]
    if posts:
        await session.memberships.mark_woken(posts, told=told)
    counts = await each(record, entries)
    return {entry.sender for entry, counted in zip(entries, counts, strict=True) if counted}
