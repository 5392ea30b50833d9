"""This host's bus, with no caller: one connection, and the parts that all sessions share."""

import copy
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from natsbus.bus.directory import Directory
from natsbus.bus.judge import Judge
from natsbus.bus.presence import Presences
from natsbus.bus.records.inboxes import InboxReader
from natsbus.bus.records.mailboxes import Mailboxes
from natsbus.bus.records.messages import Mail
from natsbus.bus.records.owner_mail import OwnerMail
from natsbus.bus.records.peers import Peers
from natsbus.bus.records.questions import Questions
from natsbus.bus.records.tasks import TaskStore
from natsbus.bus.records.wakes import WakeCounts
from natsbus.core.address import Site
from natsbus.home.clock import Clock
from natsbus.home.folder import Home
from natsbus.home.revival import revive
from natsbus.home.room import require_any_room
from natsbus.store.store import Store

_CHECK_SEC = 1


class Host:
    def __init__(self, home: Home, store: Store | None = None, clock: Clock | None = None) -> None:
        """A simulation brings its own `store` and `clock`."""
        retention_sec = home.settings.retention_sec
        self._next_check = 0.0
        self.home = home
        self.clock = clock or Clock(home)
        self.store = store or Store(home.url, home.path / "store")
        self.store.connection.before_write = partial(require_any_room, home)
        self.mail = Mail(self.store, self.clock)
        self.tasks = TaskStore(self.store)
        self.judge = Judge(self.store, self.mail, self.tasks, self.clock, retention_sec)
        self.wakes = WakeCounts(self.store, self.clock, home.settings.wake_cap)
        self.questions = Questions(self.store)
        self.peers = Peers(self.store, self.mail, home)
        self.presences = Presences(self.store, home, self.clock, self.peers)
        self.directory = Directory(self.store, home, self.clock, self.presences, self.peers)
        self.mailboxes = Mailboxes(self.store, self.mail, self.judge.admit, retention_sec)
        self.owner_mail = OwnerMail(self.store, self.mail, self.mailboxes, self.peers)
        self.inboxes = InboxReader(self.store, self.mail, self.judge.admit, retention_sec)

    @property
    def site(self) -> Site:
        """This host's name and its hub's. They are known once the host is ready."""
        return self.store.site

    def seen_from(self, home: Home) -> "Host":
        """This host for another caller with the same settings. The two share the connection and what is cached."""
        view = copy.copy(self)
        view.home = home
        return view

    async def ready(self) -> None:
        """Connect if need be, waiting a moment for a server that is restarting."""
        self.mind_node()
        await self.store.ready()

    def mind_node(self) -> None:
        """Start the node again if it has died. Most calls of this cost nothing."""
        if time.monotonic() >= self._next_check:
            self._next_check = time.monotonic() + _CHECK_SEC
            revive(self.home)

    async def close(self) -> None:
        await self.store.close()

    @classmethod
    @asynccontextmanager
    async def open(cls, home: Home) -> AsyncIterator["Host"]:
        host = cls(home)
        try:
            await host.ready()
            yield host
        finally:
            await host.close()
