"""Trying a session of this host again after its model has refused.

It is sent a nudge, which is mail, and so takes whatever route wakes that client.
"""

import math
from collections.abc import Mapping, Sequence

from natsbus.bus.host import Host
from natsbus.core import notices, times
from natsbus.core.address import SYSTEM, Address
from natsbus.core.inbox import Entry
from natsbus.core.message import Envelope, new_id
from natsbus.core.presence import IDLE, Presence
from natsbus.core.setback import Setback
from natsbus.core.task import Status
from natsbus.core.turn import holds


async def try_again(host: Host, presences: Mapping[Address, Presence], open_mail: Sequence[Entry]) -> float:
    """Nudge the sessions whose time has come, and take back old nudges. Gives the time of the next try."""
    stall_sec = host.home.settings.stall_min * 60
    wanted = set()
    next_try = math.inf
    for session, presence in presences.items():
        setback = presence.setback
        if not (setback and host.site.holds(session) and host.presences.live(presence)):
            continue
        wanted.add(_nudge_id(session, setback))
        if setback.is_due or presence.in_turn:
            continue
        due_at = setback.next_try(stall_sec)
        if due_at <= host.clock.now():
            await _try(host, session, setback, open_mail)
        else:
            next_try = min(next_try, due_at)
    for entry in open_mail:
        if entry.nudge and entry.id not in wanted:
            await host.mail.close_unread(entry)
    return next_try


async def _try(host: Host, session: Address, setback: Setback, open_mail: Sequence[Entry]) -> None:
    """The nudge is stored first, so that a crash in between repeats this."""
    has_work = any(_is_work_of(session, entry) for entry in open_mail)
    if has_work:
        nudge_id = _nudge_id(session, setback)
        sent_at = times.stamp(host.clock.now())
        nudge = Envelope(nudge_id, SYSTEM, session, notices.nudge(setback), sent_at, thread_id=nudge_id, type="event")
        await host.mail.append(nudge._replace(status=Status.IN_PROGRESS))

    def tried(presence: Presence) -> Presence:
        if presence.setback != setback or presence.in_turn:
            return presence
        return presence._replace(activity=IDLE, setback=setback._replace(is_due=True) if has_work else None)

    await host.presences.update(session, tried)


def _is_work_of(session: Address, entry: Entry) -> bool:
    is_own = entry.visible_to(session) and entry.holder in (None, str(session))
    return is_own and not (entry.nudge or entry.mark.run) and (entry.alert or holds(entry, session))


def _nudge_id(session: Address, setback: Setback) -> str:
    return new_id(SYSTEM, session, f"nudge {setback.at}", None)
