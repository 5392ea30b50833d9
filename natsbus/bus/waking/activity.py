"""What a session's client is doing, as its hooks report it: working, idle, blocked, limited or ended."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from natsbus.bus.session import Session
from natsbus.core.client_registry import ClientRecord
from natsbus.core.presence import BLOCKED, IDLE, WORKING, Client, Presence
from natsbus.core.setback import Cause, Setback
from natsbus.core.text import printable
from natsbus.home import bookmarks, checkouts, client_registry


def _with_place(presence: Presence, record: ClientRecord) -> Presence:
    if not record.folder:
        return presence
    branch = checkouts.branch(Path(record.folder))
    return presence._replace(folder=printable(record.folder), branch=printable(branch))


def _answered(presence: Presence, activity: str) -> Presence:
    return presence._replace(activity=activity, setback=None)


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
        """The model has answered, so any setback is over. None leaves the activity and the setback as they are."""
        await self._beat(activity, lambda presence: _answered(presence, activity) if activity else presence)

    async def prompted(self) -> bool:
        """A turn has begun. False if the model has refused the last one, and may do so again."""
        return (await self._beat(WORKING, Presence.prompted)).setback is None

    async def set_back(self, setback: Setback) -> None:
        await self._beat(IDLE, lambda presence: presence.set_back(setback))

    async def cut_short(self) -> None:
        """No turn is running, and no stop hook has let the session go."""
        await self.set_back(Setback(Cause.STOPPED, at=self._host.clock.now()))

    async def block(self, asks: str, attach: str) -> None:
        await self._beat(BLOCKED, lambda presence: _answered(presence, BLOCKED)._replace(asks=asks, attach=attach))

    async def _beat(self, activity: str | None, change: Callable[[Presence], Presence]) -> Presence:
        # The bookmark goes first, because the change of presence makes the listener look at it.
        if activity == WORKING:
            bookmarks.touch(self._host.home, self._session.me)
        elif activity:
            bookmarks.remove(self._host.home, self._session.me)
        return await self._session.beat(lambda presence: self._with_client(change(presence)))

    async def goes_on_working(self) -> None:
        """Like `report`, but with no write if the presence says so already."""
        presence = await self._host.presences.get(self._session.me) or Presence()
        says_so = presence == self._with_client(_answered(presence, WORKING))
        if not says_so or self._host.presences.state(presence) != "online":
            await self.report(WORKING)

    async def unblock(self) -> None:
        """A subagent's tool has run, so its prompt was answered. That says nothing else about the session's turn."""
        bookmarks.renew(self._host.home, self._session.me)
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

    def _with_client(self, presence: Presence) -> Presence:
        presence = presence._replace(ended=False, app=self._app)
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
