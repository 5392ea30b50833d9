"""`links.json`: this host's side of each link, with its secrets."""

import ipaddress
import json
import re
from typing import NamedTuple

from natsbus.errors import Refused
from natsbus.home.folder import Home, read_text, write_file
from natsbus.model import records
from natsbus.model.text import quoted

_ENDPOINT = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([A-Za-z0-9](?:[A-Za-z0-9.-]{0,251}[A-Za-z0-9])?)):(\d{1,5})")


class Link(NamedTuple):
    peer: str
    address: str
    """What the dialling side dials."""
    listen: str
    """Where this host listens. Empty if it dials."""
    password: str
    certificate: str
    key: str
    peer_ca: str
    own_ca: str = ""
    invite: str = ""
    pairing: str = ""
    """The leaf's proof that it is the home which used the invite. The hub keeps the first that it sees."""


class Links(NamedTuple):
    host: str = ""
    hub: str = ""
    """Both are empty on a host that has never had a link."""
    links: tuple[Link, ...] = ()
    used_invites: tuple[str, ...] = ()

    @property
    def leaf(self) -> bool:
        return self.host != self.hub

    def to(self, peer: str) -> Link | None:
        return next((link for link in self.links if link.peer == peer), None)

    def without(self, peer: str) -> "Links":
        return self._replace(links=tuple(link for link in self.links if link.peer != peer))

    def with_link(self, link: Link) -> "Links":
        return self._replace(links=tuple(sorted((*self.without(link.peer).links, link))))


def read_links(home: Home) -> Links:
    try:
        return records.load(Links, json.loads(read_text(home.links_file) or "{}"), links=Link)
    except (ValueError, TypeError, AttributeError):
        raise Refused(f"{home.links_file} is damaged. Restore it, or delete it and pair the hosts again.") from None


def write_links(home: Home, links: Links) -> None:
    write_file(home.links_file, json.dumps(records.dump(links), indent=2) + "\n")


def endpoint(typed: str) -> tuple[str, int]:
    """The machine and the port of `ADDR:PORT`."""
    match = _ENDPOINT.fullmatch(typed)
    try:
        if not match or not 0 < int(match[3]) < 65536 or ".." in typed:
            raise ValueError(typed)
        if match[1] or re.fullmatch(r"[\d.]+", match[2]):
            ipaddress.ip_address(match[1] or match[2])
    except ValueError:
        raise Refused(f"{quoted(typed)} is not ADDR:PORT. Write it as mini.local:7422 or [fd00::2]:7422.") from None
    return match[1] or match[2], int(match[3])
