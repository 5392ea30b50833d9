"""This host's bus, with no caller: one connection, and the parts that all sessions share."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from natsbus.bus.directory import Directory
from natsbus.bus.inboxes import InboxReader
from natsbus.bus.mail import Mail
from natsbus.bus.peers import Peers
from natsbus.bus.presence import Presences
from natsbus.bus.waits import Waits
from natsbus.home.folder import Home
from natsbus.home.room import require_any_room
from natsbus.store.store import Store


class Host:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.store = Store(home.url)
        self.store.connection.before_write = partial(require_any_room, home)
        self.mail = Mail(self.store)
        self.waits = Waits(self.store)
        self.peers = Peers(self.store, self.mail)
        self.presences = Presences(self.store, home, self.peers)
        self.directory = Directory(self.store, home, self.presences, self.peers)
        self.inboxes = InboxReader(self.store, self.mail, home.settings.retention_sec)

    @classmethod
    @asynccontextmanager
    async def open(cls, home: Home) -> AsyncIterator["Host"]:
        host = cls(home)
        try:
            await host.store.ready()
            yield host
        finally:
            await host.store.close()
