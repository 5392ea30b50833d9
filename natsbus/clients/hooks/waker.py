"""The processes that wake a client whose hooks cannot: how the hooks start and stop them.

This module is also their entry point, so that a hook which only starts one imports none of what it needs.
"""

import asyncio
import sys
from typing import TYPE_CHECKING

from natsbus.clients.hooks.call import Call
from natsbus.clients.makes import CLIENTS
from natsbus.clients.waking import pidfiles
from natsbus.clients.waking.pane import Pane

if TYPE_CHECKING:
    from natsbus.clients.waking.waker import Route

_MODULE = "natsbus.clients.hooks.waker"


def arm(call: Call) -> None:
    """Start the client's waker, unless it has one."""
    conversation = call.record.conversation if call.record and call.route == "queue" else ""
    readable_client = call.client.name if call.reads_screen else ""
    arguments = (call.home.path, call.address, *call.client_process(), call.event, conversation, readable_client)
    pidfiles.start_once(call.home, _name(call), _MODULE, *arguments)


def disarm(call: Call) -> None:
    pidfiles.stop(call.home, _name(call))


def _name(call: Call) -> str:
    if call.route == "tmux":
        return pidfiles.tmux_waker(Pane.of(call.home.caller))
    return pidfiles.queue_waker(call.client_process().pid)


async def main() -> None:
    from natsbus.bus.host import Host
    from natsbus.clients.waking.codex.queue import Queue
    from natsbus.clients.waking.tmux import Signs, Tmux
    from natsbus.clients.waking.waker import wake_once
    from natsbus.home.surroundings import own_home
    from natsbus.ipc.local_call import until_signal
    from natsbus.model.address import Address
    from natsbus.model.client_registry import Process

    folder, session, pid, started, event, conversation, readable_client = sys.argv[1:]
    home = own_home(folder)
    process = Process(int(pid), float(started))
    pane = Pane.of(home.caller)
    route: Route
    if conversation:
        route = Queue(process, conversation)
    elif pane:
        client = CLIENTS.get(readable_client)
        route = Tmux(pane, process, Signs(client.empty_input, client.busy_sign) if client else None)
    else:
        return

    host = Host(home)
    in_turn_of = readable_client if event == "prompt" else ""
    try:
        await until_signal(wake_once(host, Address.exact(session), route, process, in_turn_of=in_turn_of))
    finally:
        await host.close()


if __name__ == "__main__":
    asyncio.run(main())
