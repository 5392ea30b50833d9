"""The whole host at a glance, and mail by project. Looking marks nothing."""

from collections import Counter
from pathlib import Path

from natsbus.bus.channels import membership
from natsbus.bus.host import Host
from natsbus.bus.mail.listing import listing
from natsbus.bus.session import Session
from natsbus.bus.stranded import stranded
from natsbus.core import times
from natsbus.core.address import Address
from natsbus.core.errors import Refused
from natsbus.core.inbox import Entry
from natsbus.core.links import UNWATCHED, Box
from natsbus.core.presence import BLOCKED, LIMITED, WORKING, Presence
from natsbus.core.task import ENDED
from natsbus.core.terms import LISTED
from natsbus.core.text import printable
from natsbus.core.views import HostView, Listing, SessionView, Status
from natsbus.home import checkouts, runs, workspaces

_ORDER = {"online": 0, "idle": 1, "gone": 2}
_EMPTY = Box("")


def crowded(address: Address, presence: Presence) -> str | None:
    if presence.servers < 2:
        return None
    return (
        f"{presence.servers} clients share the session {address} and its inbox. "
        "To give one its own, start it with AB_SESSION_SLUG set to another name."
    )


def boxes(host: Host, entries: list[Entry]) -> list[Box]:
    """Counts that add up: a session's pending mail is its own box's count plus its shared box's."""
    pending = Counter(entry.to for entry in entries)
    pending.subtract(entry.sender for entry in entries if entry.sender.startswith(f"{entry.to}/"))
    asked = [entry for entry in entries if entry.mark.asked_by]
    asking = {str(entry.box._replace(slug=entry.mark.asked_by)): str(entry.answer_to) for entry in asked}
    found = {address: Box(address, pending[address], asking.get(address)) for address in {*pending, *asking}}
    begun = [entry for entry in entries if entry.delegation and entry.mark.read]
    for entry in sorted(begun, key=lambda entry: entry.mark.active_at):
        executor = entry.holder or entry.to
        claim_life = entry.mark.claim_life if entry.holder else None
        found[executor] = found.get(executor, Box(executor))._replace(task=entry.task_id, claim_life=claim_life)
    untold = {(entry.to, entry.task_id) for entry in entries if entry.delegation and entry.mark.progress == "delivered"}
    for worker in runs.recorded(host.home, runs.WORKER) if untold else ():
        address = str(host.site.here(worker.session))
        if worker.window and (address, worker.task_id) in untold and runs.lives(host.home, worker):
            found[address] = found[address]._replace(attach=worker.window.attach)
    return sorted(found.values())


async def hosts(host: Host) -> list[HostView]:
    """This host, then the others."""
    now = host.clock.now()
    views = [HostView(name=host.site.host, reachable=True, last_seen=times.stamp(now), queued=0)]
    for contact in (await host.peers.contacts()).values():
        last_seen = contact.last_seen
        views.append(
            HostView(
                name=contact.name,
                reachable=contact.reachable,
                last_seen=times.stamp(last_seen) if last_seen else None,
                age_sec=int(now - last_seen) if last_seen and not contact.reachable else None,
                queued=await host.peers.queued(contact.name),
                note=UNWATCHED if contact.unwatched else contact.fault or None,
            )
        )
    return views


async def status(host: Host, me: Address | None, agent: str | None = None) -> Status:
    site = host.site
    now = host.clock.now()
    if agent:
        agent = Address.parse(agent).agent
        await host.directory.require_agent(agent)
    presences = await host.presences.all(agent or "*")
    host_views = await hosts(host)
    away = {view.name for view in host_views if not view.reachable}
    every_box = boxes(host, await host.inboxes.entries())
    every_box += [box for report in (await host.peers.reports()).values() for box in report.boxes]
    by_address = {Address.exact(box.address): box for box in every_box}
    held = {address: box for address, box in by_address.items() if agent in (None, address.agent)}
    folders = {site.here(workspace.address): str(workspace.folder) for workspace in workspaces.recorded(host.home)}

    def view(address: Address) -> SessionView:
        presence = presences.get(address) or Presence()
        own = held.get(address, _EMPTY)
        shared = held.get(address.shared_box, _EMPTY)
        is_live = host.presences.live(presence)
        has_task = is_live and own.claim_life in (None, presence.life)
        folder = presence.folder or folders.get(address)
        branch = presence.branch
        if folder and site.holds(address):  # Here it can be read afresh.
            branch = checkouts.branch(Path(folder))
        resumes_at = presence.setback.resumes_at if presence.setback and presence.activity == LIMITED else 0
        activity = presence.activity if is_live else ""
        attach = None if activity else own.attach
        return SessionView(
            address=str(address),
            state="online" if is_live and presence.activity in (WORKING, BLOCKED) else host.presences.state(presence),
            listening=presence.listening(now),
            pending=own.pending + shared.pending,
            woken_by=presence.woken_by(now),
            waiting_agent=own.waiting_agent,
            last_seen=times.stamp(presence.seen) if presence.seen else None,
            clients=presence.servers if presence.servers > 1 else None,
            reachable=False if site.host_of(address) in away else None,
            client=presence.app or None,
            folder=printable(folder) if folder else None,
            branch=printable(branch) or None,
            task=own.task if has_task else None,
            activity="starting" if attach else activity or None,
            attach=attach,
            resumes_at=times.stamp(resumes_at) if is_live and resumes_at else None,
        )

    shown = [address for address, seen in presences.items() if host.presences.live(seen) or seen.listed_while_gone(now)]
    with_mail = [address for address, box in held.items() if not address.shared and (box.pending or box.waiting_agent)]
    sessions = map(view, {*shown, *with_mail})
    warnings = list(filter(None, (crowded(address, seen) for address, seen in presences.items())))
    warnings += [str(one) for one in await stranded(host) if agent in (None, one.session.agent)]
    return Status(
        me=str(me) if me else None,
        sessions=sorted(sessions, key=lambda session: (_ORDER[session.state], session.address)),
        shared={box.address: box.pending for address, box in held.items() if address.shared},
        hosts=host_views,
        channels=await membership.overview(host, Session(host, me) if me else None),
        warnings=warnings,
    )


async def by_project(host: Host, project: str | None, state: str, viewer: Address | None, limit: int | None) -> Listing:
    """A project's messages in all of its boxes, or every project's. `pending` is all that is open."""
    state = LISTED.parse(state)
    named = Address.parse("-".join(project.split())) if project else None
    if named and named.host not in ("", host.site.host):
        raise Refused(
            f"Mail is listed on its own host. Run this on {named.host}, or see the counts in `natsbus status`."
        )
    agent = named.agent if named else None
    if agent and not (viewer and viewer.agent == agent):
        await host.directory.require_agent(agent)
    if state in ENDED:
        return await _closed(host, agent, state, viewer, limit)
    of_project = [entry for entry in await host.inboxes.entries() if agent in (None, entry.box.agent)]
    entries = [entry for entry in of_project if state == "pending" or state in await _states(host, entry)]
    return await listing(host, entries, viewer, limit, [])


async def _states(host: Host, entry: Entry) -> list[str]:
    """An open delegation is listed under its task's status, and under the progress that its executor has reported."""
    delegation = await host.mail.at(entry.seq) if entry.delegation else None
    if delegation is None:
        return [entry.mark.state]
    return [entry.mark.state, (await host.judge.task_of(delegation)).status]


async def _closed(host: Host, agent: str | None, state: str, viewer: Address | None, limit: int | None) -> Listing:
    """The newest closed messages in that state. Only their marks lead to them."""
    documents = await host.store.marks.since(f"{host.site.host}.{agent or '*'}.>", 0)
    latest = {document.key: document.value for document in documents}
    marks = sorted(mark for mark in latest.values() if mark.state == state and mark.seq)
    newest = []
    for mark in marks[-(limit or 0) :]:
        if message := await host.mail.at(mark.seq):
            newest.append(Entry.of(message)._replace(mark=mark))
    shown = await listing(host, newest, viewer, limit, [])
    note = shown.note
    if len(marks) > len(newest):
        note = f"{len(marks) - len(newest)} older ones are not shown; raise the limit."
    return shown.model_copy(update={"count": len(marks), "note": note})
