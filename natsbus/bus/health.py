"""Questions about the server itself, which the faces may not put to the store directly."""

import time

from natsbus.bus.host import Host
from natsbus.home.folder import Home
from natsbus.store.connection import public_url
from natsbus.store.layout import mapping


async def connect_at_once(host: Host) -> None:
    """Try once to connect, without waiting for a server that is restarting. Raises `Unreachable`."""
    host.mind_node()
    await host.store.connection.ready(give_up=time.monotonic())


async def last_sequence(host: Host) -> int:
    """The number of the newest stored message. An answer also shows that the store is working."""
    return await host.store.mail.last_seq()


async def server_version(host: Host) -> str:
    client = await host.store.connection.ready()
    version = client.connected_server_version
    return f"{version.major}.{version.minor}.{version.patch}"


def server_address(home: Home) -> str:
    """The server's URL without its secret, fit to be shown."""
    return public_url(home.url())


def mapping_rule(home: Home) -> str:
    """The line of a server's configuration that stores what plain NATS clients publish."""
    public, stored = mapping(home.host())
    return f'mappings {{ "{public}": "{stored}" }}'
