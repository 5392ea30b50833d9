"""File reservations.

All those of one repository are one document, so a single compare-and-set grants the whole of a request or none of it.
"""

import math
from collections.abc import Callable, Sequence

from natsbus.bus import leases
from natsbus.bus.host import Host
from natsbus.bus.mail import sending
from natsbus.bus.mail.drafts import Draft
from natsbus.bus.session import Session
from natsbus.core import globs, times
from natsbus.core.address import Address
from natsbus.core.errors import BusError, Refused
from natsbus.core.message import label
from natsbus.core.reservation import LONGEST_SEC, Reservation, grant
from natsbus.core.text import listed, quoted
from natsbus.core.views import View
from natsbus.home.repository import Repository

DEFAULT_TERM = "30m"
_NAMED = 10
"""How many globs the notice to their holder lists."""


class ReservationView(View):
    glob: str
    holder: str
    expires: str
    note: str | None = None
    repository: str | None = None
    file: str | None = None
    """The file that was checked."""


class Reservations(View):
    count: int
    reservations: list[ReservationView]
    warning: str | None = None


def _view(reservation: Reservation, *, repository: str | None = None, file: str | None = None) -> ReservationView:
    return ReservationView(
        glob=reservation.glob,
        holder=reservation.holder,
        expires=times.stamp(reservation.until),
        note=reservation.note or None,
        repository=repository,
        file=file,
    )


def _listed(views: list[ReservationView], warning: str | None = None) -> Reservations:
    return Reservations(count=len(views), reservations=views, warning=warning)


async def reserve(
    session: Session, repository: Repository, typed: Sequence[str], term: str = DEFAULT_TERM, note: str | None = None
) -> Reservations:
    """Reserve all the globs for `term`, or raise `Conflict` and reserve none. Reserving again renews."""
    seconds = times.duration(term)
    note = label(note, "note")
    if not 0 < seconds <= LONGEST_SEC:
        raise Refused(f"A reservation lasts up to 24h, not {quoted(term)}. Reserve again to renew it.")
    chosen = dict.fromkeys(repository.glob(glob) for glob in globs.expand(typed))
    presence = await session.beat()
    servers = tuple(client.id for client in presence.clients if client.kind == "mcp")
    now = session.host.clock.now()
    tasks = await _tasks_in_hand(session)
    wanted = [Reservation(glob, str(session.me), now + seconds, note or "", servers, now, tasks) for glob in chosen]
    await leases.change(
        session.host, leases.key(repository), str(repository.name), lambda held: grant(held, wanted, now)
    )
    warning = None
    if presence.servers > 1:
        sharing = f"{presence.servers} clients share {session.me}"
        warning = f"{sharing}, so this does not keep them apart. Set AB_SESSION_SLUG for one."
    return _listed([_view(reservation) for reservation in wanted], warning)


async def _tasks_in_hand(session: Session) -> tuple[str, ...]:
    """The open tasks that the session has read, or whose wake has shown it their text."""
    slug = session.me.slug
    in_hand = []
    for entry in await session.glance(math.inf):
        mark = entry.mark
        knows_it = mark.claimed_by == slug if entry.claimable else slug in (*mark.read, *mark.woken)
        if entry.delegation and entry.task_id and knows_it:
            in_hand.append(entry.task_id)
    return tuple(in_hand)


async def release(
    session: Session,
    repository: Repository,
    typed: Sequence[str] = (),
    holder: str | None = None,
    *,
    force: bool = False,
) -> Reservations:
    """End the reservations that these globs cover, or with no globs all in the repository.

    They are the caller's own, unless `holder` names another session. `free` has the rules for that.
    """
    await session.ready()
    chosen = [repository.glob(glob) for glob in globs.expand(typed)] or ["**"]

    def is_chosen(reserved: str) -> bool:
        return any(reserved == glob or globs.covers(glob, reserved) for glob in chosen)

    whose = session.host.site.here(Address.parse(holder)) if holder else session.me
    return await free(session, str(repository.name), whose, is_chosen, force=force)


async def free(
    session: Session, repository: str, holder: Address, is_chosen: Callable[[str], bool], *, force: bool = False
) -> Reservations:
    """End a session's reservations of the chosen globs, in the repository with this name.

    A session that died without a goodbye counts as live for a while, so anybody may end its reservations. One that
    has a running process keeps them unless `force` is given. Either is told, since it may still be editing.
    """
    is_own = holder == session.me
    if holder.shared:
        raise Refused(f"A session holds a reservation, and {holder} is an agent. `natsbus reservations` names them.")
    if not (is_own or force):
        await _require_stopped(session.host, holder)
    ended: list[Reservation] = []

    def without_released(held: list[Reservation]) -> list[Reservation]:
        nonlocal ended
        ended = [one for one in held if one.holder == str(holder) and is_chosen(one.glob)]
        return [reservation for reservation in held if reservation not in ended]

    await leases.change(session.host, leases.key_of_name(repository), repository, without_released)
    warning = None
    if ended and not is_own:
        warning = await _tell_holder(session, holder, repository, ended)
    return _listed([_view(reservation) for reservation in ended], warning)


async def _require_stopped(host: Host, holder: Address) -> None:
    presence = await host.presences.get(holder)
    if presence and presence.clients:
        raise Refused(f"{holder} is still running. Write to it, or release its files all the same with --force.")


async def _tell_holder(session: Session, holder: Address, repository: str, ended: list[Reservation]) -> str | None:
    """A high notice reaches a client in mid-turn, and starts no turn. Gives a warning if it could not be sent."""
    names = listed([quoted(reservation.glob) for reservation in ended], _NAMED)
    text = f"Your reservation of {names} in {repository} was released. Reserve again before you edit there."
    try:
        await sending.deliver(session, holder, Draft(text, priority="high"))
    except BusError as error:
        return f"It is released, but {holder} was not told: {error}"
    return None


async def in_repository(host: Host, repository: Repository) -> Reservations:
    held = await leases.in_repository(host, repository)
    return _listed([_view(reservation) for reservation in held])


async def on_host(host: Host) -> Reservations:
    """The reservations in force in every repository of this host."""
    views = []
    for document in await host.store.state.all(f"{leases.PREFIX}.*"):
        held = await leases.in_force(host, leases.load(host, document.value))
        views += [_view(reservation, repository=document.value["repository"]) for reservation in held]
    return _listed(views)


async def check(host: Host, me: Address, repository: Repository, files: Sequence[str]) -> Reservations:
    """The reservations of other sessions that cover these files."""
    covered = await leases.of_others(host, me, repository, files)
    return _listed([_view(reservation, file=path) for path, reservation in covered])


async def sweep(host: Host) -> None:
    """Drop what has lapsed, so that a session which starts again does not find it in force."""
    for document in await host.store.state.all(f"{leases.PREFIX}.*"):
        if leases.load(host, document.value):
            await leases.change(host, document.key, document.value["repository"], lambda held: held)
        else:
            await host.store.state.delete(document)
