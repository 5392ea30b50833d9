"""Putting the tokens that a session's model has used on the marks of its tasks."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from natsbus.bus.host import Host
from natsbus.core import times
from natsbus.core.address import Address
from natsbus.core.inbox import Entry
from natsbus.core.mark import Mark
from natsbus.core.usage import EDGE_SEC, Call, Held, shares


async def count(host: Host, session: Address, calls: Sequence[Call], *, again: bool = False) -> None:
    """Share calls out among the tasks that the session had at their times. It is safe to repeat.

    With `again`, some of them may have been counted before, so each task takes only those after its last.
    """
    if not calls:
        return
    entries = await _held(host, session, min(call.at for call in calls) - EDGE_SEC)
    own_calls = defaultdict(list)
    for call in calls:
        for held, usage in shares(call, list(entries)).items():
            if not again or times.stamp(call.at) > entries[held].mark.counted:
                own_calls[held].append(call._replace(usage=usage))
    for held, own in own_calls.items():
        last = times.stamp(max(call.at for call in own))
        await host.mail.mark(entries[held], partial(Mark.with_usage, usages=[call.usage for call in own], key=last))


async def _held(host: Host, session: Address, since: float) -> dict[Held, Entry]:
    """The delegations that a session has open, or has closed from that time on."""
    entries = {entry.id: entry for entry in await host.inboxes.entries() if entry.box.owner == session.owner}
    for box in (session, session.shared_box):
        for stored in await host.store.marks.written_since(host.store.shared_key(box, "*"), since):
            mark = stored.value
            if mark.verdict and (message := await host.mail.at(mark.seq)):
                entries[message.id] = Entry.of(message).with_mark(mark)
    own = [one for one in entries.values() if one.delegation and (one.holder or one.to) == str(session)]
    return {Held(one.task_id or one.id, one.mark.woken_at, one.mark.read_at, one.mark.closed_at): one for one in own}
