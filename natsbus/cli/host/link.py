"""`natsbus link`."""

from pathlib import Path
from typing import Annotated

import typer

from natsbus.bus import overview
from natsbus.cli import render
from natsbus.cli.common import Json, on_host
from natsbus.cli.output import print_json, remark, say
from natsbus.core.text import counted
from natsbus.home.folder import Home
from natsbus.home.links import read_links
from natsbus.home.surroundings import own_home

commands = typer.Typer(help="Link this host to others.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="The other host's name.")]


def _up(home: Home) -> None:
    from natsbus.node import control

    control.up(home, remark)


@commands.command()
def add(
    name: Name,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the invite. It holds secrets.")],
    dial: Annotated[str | None, typer.Option(metavar="ADDR:PORT", help="The hub dials the leaf here.")] = None,
    accept: Annotated[str | None, typer.Option(metavar="ADDR:PORT", help="The leaf dials the hub here.")] = None,
    listen: Annotated[
        str | None, typer.Option(metavar="ADDR:PORT", help="With --accept: listen here, behind a tunnel.")
    ] = None,
    as_json: Json = False,
) -> None:
    """On the hub: make a link, and the invite for the other host."""
    from natsbus.links import pairing

    address = dial or accept
    if not address or (dial and (accept or listen)):
        raise typer.BadParameter("give either --dial, or --accept and perhaps --listen.")
    link = pairing.add(own_home(), _up, name, address, listen or accept, out)
    if as_json:
        print_json({"name": link.peer, "address": link.address, "invite": str(out)})
    else:
        say(f"Wrote {out}. Copy it to {link.peer} in private, and run there: natsbus link join {out.name}")


@commands.command()
def join(
    file: Annotated[Path, typer.Argument(help="The hub's invite.")],
    listen: Annotated[
        str | None, typer.Option(metavar="ADDR:PORT", help="By default, the invite's port on all interfaces.")
    ] = None,
    as_json: Json = False,
) -> None:
    """On the leaf: take the invite's host name, and link to the hub."""
    from natsbus.links import first_contact, pairing

    home = own_home()
    link = pairing.join(home, _up, file, listen)
    reachable = on_host(lambda host: first_contact.comes_up(host, link.peer))
    if link.listen and not listen:
        remark(f"Listening for {link.peer} on all interfaces ({link.listen}). --listen narrows that.")
    if as_json:
        print_json({"host": home.host(), "hub": link.peer, "listen": link.listen, "reachable": reachable})
    else:
        state = "The link is up." if reachable else "The link is not up yet; see `natsbus link status`."
        say(f"This host is {home.host()}, a leaf of {link.peer}. {state}")


@commands.command()
def status(as_json: Json = False) -> None:
    """Show the other hosts, and how much mail waits for each."""
    links = read_links(own_home())
    found = on_host(overview.hosts)
    if as_json:
        print_json({"hosts": [host.model_dump(exclude_none=True) for host in found]})
        return
    directions = {}
    for link in links.links:
        directions[link.peer] = f"dials us on {link.listen}" if link.listen else f"we dial {link.address}"
    others = found[1:]
    render.hosts(others, directions, "No links. Make one with: natsbus link add NAME --dial ADDR:PORT --out FILE")


@commands.command()
def remove(name: Name, as_json: Json = False) -> None:
    """Shut a host out for good. Mail that has crossed stays."""
    from natsbus.links import pairing

    home = own_home()
    queued = {}
    if home.url_file.exists():  # a link can also be removed while the bus is down
        queued = {host.name: host.queued for host in on_host(overview.hosts)}
    peer = pairing.remove(home, _up, name)
    if queued.get(peer):
        messages = counted(queued[peer], "message")
        remark(f"warning: {messages} had yet to reach {peer}, and will only if it pairs again.")
    if as_json:
        print_json({"name": peer})
    else:
        say(f"removed the link to {peer}")
