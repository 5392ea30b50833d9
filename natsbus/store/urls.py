"""Reading a server's address, as `NATSBUS_URL` or the node's `url` file gives it."""

from typing import Any, NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit

from natsbus.core.errors import Refused


class Servers(NamedTuple):
    addresses: list[str]
    """They hold no secret, so they can be shown."""
    credentials: dict[str, Any]
    """Arguments for nats-py's `connect`. Kept apart, they also serve for cluster members that are discovered later."""


def parse_url(url: str) -> Servers:
    """Read one address, or several between commas. The last credentials among them count for all."""
    addresses = []
    credentials = {}
    for typed in url.split(","):
        parts = _split(typed.strip())
        host_and_port = parts.netloc.rpartition("@")[2]
        addresses.append(f"{parts.scheme}://{host_and_port}")
        if parts.username and parts.password:
            credentials = {"user": unquote(parts.username), "password": unquote(parts.password)}
        elif parts.username:
            credentials = {"token": unquote(parts.username)}
    return Servers(addresses, credentials)


def _split(address: str) -> SplitResult:
    if "://" not in address:
        address = f"nats://{address}"
    try:
        parts = urlsplit(address)
        if parts.scheme in ("nats", "tls") and parts.hostname and parts.port != 0:
            return parts
    except ValueError:
        pass
    raise Refused("NATSBUS_URL is not a server address. Write nats://[token@]host:port.")
