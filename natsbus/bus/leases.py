"""The stored reservations. A hook or a reply can afford this module, and not the rest of `reservations`."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from natsbus.bus.host import Host
from natsbus.core import globs, ids, records
from natsbus.core.address import Address
from natsbus.core.reservation import Reservation
from natsbus.home.repository import Repository

PREFIX = "reservations"


def key(repository: Repository) -> str:
    return key_of_name(str(repository.name))


def key_of_name(repository: str) -> str:
    return f"{PREFIX}.{ids.digest(repository, 20)}"


def load(host: Host, document: dict[str, Any] | None) -> list[Reservation]:
    if not document:
        return []
    stored = [records.load(Reservation, fields) for fields in document.get("held", ())]
    sleeps = host.clock.sleeps()
    return [reservation.extended(sleeps, host.clock.now()) for reservation in stored]


async def in_force(host: Host, held: list[Reservation]) -> list[Reservation]:
    """A reservation lapses when its time is up, and also when the run of the session that made it ends."""
    holders = {reservation.holder for reservation in held}
    presences = {holder: await host.presences.get(Address.exact(holder)) for holder in holders}
    now = host.clock.now()
    standing = []
    for reservation in held:
        presence = presences[reservation.holder]
        if presence is None or not host.presences.live(presence):
            continue
        if reservation.until > now and not reservation.outlived(presence):
            standing.append(reservation)
    return standing


async def change(host: Host, key: str, name: str, apply: Callable[[list[Reservation]], list[Reservation]]) -> None:
    """Apply `apply` to the reservations in force in the repository `name`. It runs again if another write wins."""
    bucket = host.store.state
    while True:
        document = await bucket.find(key)
        before = load(host, document.value) if document else []
        revision = document.revision if document else 0
        after = apply(await in_force(host, before))
        if after == before:
            return
        if await bucket.put(key, {"repository": name, "held": records.dump(after)}, revision):
            return


async def release_for_task(host: Host, holder: Address, task_id: str, open_tasks: Collection[str]) -> list[str]:
    """End a session's reservations that were for this task and for none that is still open. Gives their globs."""

    def is_over(reservation: Reservation) -> bool:
        return reservation.holder == str(holder) and reservation.is_only_for(task_id, open_tasks)

    def without_them(held: list[Reservation]) -> list[Reservation]:
        return [reservation for reservation in held if not is_over(reservation)]

    released = []
    for document in await host.store.state.all(f"{PREFIX}.*"):
        globs_here = [reservation.glob for reservation in load(host, document.value) if is_over(reservation)]
        if globs_here:
            await change(host, document.key, document.value["repository"], without_them)
            released += globs_here
    return released


async def in_repository(host: Host, repository: Repository) -> list[Reservation]:
    await host.ready()
    document = await host.store.state.get(key(repository))
    return await in_force(host, load(host, document))


async def of_others(
    host: Host, me: Address, repository: Repository, files: Sequence[str]
) -> list[tuple[str, Reservation]]:
    """Each of these files that another session has reserved, with that reservation."""
    await host.ready()
    paths = repository.paths(files)
    stored = load(host, await host.store.state.get(key(repository)))
    foreign = [reservation for reservation in stored if reservation.holder != str(me)]
    covering = globs.covering([reservation.glob for reservation in foreign], paths)
    # Only the holders that matter are looked up, since a hook asks this after every edit.
    concerned = sorted({position for positions in covering for position in positions})
    standing = set(await in_force(host, [foreign[position] for position in concerned]))
    found = []
    for path, positions in zip(paths, covering, strict=True):
        found += [(path, foreign[position]) for position in positions if foreign[position] in standing]
    return found


async def held_by(host: Host, session: Address) -> list[Reservation]:
    """A session's reservations in every repository."""
    stored = [one for document in await host.store.state.all(f"{PREFIX}.*") for one in load(host, document.value)]
    return await in_force(host, [one for one in stored if one.holder == str(session)])
