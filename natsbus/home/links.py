"""`links.json`: this host's side of each link, with its secrets."""

import ipaddress
import json
import re
from pathlib import Path
from typing import NamedTuple

from natsbus.core import records
from natsbus.core.errors import Refused
from natsbus.core.text import quoted
from natsbus.home.folder import Home, read_text, write_file

_HOST_NAME = r"[A-Za-z0-9](?:[A-Za-z0-9.-]{0,251}[A-Za-z0-9])?"
_ENDPOINT = re.compile(rf"(?:\[(?P<bracketed>[0-9a-fA-F:.]+)\]|(?P<plain>{_HOST_NAME})):(?P<port>\d{{1,5}})")


class Link(NamedTuple):
    peer: str
    address: str
    """The `ADDR:PORT` at which the dialling side reaches the listening one."""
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
    """This and `host` are empty on a host that has never had a link."""
    links: tuple[Link, ...] = ()
    used_invites: tuple[str, ...] = ()

    @property
    def leaf(self) -> bool:
        return self.host != self.hub

    def leaf_of(self, link: Link) -> str:
        """The host after which a link is named."""
        return self.host if self.leaf else link.peer

    def to(self, peer: str) -> Link | None:
        return next((link for link in self.links if link.peer == peer), None)

    def without(self, peer: str) -> "Links":
        return self._replace(links=tuple(link for link in self.links if link.peer != peer))

    def with_link(self, link: Link) -> "Links":
        others = self.without(link.peer).links
        return self._replace(links=tuple(sorted([*others, link])))


def read_links(home: Home) -> Links:
    try:
        document = json.loads(read_text(home.links_file) or "{}")
        return records.load(Links, document, links=Link)
    except (ValueError, TypeError, AttributeError):
        raise Refused(f"{home.links_file} is damaged. Restore it, or delete it and pair the hosts again.") from None


def write_links(home: Home, links: Links) -> None:
    write_file(home.links_file, json.dumps(records.dump(links), indent=2) + "\n")


def closed_before_file(home: Home) -> Path:
    """After pairing again, it lists the mark keys of the mail that this host had closed."""
    return home.node_dir / "closed-before"


def endpoint(typed: str) -> tuple[str, int]:
    """The machine and the port of `ADDR:PORT`."""
    match = _ENDPOINT.fullmatch(typed)
    if match:
        machine = match["bracketed"] or match["plain"]
        port = int(match["port"])
        if 0 < port < 65536 and _is_machine(machine, bracketed=bool(match["bracketed"])):
            return machine, port
    raise Refused(f"{quoted(typed)} is not ADDR:PORT. Write it as mini.local:7422 or [fd00::2]:7422.")


def _is_machine(text: str, bracketed: bool) -> bool:
    """What stands in brackets, or has only digits and dots, must be an IP address. The rest is a host name."""
    if not bracketed and not re.fullmatch(r"[\d.]+", text):
        return ".." not in text
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True
