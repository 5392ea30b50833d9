"""Making and removing links. Each step edits `links.json`, which the node then applies."""

import asyncio
import secrets
from collections.abc import Callable
from pathlib import Path

from natsbus.bus.host import Host
from natsbus.core.address import name
from natsbus.core.errors import BusError, NotFound, Refused
from natsbus.core.text import quoted, suggestion
from natsbus.home.folder import Home, write_file
from natsbus.home.links import Link, Links, closed_before_file, endpoint, read_links, write_links
from natsbus.links.certificates import Credentials, issue
from natsbus.links.invite import Invite, already_used, read_invite, spend_invite, write_invite
from natsbus.server.files import ServerFiles
from natsbus.server.process import port_is_free

Up = Callable[[Home], object]
"""Has the home's node running with the links as they are now written, or raises."""


def add(home: Home, up: Up, typed: str, address: str, listen: str | None, out: Path) -> Link:
    """On the hub, add a link to the leaf named `typed`, and write that leaf's invite to `out`.

    With `listen`, the hub listens there and the leaf dials `address`. Without it, the hub dials `address`.
    """
    peer = name(typed, "host")
    machine, _ = endpoint(address)
    links = _own_links(home)
    _check_new_leaf(home, links, peer)
    if machine in ("0.0.0.0", "::"):
        raise Refused(f"Nobody can dial {address}. Give the machine's real name or address.")
    if out.is_dir() or not out.parent.is_dir():
        raise Refused(f"Cannot write the invite to {out}. Name a file in a folder that exists.")
    if listen:
        ours = _listener(home, links, address, listen)
        theirs = issue(peer)
    else:
        _require_unused(links, address)
        ours = issue(home.host())
        theirs = issue(peer, dialled_as=machine)

    up(home)
    hub = home.host()
    leaf_side = Link(
        peer=hub,
        address=address,
        listen="",
        password=secrets.token_hex(24),
        certificate=theirs.certificate,
        key=theirs.key,
        peer_ca=ours.ca,
        invite=secrets.token_hex(8),
    )
    hub_side = leaf_side._replace(
        peer=peer,
        listen=listen or "",
        certificate=ours.certificate,
        key=ours.key,
        peer_ca=theirs.ca,
        own_ca=ours.ca,
    )
    closed = asyncio.run(_closed_on(home, peer))
    write_invite(out, Invite(host=peer, leaf_dials=bool(listen), link=leaf_side, closed=closed))
    _apply(home, up, lambda old: old._replace(host=hub, hub=hub).with_link(hub_side))
    return hub_side


def _check_new_leaf(home: Home, links: Links, peer: str) -> None:
    if links.leaf:
        raise Refused(f"This host is a leaf of {links.hub}. Add links there.")
    if links.to(peer):
        raise Refused(f"The host name {peer} is taken. To pair it again, first run `natsbus link remove {peer}`.")
    if peer == home.host():
        raise Refused(f"The host name {peer} is taken. Choose another.")


def _require_unused(links: Links, address: str) -> None:
    for link in links.links:
        if link.address == address:
            raise Refused(f"{address} is already the address of the link to {link.peer}. Give each host its own.")


def _listener(home: Home, links: Links, address: str, listen: str) -> Credentials:
    """A server has one listener for links, so all leaves that dial share its address and certificate."""
    machine, _ = endpoint(address)
    first = next((link for link in links.links if link.listen), None)
    if first is None:
        _require_bindable(listen)
        return issue(home.host(), dialled_as=machine)
    first_machine, _ = endpoint(first.address)
    if first.listen != listen or first_machine != machine:
        raise Refused(f"The hub already accepts leaves at {first.address}, on {first.listen}. Use the same again.")
    return Credentials(first.own_ca, first.certificate, first.key)


async def _closed_on(home: Home, peer: str) -> tuple[str, ...]:
    """The mark keys of the mail that a host of this name closed while it was linked before."""
    async with Host.open(home) as host:
        marks = await host.store.marks.since(f"{peer}.>", 0)
    return tuple(mark.key for mark in marks if mark.value.outcome)


def join(home: Home, up: Up, path: Path, listen: str | None) -> Link:
    """On the leaf, use an invite. The host takes the name that the invite gives it, and keeps its mail."""
    invite = read_invite(path)
    links = _own_links(home)
    files = ServerFiles(home)
    link = invite.link
    if link.invite in links.used_invites:
        raise already_used(path)
    _check_invite_fits(home, links, invite)
    if invite.leaf_dials and listen:
        raise Refused(f"With this invite the leaf dials {link.address}, and listens nowhere. Leave out --listen.")
    if not invite.leaf_dials:
        link = link._replace(listen=listen or _on_every_interface(link.address))
        listens_there_already = files.server.held() and any(old.listen == link.listen for old in links.links)
        if not listens_there_already:
            _require_bindable(link.listen)
    link = link._replace(pairing=secrets.token_hex(16))

    def with_only_this_link(old: Links) -> Links:
        return Links(host=invite.host, hub=link.peer, links=(link,), used_invites=(*old.used_invites, link.invite))

    write_file(closed_before_file(home), "\n".join(invite.closed))
    _apply(home, up, with_only_this_link)
    spend_invite(path)
    return link


def _check_invite_fits(home: Home, links: Links, invite: Invite) -> None:
    hub = invite.link.peer
    if links.host and (links.host != invite.host or links.hub != hub):
        role = f"the leaf {links.host} of {links.hub}" if links.leaf else f"the hub {links.hub}"
        raise Refused(f"This home is {role}, and the invite is for the leaf {invite.host} of {hub}. Use another home.")
    if home.caller.variable("AB_HOST") and home.host() != invite.host:
        raise Refused(f"AB_HOST is {home.host()}, and the invite is for {invite.host}. Unset it, or make them agree.")


def _on_every_interface(address: str) -> str:
    _, port = endpoint(address)
    is_ipv6 = address.startswith("[")
    return f"[::]:{port}" if is_ipv6 else f"0.0.0.0:{port}"


def remove(home: Home, up: Up, typed: str) -> str:
    """Forget a link's password and CA, and give its host's name. Mail that has crossed stays."""
    peer = name(typed, "host")
    links = _own_links(home)
    if not links.to(peer):
        peers = [link.peer for link in links.links]
        raise NotFound(f"There is no link to {quoted(typed)}.{suggestion(peer, peers)}")
    _apply(home, up, lambda old: old.without(peer))
    return peer


def _own_links(home: Home) -> Links:
    if home.caller.variable("NATSBUS_URL"):
        raise Refused("Links need a server that natsbus runs. Unset NATSBUS_URL, or point the other machine at it too.")
    return read_links(home)


def _require_bindable(listen: str) -> None:
    machine, port = endpoint(listen)
    if not port_is_free(port, machine):
        raise Refused(f"Cannot listen on {listen}: it is in use, or not this machine's. Give another with --listen.")


def _apply(home: Home, up: Up, change: Callable[[Links], Links]) -> None:
    """Have the node run with the changed links, or else with the old ones."""
    with home.locked("links"):
        before = read_links(home)
        write_links(home, change(before))
    try:
        up(home)
    except BusError:
        # Once the store has been rewritten for a new hub, the old links no longer fit it.
        files = ServerFiles(home)
        hub_before = before.hub or files.stored_host()
        if files.stored_hub() in (None, hub_before):
            write_links(home, before)
        raise
