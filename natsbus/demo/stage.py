"""What every demo needs: throwaway hosts, sessions on them, and checks that end the demo when a step fails."""

import asyncio
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from natsbus.api import Bus
from natsbus.bus.host import Host
from natsbus.bus.session import Session
from natsbus.core.address import Address
from natsbus.core.caller import VARIABLES, Caller
from natsbus.core.errors import BusError
from natsbus.home.folder import Home
from natsbus.node import control
from natsbus.server.process import free_port

STEP_SEC = 30
"""How long any one step may take."""


class Stage:
    def __init__(self, caller: Caller, say: Callable[[str], None], remark: Callable[[str], None]) -> None:
        """`say` tells the story, and `remark` takes side notes, such as the download of a server."""
        self.caller = _apart_from_own_bus(caller)
        self.say = say
        self.remark = remark

    @asynccontextmanager
    async def throwaway(self, host: str) -> AsyncIterator[Home]:
        """A running bus in a temporary folder. Both are gone afterwards."""
        with tempfile.TemporaryDirectory(prefix="natsbus-demo-") as folder:
            home = Home(self.caller, folder)
            try:
                await asyncio.to_thread(control.up, home, self.remark, host, port=free_port(), http_port=free_port())
                yield home
            finally:
                control.down(home)


def _apart_from_own_bus(caller: Caller) -> Caller:
    """The caller without the variables that would lead to the user's own bus or session."""
    unwanted = VARIABLES.keys() - {"NATSBUS_SERVER"}  # that one only says which program to run
    kept = {name: value for name, value in caller.variables.items() if name not in unwanted}
    return caller._replace(variables=kept)


@asynccontextmanager
async def connect(home: Home, address: str) -> AsyncIterator[Bus]:
    """Act as a session. `Bus.connect` would heed this process's variables, and so might reach the user's bus."""
    async with Host.open(home) as host:
        session = Session(host, Address.parse(address))
        async with session.attached("library"):
            yield Bus(session)


async def eventually(condition: Callable[[], Awaitable[bool]], fault: str, seconds: float = STEP_SEC) -> None:
    give_up = time.monotonic() + seconds
    while not await condition():
        require(time.monotonic() < give_up, fault)
        await asyncio.sleep(0.05)


def require(condition: bool, fault: str) -> None:
    if not condition:
        raise BusError(f"The demo failed: {fault}.")
