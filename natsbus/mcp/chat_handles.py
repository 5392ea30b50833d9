"""What a chat server remembers of each handle between its calls."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

from natsbus.bus.channels import chat, swarms
from natsbus.bus.host import Host
from natsbus.bus.session import Session
from natsbus.core.address import Address
from natsbus.core.errors import BusError
from natsbus.core.inbox import Entry
from natsbus.mcp import answers
from natsbus.mcp.answers import Answer
from natsbus.mcp.chat_lines import LONGEST, Lines
from natsbus.mcp.results import BUDGET

_KEPT_HANDLES = 5000


class _Shown(NamedTuple):
    entry: Entry
    answer: Answer


class Handle:
    def __init__(self, session: Session) -> None:
        self.session = session
        self._turn = asyncio.Lock()
        self._on_its_way: dict[str, _Shown] = {}
        """By id, the unconfirmed mail that this server has put in an answer. Any other is shown again."""

    @property
    def lines(self) -> Lines:
        return Lines(self.session.me)

    @property
    def swarm(self) -> str:
        return self.session.me.slug

    async def read(self, selected: Callable[[Entry], bool], wait_sec: float, limit: int) -> list[str]:
        """Take up to `limit` unread messages, as lines. If there are none, wait for up to `wait_sec`."""
        loop = asyncio.get_running_loop()
        end = loop.time() + wait_sec

        def is_wanted(entry: Entry) -> bool:
            return selected(entry) and entry.id not in self._on_its_way

        while True:
            async with self._turn:
                lines = await self._take(is_wanted, limit)
            remaining = end - loop.time()
            if lines or remaining <= 0:
                return lines
            await answers.current().unless_abandoned(chat.unread(self.session, is_wanted, remaining))

    async def _take(self, selected: Callable[[Entry], bool], limit: int) -> list[str]:
        self._on_its_way = {key: shown for key, shown in self._on_its_way.items() if not shown.answer.is_lost}
        due = await chat.due(self.session, selected)
        fitting = await self._lines_that_fit(due[:limit])
        taken = await chat.take(self.session, list(fitting))
        self._on_its_way |= {entry.id: _Shown(entry, answers.current()) for entry in taken}
        lines = [fitting[entry] for entry in taken]
        left = len(due) - len(fitting)
        if fitting and left:
            lines.append(f"+{left} more unread")
        return lines

    async def confirm(self) -> None:
        """Record which mail the client has got."""
        async with self._turn:
            arrived = [entry for entry, answer in self._on_its_way.values() if answer.has_arrived]
            await chat.confirm(self.session, arrived)
            for entry in arrived:
                del self._on_its_way[entry.id]

    async def _lines_that_fit(self, entries: list[Entry]) -> dict[Entry, str]:
        """The lines of as many entries as one result has room for, and always of the first."""
        mail = self.session.host.mail
        fitting: dict[Entry, str] = {}
        room = BUDGET
        for entry, message in await mail.previews(entries, LONGEST):
            parent = await mail.find(message.in_reply_to or "")
            line = self.lines.message(message, answers=parent.seq if parent else None)
            room -= len(line)
            if room < 0 and fitting:
                break
            fitting[entry] = line
        return fitting


class Handles:
    """The handles that have called lately. When there are too many, the one unused for longest is forgotten."""

    def __init__(self, connect: Callable[[], Awaitable[Host]]) -> None:
        self._connect = connect
        self._by_last_use: dict[Address, Handle] = {}

    async def use(self, agent: str, swarm: str | None) -> Handle:
        """The handle that a call names. The call counts as its heartbeat, and confirms its earlier answers."""
        host = await self._connect()
        await host.ready()
        address = await swarms.address_of(host, agent, swarm)
        # Taking it out and putting it back moves it to the end.
        handle = self._by_last_use.pop(address, None) or Handle(Session(host, address))
        self._by_last_use[address] = handle
        if len(self._by_last_use) > _KEPT_HANDLES:
            oldest = next(iter(self._by_last_use))
            await self._by_last_use.pop(oldest).session.forget()
        await swarms.arrive(handle.session)
        await handle.confirm()
        return handle

    async def confirm_all(self) -> None:
        """Call this when the client leaves, so that the next one does not get its last answers again."""
        with suppress(BusError):  # Their mail then comes again, which is better than a loss.
            for handle in list(self._by_last_use.values()):
                await handle.confirm()
