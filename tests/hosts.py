"""Linked hosts on loopback."""

import asyncio
from typing import NamedTuple

from natsbus.bus.host import Host
from natsbus.links import pairing
from natsbus.links.relay import Relay
from natsbus.node import control
from tests.rig import Rig, free_port, until


def up(home):
    """How pairing has a node apply the links."""
    control.up(home, print)


class Pair(NamedTuple):
    hub: Rig
    mini: Rig
    relay: Relay
    """Between them: `cut()`, `swallow()`, `await open()`."""

    async def cut(self):
        self.relay.cut()
        await self.until(reachable=False)

    async def mend(self):
        await self.relay.open()
        await self.until(reachable=True)

    async def until(self, reachable):
        await until_contact(self.hub, self.mini.host, reachable)
        await until_contact(self.mini, self.hub.host, reachable)


async def until_contact(rig, name, reachable=True):
    async with Host.open(rig.home) as host:

        async def settled():
            contact = (await host.peers.contacts()).get(name)
            return contact and contact.reachable == reachable

        await until(settled)


async def link(hub, leaf, leaf_dials=False, listen=None):
    """Pair two running hosts through a relay, and wait for the link."""
    relay = Relay(free_port(), listen := listen or free_port())
    hub.stack.callback(relay.cut)
    await relay.open()
    invite, dialled, listening = hub.cwd / f"{leaf.host}.invite", f"127.0.0.1:{relay.port}", f"127.0.0.1:{listen}"
    await asyncio.to_thread(pairing.add, hub.home, up, leaf.host, dialled, listening if leaf_dials else None, invite)
    await asyncio.to_thread(pairing.join, leaf.home, up, invite, None if leaf_dials else listening)
    pair = Pair(hub, leaf, relay)
    await pair.until(reachable=True)
    return pair


async def another_host(hub, name, **settings):
    """A running host that ends with the hub."""
    rig = Rig(hub.cwd.parent, name)
    hub.stack.push_async_callback(rig.close)
    rig.configure(**settings)
    return await rig.up()
