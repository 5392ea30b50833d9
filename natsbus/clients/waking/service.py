"""The node's routes. They follow from the client registry, so a node that restarts has them all again.

A hook puts a route into its client's record, and closes it for the length of a turn. Codex's daemon needs none:
any record that names it has it watched.
"""

import asyncio
from collections.abc import Hashable
from contextlib import aclosing
from functools import partial

from natsbus.bus.host import Host
from natsbus.bus.outages import persist
from natsbus.bus.session import Session
from natsbus.bus.waking.activity import Activity
from natsbus.clients.makes import CLIENTS
from natsbus.clients.waking.codex.queue import Queue
from natsbus.clients.waking.codex.watcher import watch_daemon
from natsbus.clients.waking.route import LOOK_SEC, Route, wake_once
from natsbus.clients.waking.standby import GLANCE_SEC
from natsbus.clients.waking.tasks import TaskSet, Work
from natsbus.clients.waking.tmux import Tmux
from natsbus.core.address import Address
from natsbus.core.client_registry import ClientRecord, StoredRoute
from natsbus.core.setback import Cause, Setback
from natsbus.home import client_registry, processes

_IDLE_LOOKS = 3


async def keep_routes(host: Host) -> None:
    async with aclosing(TaskSet()) as tasks:
        while True:
            await persist(host.ready)  # A listener can say goodbye only while the bus is up.
            await tasks.keep(_wanted(host))
            await asyncio.sleep(GLANCE_SEC)


def _wanted(host: Host) -> dict[Hashable, Work]:
    wanted: dict[Hashable, Work] = {}
    records = client_registry.read(host.home).records
    for record in records:
        stored = record.route
        if stored is None or (stored.in_turn and not stored.reads_screen):
            continue
        if processes.runs(record.process) and client_registry.is_nodes_server(host.home, stored.server):
            wanted[record.address, stored] = partial(_wake, host, record, stored)
    for process in {record.process for record in records if record.shares_process}:
        if processes.runs(process) and CLIENTS["codex"].is_daemon(process):
            wanted[process] = partial(watch_daemon, host, process)
    return wanted


async def _wake(host: Host, record: ClientRecord, stored: StoredRoute) -> None:
    address = Address.exact(record.address)
    route: Route
    if stored.kind == Tmux.kind:
        route = Tmux(host.home.caller, record.process, stored, CLIENTS[record.app])
    else:
        route = Queue(record.process, record.conversation)

    def is_wanted() -> bool:
        return any(other.route == stored for other in client_registry.read(host.home).records)

    if stored.in_turn and isinstance(route, Tmux):
        setback = await _end_of_turn(host, route)
        await persist(partial(Activity(Session(host, address), record.app, None).set_back, setback))
    await wake_once(host, address, route, is_wanted)


async def _end_of_turn(host: Host, route: Tmux) -> Setback:
    """Between two steps of a turn a screen can look idle for a moment, so one look is not enough."""
    looks = 0
    while looks < _IDLE_LOOKS:
        await asyncio.sleep(LOOK_SEC)
        if limit := await route.limit():
            return limit
        looks = looks + 1 if await route.is_open() else 0
    return Setback(Cause.STOPPED, at=host.clock.now())
