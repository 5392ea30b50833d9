"""What a session's client is doing, as its hooks report it: working, idle, blocked, or ended."""

import asyncio
from pathlib import Path

from natsbus.bus.session import Session
from natsbus.core.client_registry import ClientRecord
from natsbus.core.presence import BLOCKED, WORKING, Client, Presence
from natsbus.core.text import printable
from natsbus.home import bookmarks, checkouts, client_registry


def _with_place(presence: Presence, record: ClientRecord) -> Presence:
    if not record.folder:
        return presence
    branch = checkouts.branch(Path(record.folder))
    return presence._replace(folder=printable(record.folder), branch=printable(branch))


async def introduce(session: Session, record: ClientRecord) -> None:
    """Show what an MCP server knows of its client, which may have no hooks."""
    await session.beat(lambda presence: _with_place(presence, record)._replace(app=record.app or presence.app))


class Activity:
    def __init__(self, session: Session, app: str, record: ClientRecord | None) -> None:
        """A hook that cannot tell which process its client is has no `record`."""
        self._session = session
        self._host = session.host
        self._app = app
        self._record = record

    async def report(self, activity: str | None) -> None:
        """Send a heartbeat with the new activity. None leaves the activity as it is."""
        # The bookmark goes first, because the change of presence makes the listener look at it.
        if activity == WORKING:
            bookmarks.touch(self._host.home, self._session.me)
        elif activity:
            bookmarks.remove(self._host.home, self._session.me)
        await self._session.beat(lambda presence: self._reported(presence, activity or presence.activity))

    async def goes_on_working(self) -> None:
        """Like `report`, but with no write if the presence says so already."""
        presence = await self._host.presences.get(self._session.me) or Presence()
        if self._host.presences.state(presence) != "online" or presence != self._reported(presence, WORKING):
            await self.report(WORKING)

    async def unblock(self) -> None:
        """A subagent's tool has run, so its prompt was answered. That says nothing else about the session's turn."""
        presence = await self._host.presences.get(self._session.me)
        if presence and presence.activity == BLOCKED:
            await self.report(WORKING)

    async def end(self) -> None:
        server_lingers = self._record is not None and self._record.shares_process

        def ended(presence: Presence) -> Presence:
            if server_lingers:
                presence = presence.without(lambda client: client.kind == "mcp")
            return presence.after_its_client()

        await self._session.beat(ended)

    def _reported(self, presence: Presence, activity: str) -> Presence:
        presence = presence._replace(ended=False, app=self._app, activity=activity)
        record = self._record
        if record is None:
            return presence
        pid, started = record.process
        client_id = f"app-{pid}"
        if all(client.id != client_id for client in presence.clients):
            machine = self._host.presences.machine
            app = Client(client_id, "app", pid, machine.name, presence.seen, machine.id, started)
            presence = presence.with_client(app)
        return _with_place(presence, record)


async def end_client(session: Session) -> None:
    """End a session whose client has left without a word, while its process and its MCP server live on."""
    holder = client_registry.read(session.host.home).holder(str(session.me._replace(host="")))
    await asyncio.to_thread(client_registry.vacate, session.host.home, session.me)
    bookmarks.remove(session.host.home, session.me)
    await Activity(session, "", holder).end()
