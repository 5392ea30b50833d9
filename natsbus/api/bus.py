"""`Bus`, put together from its parts."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from natsbus.api.channels import Channels
from natsbus.api.owner import Owner
from natsbus.api.reading import Reading
from natsbus.api.reserving import Reserving
from natsbus.api.sending import Sending
from natsbus.api.sessions import Sessions
from natsbus.api.tasks import Tasks
from natsbus.bus.host import Host
from natsbus.bus.session import Session
from natsbus.home.identity import identify
from natsbus.home.surroundings import own_home


class Bus(Sending, Reading, Tasks, Channels, Reserving, Sessions, Owner):
    """The bus as one session sees it. Get one from `Bus.connect`.

    Calls may run concurrently, and reconnect by themselves. Any of them raises `Unreachable` if the server does not
    answer, and `Refused` for input that is not valid. An id is a message's full id, or the start of one in the inbox.
    """

    @classmethod
    @asynccontextmanager
    async def connect(
        cls, address: str | None = None, *, home: str | os.PathLike[str] | None = None
    ) -> AsyncIterator["Bus"]:
        """Act as a session, and keep it online until the `async with` block ends.

        Args:
            address: The session, such as `kai/api`. By default the variables and the working directory choose it.
            home: The bus's folder. By default it is `NATSBUS_HOME`, else `~/.natsbus`.

        Yields:
            The connected bus.

        Raises:
            Refused: The address is not valid, or names another host.
            Unreachable: The bus is not running.
        """
        folder = own_home(home)
        identity = identify(folder, address)
        async with Host.open(folder) as host:
            session = Session(host, identity.address, person=identity.person)
            async with session.attached("library"):
                yield cls(session)

    @property
    def address(self) -> str:
        """The address at which others reach this session."""
        return str(self.session.me)
