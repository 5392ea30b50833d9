"""`natsbus reserve`, `release` and `reservations`."""

import time
from typing import Annotated

import typer

from natsbus.bus import reservations as leases
from natsbus.bus.host import Host
from natsbus.bus.reservations import DEFAULT_TERM, Reservations, ReservationView
from natsbus.cli.common import As, Json, as_session, on_host
from natsbus.cli.output import print_json, remark, say, table
from natsbus.core.text import one_line
from natsbus.core.times import age, unstamp
from natsbus.home.identity import identify
from natsbus.home.repository import Repository

_COLUMNS = ("glob", "holder", "ends in", "note")
_NOTHING = "Nothing is reserved."


def _here(host: Host) -> Repository:
    return Repository.here(host.home, shell=True)


def reserve(
    globs: Annotated[list[str], typer.Argument(metavar="GLOB", help="Files, folders or quoted globs.")],
    term: Annotated[str, typer.Option("--for", metavar="DURATION", help="How long, up to 24h.")] = DEFAULT_TERM,
    note: Annotated[str | None, typer.Option(help="Why, for whoever runs into it.")] = None,
    as_: As = None,
    as_json: Json = False,
) -> None:
    """Tell this repository's other sessions to keep off these files. All are granted, or none."""
    granted = as_session(as_, lambda bus: leases.reserve(bus.session, _here(bus.session.host), globs, term, note))
    if as_json:
        print_json(granted)
    else:
        remark(granted.warning)
        say("\n".join(f"reserved {one_line(one.glob)} for {term}" for one in granted.reservations))


def release(
    globs: Annotated[list[str] | None, typer.Argument(metavar="[GLOB]", help="With none, all of them.")] = None,
    holder: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="End those of this session, which has died. It is told.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="With --holder: even if it is still running.")] = False,
    as_: As = None,
    as_json: Json = False,
) -> None:
    """End this session's reservations in this repository, or those of a dead one."""
    ended = as_session(
        as_, lambda bus: leases.release(bus.session, _here(bus.session.host), globs or (), holder, force=force)
    )
    if as_json:
        print_json(ended)
    elif ended.count:
        remark(ended.warning)
        say("\n".join(f"released {one_line(one.glob)}" for one in ended.reservations))
    else:
        whose = one_line(holder or "This session")
        remark(f"{whose} has no such reservation here. `natsbus reservations` lists them.")


def reservations(
    files: Annotated[list[str] | None, typer.Argument(metavar="[FILE]", help="The files for --check.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Exit 1 if another session has reserved a FILE.")] = False,
    everywhere: Annotated[bool, typer.Option("--all", help="List every repository of this host.")] = False,
    as_: As = None,
    as_json: Json = False,
) -> None:
    """List this repository's reservations, or check files against them."""
    if (files and not check) or (check and everywhere):
        raise typer.BadParameter("Give --check with files, or --all, or neither.")

    async def look(host: Host) -> Reservations:
        if check:
            me = host.site.here(identify(host.home, as_).address)
            return await leases.check(host, me, _here(host), files or ())
        if everywhere:
            return await leases.on_host(host)
        return await leases.in_repository(host, _here(host))

    found = on_host(look)
    if as_json:
        print_json(found)
    elif check:
        table(("file", *_COLUMNS), [(one.file, *_cells(one)) for one in found.reservations])
    elif everywhere:
        table(("repository", *_COLUMNS), [(one.repository, *_cells(one)) for one in found.reservations], _NOTHING)
    else:
        table(_COLUMNS, [_cells(one) for one in found.reservations], _NOTHING)

    if check and found.count:
        holders = ", ".join(sorted({one.holder for one in found.reservations}))
        remark(f"Reserved by {holders}. Write to the holder, or leave these files out.")
        raise typer.Exit(1)


def _cells(reservation: ReservationView) -> tuple[object, ...]:
    ends_in = age(unstamp(reservation.expires) - time.time())
    return reservation.glob, reservation.holder, ends_in, reservation.note
