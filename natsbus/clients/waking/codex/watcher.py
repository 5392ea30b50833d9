"""The Codex watcher: it listens for each thread of one Codex daemon that a terminal shows.

Codex fires no hook before a thread's first prompt, and none until a minute after its terminal has gone. So the
watcher also gives a new thread its session, and ends the session of one that was left.
"""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable
from contextlib import aclosing
from functools import partial
from pathlib import Path

import psutil

from natsbus.bus.host import Host
from natsbus.bus.outages import persist
from natsbus.bus.session import Session
from natsbus.bus.waking.activity import Activity, end_client
from natsbus.bus.waking.turns import Turns
from natsbus.clients.makes import CLIENTS
from natsbus.clients.setup.entries import flag_value, hook_words
from natsbus.clients.waking.codex.daemon import Daemon, Thread
from natsbus.clients.waking.codex.pairing import Pairing
from natsbus.clients.waking.codex.queue import Queue
from natsbus.clients.waking.codex.terminals import Terminal, terminals
from natsbus.clients.waking.route import LINE, LOOK_SEC, CannotWake, wake_once
from natsbus.clients.waking.tasks import TaskSet, Work
from natsbus.core.address import Address
from natsbus.core.client_registry import Arrival, ClientRecord, Process
from natsbus.core.errors import BusError
from natsbus.home import client_registry, processes
from natsbus.home.client_identity import identify_client
from natsbus.home.folder import Home

log = logging.getLogger(__name__)

_GLANCE_SEC = 0.5
_ASK_SEC = 10
"""The daemon logs each question, so without a sign of change it is asked only this often."""


async def watch_daemon(host: Host, daemon: Process) -> None:
    """The watcher takes the daemon's variables, and so finds the files and the sessions that its hooks find."""
    try:
        variables = psutil.Process(daemon.pid).environ()
    except psutil.Error as error:
        raise BusError(f"The variables of Codex's daemon cannot be read: {error}") from None
    home = Home(host.home.caller._replace(variables=variables, parent_pid=daemon.pid), host.home.path)
    if client_registry.is_nodes_server(home, client_registry.server_of(home.caller)):
        await CodexWatcher(host, home, daemon).run()


class CodexWatcher:
    def __init__(self, host: Host, home: Home, daemon: Process) -> None:
        self._host = host
        self._home = home
        self._daemon = daemon
        self._codex_home = CLIENTS["codex"].folder(home.caller, None)
        self._pairings: dict[str, Pairing] = defaultdict(Pairing)
        self._terminals: list[Terminal] = []
        self._threads: dict[str, Thread] = {}
        self._shown: set[str] = set()
        self._ended: set[str] = set()
        self._fault = ""
        self._looking = asyncio.Lock()

    async def run(self) -> None:
        async with aclosing(TaskSet()) as listeners:
            while True:
                signs = self._signs()
                try:
                    await self._look()
                    await self._keep_sessions()
                    self._fault = ""
                except BusError as error:  # What cannot be known counts as not shown.
                    self._note(error)
                    self._shown = set()
                await listeners.keep(self._wanted())
                await self._sleep_until_change(signs)

    def _note(self, error: BusError) -> None:
        """Log a fault once, however long it lasts."""
        if str(error) != self._fault:
            self._fault = str(error)
            log.warning("waking failed: %s", error)

    def _signs(self) -> tuple[object, ...]:
        """Cheap facts that change when a thread is loaded or unloaded, or a session moves."""
        locks = sorted(self._codex_home.glob("thread-writer-locks/*.lock"))
        return locks, client_registry.read(self._home).records

    async def _sleep_until_change(self, signs: tuple[object, ...]) -> None:
        ask_at = time.monotonic() + self._pause_sec()
        while time.monotonic() < ask_at:
            await asyncio.sleep(_GLANCE_SEC)
            if signs != self._signs() or not all(processes.find(terminal.pid) for terminal in self._terminals):
                return

    def _pause_sec(self) -> float:
        if len(self._shown) != len(self._terminals):
            return LOOK_SEC
        if self._threads or self._fault:
            return _ASK_SEC
        return math.inf  # The next thread starts an MCP server, which changes the registry.

    async def _look(self) -> None:
        async with self._looking:
            async with Daemon.asked(self._codex_home) as daemon:
                threads = await daemon.threads()
            # The terminals are counted second, because each starts before its thread does.
            self._terminals = await asyncio.to_thread(list, terminals(self._home.caller.variables))
            self._threads = {thread.id: thread for thread in threads}
            for folder in {*self._pairings, *(thread.folder for thread in threads)}:
                own_threads = [thread.id for thread in threads if thread.folder == folder]
                own_terminals = [terminal for terminal in self._terminals if terminal.folder == folder]
                self._pairings[folder].update(own_threads, own_terminals, time.monotonic())
            self._shown = {thread for pairing in self._pairings.values() for thread in pairing.shown}

    def _record_of(self, thread_id: str | None) -> ClientRecord | None:
        registry = client_registry.read(self._home)
        found = (record for record in registry.records if record.conversation == thread_id and registry.lives(record))
        return next(found, None)

    async def _keep_sessions(self) -> None:
        await persist(self._host.ready)
        # New threads come first. One that follows a clear takes over its session, which then does not end.
        for thread in [self._threads[thread_id] for thread_id in sorted(self._shown)]:
            if not self._record_of(thread.id):
                await self._admit(thread)

        left = {thread for pairing in self._pairings.values() for thread in pairing.left}
        for thread_id in left - self._ended:
            record = self._record_of(thread_id)
            if record:
                await end_client(Session(self._host, Address.exact(record.address)))
        self._ended = left

    async def _admit(self, thread: Thread) -> None:
        """Do what the thread's start hook will do again at its first prompt, unless natsbus is not set up there."""
        async with Daemon.asked(self._codex_home) as daemon:
            hook = self._our_hook(await daemon.hook_commands(thread.folder))
        if hook is None:
            return
        earlier = self._record_of(self._pairings[thread.folder].follows.get(thread.id))
        if earlier:
            # A clear is put down to the client that was last typed to.
            await asyncio.to_thread(client_registry.note_prompt, self._home, earlier)
            source = "clear"
        elif any(thread.id in record.conversations for record in client_registry.read(self._home).records):
            source = "resume"
        else:
            source = "startup"
        arrival = Arrival(self._daemon, "codex", shares_process=True, conversation=thread.id, source=source)
        typed = flag_value(hook, "--as")
        identity = await asyncio.to_thread(identify_client, self._home, typed, arrival, folder=Path(thread.folder))
        session = Session(self._host, identity.address)
        if thread.idle:
            await Turns(session).begin_conversation(is_new_client=source != "clear")
        activity = Activity(session, "codex", identity.record)
        await (activity.cut_short() if thread.idle else activity.report(None))

    def _our_hook(self, commands: list[str]) -> list[str] | None:
        """The words of the first command that is a hook of this bus."""
        for command in commands:
            words = hook_words({"command": command})
            if (
                words
                and Home(self._home.caller, flag_value(words, "--home")).path.resolve() == self._home.path.resolve()
            ):
                return words
        return None

    def _wanted(self) -> dict[Hashable, Work]:
        shown = filter(None, map(self._record_of, self._shown))
        return {(record.conversation, record.address): partial(self._listen, record) for record in shown}

    async def _listen(self, record: ClientRecord) -> None:
        is_idle = partial(self._is_shown_and_idle, record.conversation)
        route = _DaemonQueue(self._daemon, record.conversation, self._codex_home, is_idle)
        while True:
            await wake_once(self._host, Address.exact(record.address), route)
            await route.start_if_paused()

    async def _is_shown_and_idle(self, thread_id: str) -> bool:
        await self._look()
        return thread_id in self._shown and self._threads[thread_id].idle


class _DaemonQueue(Queue):
    """No hook closes this route during a turn, so it asks the daemon before it queues."""

    def __init__(
        self, daemon: Process, thread_id: str, codex_home: Path, is_idle: Callable[[], Awaitable[bool]]
    ) -> None:
        super().__init__(daemon, thread_id)
        self._codex_home = codex_home
        self._is_idle = is_idle

    async def give_line(self) -> None:
        if not await self._is_idle():
            await asyncio.sleep(LOOK_SEC)
            while not await self._is_idle():
                await asyncio.sleep(LOOK_SEC)
            raise CannotWake  # The turn's hooks may have told it of the mail meanwhile.
        async with Daemon.asked(self._codex_home) as daemon:
            is_queued = any(item.text == LINE for item in await daemon.queued(self._thread_id))
        if not is_queued:
            await super().give_line()

    async def start_if_paused(self) -> None:
        """After an interrupt, Codex leaves its queue lying. Only our own line is started, never one of the user's."""
        await asyncio.sleep(LOOK_SEC)
        async with Daemon.asked(self._codex_home) as daemon:
            ours = [item for item in await daemon.queued(self._thread_id) if item.text == LINE]
            if ours and await self._is_idle():
                await daemon.start_queued(self._thread_id, ours[0])
