"""The whole host at a glance, and mail by project. Looking marks nothing."""

import time
from collections import Counter

from natsbus.bus.host import Host
from natsbus.bus.reading import listing
from natsbus.model import times
from natsbus.model.address import Address, name
from natsbus.model.inbox import Entry, Mark
from natsbus.model.presence import Presence
from natsbus.model.terms import STATUSES
from natsbus.model.views import HostView, Listing, SessionView, Status

_ORDER = {"online": 0, "idle": 1, "gone": 2}


def crowded(address: Address, presence: Presence) -> str | None:
    if presence.servers < 2:
        return None
    return (
        f"{presence.servers} clients share the session {address} and its inbox. "
        "To give one its own, start it with AB_SESSION_SLUG set to another name."
    )


async def status(host: Host, me: Address | None, agent: str | None = None) -> Status:
    site, now = host.store.site, time.time()
    if agent:
        agent = Address.parse(agent).agent
        await host.directory.require_agent(agent)
    presences = await host.presences.all(agent or "*")
    entries = [entry for entry in await host.inboxes.entries() if agent in (None, entry.box.agent)]
    held = Counter(entry.box for entry in entries)
    own_shared = Counter(entry.sender for entry in entries if entry.to == entry.sender.partition("/")[0])
    asking = {entry.box._replace(slug=entry.mark.asked_by): entry.sender for entry in entries if entry.mark.asked_by}

    def view(address: Address) -> SessionView:
        presence = presences.get(address) or Presence()
        return SessionView(
            address=str(address),
            state=host.presences.state(presence),
            listening=presence.listening(now),
            woken_by=presence.woken_by(now),
            pending=held[address] + held[address.shared_box] - own_shared[str(address)],
            waiting_agent=asking.get(address),
            last_seen=times.stamp(presence.seen) if presence.seen else None,
            clients=presence.servers if presence.servers > 1 else None,
        )

    sessions = map(view, {*presences, *(box for box in held if not box.shared)})
    return Status(
        me=str(me) if me else None,
        sessions=sorted(sessions, key=lambda session: (_ORDER[session.state], session.address)),
        shared={str(box): count for box, count in sorted(held.items()) if box.shared},
        hosts=[HostView(name=site.host, reachable=True, last_seen=times.stamp(now), queued=0)],
        warnings=[warning for address, seen in presences.items() if (warning := crowded(address, seen))],
    )


async def by_project(host: Host, project: str | None, state: str, viewer: Address | None, limit: int | None) -> Listing:
    """A project's messages in all of its boxes, or every project's. `pending` is all that is open."""
    state, agent = STATUSES.parse(state), name(project, "project") if project else None
    if agent and not (viewer and viewer.agent == agent):
        await host.directory.require_agent(agent)
    if state not in ("done", "failed"):
        entries = [
            entry
            for entry in await host.inboxes.entries()
            if agent in (None, entry.box.agent) and state in ("pending", entry.mark.state)
        ]
        return await listing(host, entries, viewer, limit, first=[])
    found = await host.store.marks.since(f"{host.store.site.host}.{agent or '*'}.>", 0)
    marks: list[Mark] = sorted({one.key: one.value for one in found if one.value.state == state}.values())
    newest = [
        Entry.of(message)._replace(mark=mark)
        for mark in marks[-(limit or 0) :]
        if (message := await host.mail.at(mark.seq))
    ]
    shown = await listing(host, newest, viewer, limit, first=[])
    more = f"{len(marks) - len(newest)} older ones are not shown; raise the limit."
    return shown.model_copy(update={"count": len(marks), "note": more if len(marks) > len(newest) else shown.note})
