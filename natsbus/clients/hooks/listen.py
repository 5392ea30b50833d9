"""`natsbus hook listen`. An `asyncRewake` hook that exits 2 starts a turn, with its standard error as the text."""

import asyncio
from typing import Any

from natsbus.bus.session import Session
from natsbus.bus.waking.letters import TOTAL
from natsbus.bus.waking.turns import Turns
from natsbus.clients.hooks import wording
from natsbus.clients.hooks.call import Call
from natsbus.clients.waking.standby import as_long_as, one_wake
from natsbus.core.errors import BusError
from natsbus.core.inbox import Entry
from natsbus.home import client_registry, processes

_WAKE = 2
_RECORD_SEC = 5


async def listen(call: Call) -> int:
    """Sleep until mail should wake the client, and give the hook's exit code.

    Every prompt and every stop starts a listener, and all but a client's first return at once.
    """
    invocation = call.invocation
    record = call.record
    route = call.route
    if not (route and call.client.rewakes and route == call.client.route):
        return 0  # A headless run would wait for this process, and in tmux the node does the waking.
    if record is None or call.prompt_follows or not call.client.has_started(call.home.caller, call.payload):
        return 0
    me = processes.find(call.home.caller.pid)
    if me is None:
        return 0
    is_first = await asyncio.to_thread(client_registry.set_listener, call.home, record, me)
    if not is_first:
        return 0

    code = 0
    room = TOTAL
    whole: list[Entry] = []

    def is_wanted() -> bool:
        records = client_registry.read(call.home).records
        return processes.runs(record.process) and any(other.listener == me for other in records)

    async def announce(rows: list[dict[str, Any]]) -> None:
        """Mail that comes close together is announced in several parts, which share the room."""
        nonlocal code, room
        if not is_wanted():
            raise BusError("The client has ended. The wake is kept for the next listener.")
        if room <= 0:  # The stop hook gives the rest.
            return
        digest = await turns.wake([row["id"] for row in rows], room)
        text = f"{wording.news(digest)}\n"
        invocation.write_error(text)
        await invocation.flush(earned=_WAKE)
        code = _WAKE
        room -= call.client.size_of(text)
        whole.extend(digest.whole)

    async with invocation.host(call.home) as host:
        session = Session(host, call.address, attempt=invocation.attempt)
        turns = Turns(session, call.client.size_of)
        try:
            await invocation.until_signal(as_long_as(is_wanted, one_wake(session, route, announce)))
            if whole:
                await asyncio.wait_for(turns.woken_with(whole), _RECORD_SEC)
        except Exception:
            # A wake that is announced may be recorded already, so it must go out whatever fails afterwards.
            if code != _WAKE:
                raise
    return code
