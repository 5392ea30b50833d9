"""What needs the owner. `status`, the page and the notifications all come from this one list.

Mail and presences are copied to every host. Each host judges its own tasks and its own store, and posts what it finds.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from natsbus.bus import leases, unattended
from natsbus.bus.host import Host
from natsbus.bus.tasks import graph
from natsbus.bus.unattended import MOST, TEXT, need_id
from natsbus.core import ids, times
from natsbus.core.address import EXTERNAL, OWNER, SYSTEM, Address
from natsbus.core.inbox import Entry
from natsbus.core.message import Envelope
from natsbus.core.presence import BLOCKED
from natsbus.core.task import Reason
from natsbus.core.text import cut, listed
from natsbus.core.views import Need

_KINDS = ("damage", "full", "question", "blocked", "urgent", "task", "circle", "stall", "failure")
"""In the order of the list."""
_FROM_AFAR = ("cancel",)
"""The actions that need not be taken on the host that has the wait."""


async def everything(host: Host, of_store: Sequence[Need] = ()) -> list[Need]:
    """The whole list. `of_store` is what the node knows of this host's disk."""
    await host.ready()
    found = await _mail(host, await host.owner_mail.entries())
    found += await _blocked(host)
    found += await _of_tasks(host)
    found += of_store
    found += await _of_other_hosts(host)
    distinct: dict[str, Need] = {}
    for need in await _with_reservations(host, _once_for_each_prompt(found)):
        distinct.setdefault(need.id, need)  # Each host of a circle sees it.
    return sorted(distinct.values(), key=lambda need: (_KINDS.index(need.kind), need.attended, need.since or ""))


async def _of_tasks(host: Host) -> list[Need]:
    return [*await unattended.of_own_tasks(host), *await _circles(host)]


def _once_for_each_prompt(needs: list[Need]) -> list[Need]:
    """A client at a permission prompt has its own item, to which the stalls of its tasks would add nothing."""
    blocked = {need.session for need in needs if need.kind == "blocked"}
    return [need for need in needs if not (need.reason == Reason.BLOCKED and need.session in blocked)]


def _report_key(host_name: str) -> str:
    return f"{host_name}.needs"


async def post_report(host: Host, of_store: Sequence[Need]) -> None:
    """Tell the other hosts what only this one knows. An unchanged report costs no write."""
    from_plain_clients = [entry for entry in await host.owner_mail.entries() if not ids.is_common(entry.id)]
    needs = [*await _mail(host, from_plain_clients), *await _of_tasks(host), *of_store]
    report = {"items": [need.compact() for need in needs]}
    await host.store.host_reports.update(_report_key(host.site.host), lambda _: report, {"items": []})


async def _of_other_hosts(host: Host) -> list[Need]:
    away = await unattended.hosts_long_away(host)
    needs = await unattended.in_place_of(host, away)
    for name in await host.peers.contacts():
        for need in await _reported_by(host, name):
            if name not in away or not (need.delegator and _is_here(host, need.session)):
                needs.append(need)
            elif need.kind == "failure":  # What else it has said of the work here is outdated.
                needs.append(await _without_its_delegator(host, need))
    return needs


async def _without_its_delegator(host: Host, failure: Need) -> Need:
    """No wake comes on a host that is away, so this one tells of a failure that was not seen before."""
    mark = await host.mail.peek_mark(Address.exact(str(failure.delegator)), str(failure.message_id))
    if failure.attended and (mark.read or mark.shown):
        return failure
    return failure.model_copy(update={"attended": False, "notifies": True, "host": host.site.host})


async def _reported_by(host: Host, name: str) -> list[Need]:
    report = await host.store.host_reports.get(_report_key(name)) or {}
    needs = []
    for item in report.get("items", ()):
        with suppress(ValidationError):  # A later release may know more kinds.
            need = Need.model_validate(item)
            from_afar = ("answer",) if need.kind == "question" and need.delegator else _FROM_AFAR
            actions = [action for action in need.actions if action in from_afar and need.message_id]
            needs.append(need.model_copy(update={"actions": actions}))
    return needs


def _is_here(host: Host, session: str | None) -> bool:
    return session is not None and host.site.holds(Address.exact(session))


async def _mail(host: Host, open_mail: list[Entry]) -> list[Need]:
    entries = [entry for entry in open_mail if entry.delegation or _is_pressing(entry)]
    return [_of_message(host, message) for _, message in await host.mail.previews(entries[-MOST:], TEXT + 1)]


def _is_pressing(entry: Entry) -> bool:
    return entry.type == "question" or entry.priority == "urgent"


def _of_message(host: Host, message: Envelope) -> Need:
    sender = message.answer_to
    is_hostless = message.sender in (EXTERNAL, SYSTEM)
    kind: Any = "urgent"
    title = f"Urgent from {sender}"
    if message.delegation:
        kind = "task"
        title = f"{sender} has a task for you"
    elif message.type == "question":
        kind = "question"
        title = f"{sender} asks"
    return Need(
        id=f"mail-{message.id}",
        kind=kind,
        host=host.site.host_of(message.to if is_hostless else message.sender),
        since=message.ts,
        title=title,
        text=cut(message.summary, TEXT),
        session=str(sender),
        message_id=message.id,
        task_id=message.task_id,
        choices=list(message.choices),
        notifies=_is_pressing(Entry.of(message)),
        actions=["close"] if message.sender.agent == SYSTEM.agent else ["answer", "close"],
    )


async def _blocked(host: Host) -> list[Need]:
    """What was last heard of a host that is out of reach proves nothing, so its clients are left out."""
    contacts = await host.peers.contacts()
    needs = []
    for session, presence in (await host.presences.all()).items():
        if presence.activity != BLOCKED or presence.unheard or not host.presences.live(presence):
            continue
        name = host.site.host_of(session)
        offset = contacts[name].offset if name in contacts else 0
        since = presence.blocked_at + offset if presence.blocked_at else presence.seen
        needs.append(
            Need(
                id=need_id("blocked", session, presence.blocked_at),
                kind="blocked",
                host=name,
                since=times.stamp(since),
                title=f"{session} stands at a permission prompt",
                text=presence.asks or presence.folder,
                attach=presence.attach or None,
                session=str(session),
            )
        )
    return needs


async def _circles(host: Host) -> list[Need]:
    """A question to the owner is listed as such, so a circle that runs through one is left out."""
    picture = await graph.picture(host)
    edges = [edge for edge in picture.edges if edge.circular and not _asks_the_owner(edge)]
    pairs = {edge: {(edge.waiter, on) for on in edge.through or (edge.on,)} for edge in edges}
    circular = graph.circles(set().union(*pairs.values()))
    return [_of_circle(host, group) for group in _connected([edge for edge in edges if pairs[edge] & circular])]


def _asks_the_owner(edge: graph.Edge) -> bool:
    """The executor of the owner's task asks its delegator. Any other session asks whom it waits on."""
    asked = edge.waiter if edge.task_id else edge.on
    return edge.question and asked.partition("/")[0].partition("@")[0] == OWNER.agent


def _connected(edges: list[graph.Edge]) -> list[list[graph.Edge]]:
    """The edges in groups that share no session."""
    groups: list[list[graph.Edge]] = []
    for edge in edges:
        touched = [group for group in groups if _ends([edge]) & _ends(group)]
        groups = [group for group in groups if group not in touched]
        groups.append([edge, *(other for group in touched for other in group)])
    return groups


def _ends(edges: list[graph.Edge]) -> set[str]:
    return {end for edge in edges for end in (edge.waiter, edge.on, *edge.through)}


def _of_circle(host: Host, edges: list[graph.Edge]) -> Need:
    """Its action is on the wait that closed the circle. Its id and its host rest on no time, so all hosts agree."""
    sessions = sorted({edge.waiter for edge in edges})
    newest = max(edges, key=lambda edge: edge.since)
    return Need(
        id=need_id("circle", *sessions, min(edge.task_id or edge.message_id for edge in edges)),
        kind="circle",
        host=host.site.host_of(Address.exact(sessions[0])),
        since=times.stamp(newest.since),
        title=f"These wait for each other: {listed(sessions, 6)}",
        text=newest.text,
        session=newest.on,
        delegator=newest.waiter,
        message_id=newest.message_id or None,
        task_id=newest.task_id or None,
        sessions=sessions,
        actions=["cancel"] if newest.task_id else ["answer"],
    )


async def _with_reservations(host: Host, needs: list[Need]) -> list[Need]:
    """A session that stands still may keep others from its files."""
    standing_still = {need.session for need in needs if need.kind in ("blocked", "stall")}
    if not standing_still:
        return needs
    repositories: dict[str | None, set[str]] = {}
    for document in await host.store.state.all(f"{leases.PREFIX}.*"):
        held = [one for one in leases.load(host, document.value) if one.holder in standing_still]
        for reservation in await leases.in_force(host, held):
            repositories.setdefault(reservation.holder, set()).add(document.value["repository"])

    def with_release(need: Need) -> Need:
        if need.kind not in ("blocked", "stall") or need.session not in repositories:
            return need
        more = {"reserved_in": sorted(repositories[need.session]), "actions": [*need.actions, "release"]}
        return need.model_copy(update=more)

    return list(map(with_release, needs))
