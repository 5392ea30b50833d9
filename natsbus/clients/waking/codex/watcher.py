"""The attendant: it listens for each thread of one Codex daemon that a terminal shows.

Codex fires no hook before a thread's first prompt, and none until a minute after its terminal has gone. So the
attendant also gives a new thread its session, and ends the session of one that was left.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from natsbus.bus.host import Host
from natsbus.bus.session import Session
from natsbus.bus.waking.activity import Activity, end_client
from natsbus.clients.waking.codex import process
from natsbus.clients.waking.codex.daemon import Daemon, Thread
from natsbus.clients.waking.codex.pairing import Pairing
from natsbus.clients.waking.codex.queue import Queue
from natsbus.clients.waking.standby import LINE, LOOK_SEC, NotNow, one_wake
from natsbus.errors import BusError
from natsbus.home import client_registry, processes
from natsbus.home.client_identity import identify_client
from natsbus.model.address import Address
from natsbus.model.client_registry import Arrival, ClientRecord, Process
from natsbus.model.presence import IDLE

_log = logging.getLogger(__name__)

_GLANCE_SEC = 0.5
_ASK_SEC = 10
"""The daemon logs each question, so without a sign of change it is asked only this often."""
_LINGER_SEC = 120
_AFTER_FAILURE_SEC = 30


class Hooks(NamedTuple):
    """What the hooks in a folder say of its sessions."""

    typed: str | None
    """Their `--as`."""


class CodexWatcher:
    def __init__(
        self, host: Host, daemon: Process, codex_home: Path, our_hooks: Callable[[list[str]], Hooks | None]
    ) -> None:
        """`our_hooks` finds this bus's hooks among a folder's commands."""
        self._host = host
        self._home = host.home
        self._daemon = daemon
        self._codex_home = codex_home
        self._our_hooks = our_hooks
        self._pairings: dict[str, Pairing] = defaultdict(Pairing)
        self._terminals: list[process.Terminal] = []
        self._threads: dict[str, Thread] = {}
        self._shown: set[str] = set()
        self._ended: set[str] = set()
        self._listeners: dict[tuple[str, str], asyncio.Task[None]] = {}
        self._last_fault = ""
        self._looking = asyncio.Lock()

    async def run(self) -> None:
        """Attend until the daemon has had no thread for a while."""
        needed_at = time.monotonic()
        try:
            while time.monotonic() - needed_at < _LINGER_SEC:
                signs = self._signs()
                try:
                    await self._look()
                    await self._keep_sessions()
                except BusError as error:  # What cannot be known counts as not shown.
                    self._note(error)
                    self._shown = set()
                self._keep_listeners()
                await self._sleep_until_change(signs)
                if self._threads:
                    needed_at = time.monotonic()
        finally:
            for listener in self._listeners.values():
                listener.cancel()
            await asyncio.gather(*self._listeners.values(), return_exceptions=True)

    def _note(self, error: BusError) -> None:
        """Log a fault once, however long it lasts."""
        if str(error) != self._last_fault:
            self._last_fault = str(error)
            _log.warning("%s", error)

    def _signs(self) -> tuple[object, ...]:
        """Cheap facts that change when a thread is loaded or unloaded, or a session moves."""
        locks = sorted(self._codex_home.glob("thread-writer-locks/*.lock"))
        return locks, client_registry.read(self._home).records

    async def _sleep_until_change(self, signs: tuple[object, ...]) -> None:
        is_settled = len(self._shown) == len(self._terminals)
        ask_at = time.monotonic() + (_ASK_SEC if is_settled else LOOK_SEC)
        while time.monotonic() < ask_at:
            await asyncio.sleep(_GLANCE_SEC)
            if signs != self._signs() or not all(processes.find(terminal.pid) for terminal in self._terminals):
                return

    async def _look(self) -> None:
        async with self._looking:
            async with Daemon.asked(self._codex_home) as daemon:
                threads = await daemon.threads()
            # The terminals are counted second, because each starts before its thread does.
            self._terminals = await asyncio.to_thread(list, process.terminals())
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
        await self._host.ready()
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
            hooks = self._our_hooks(await daemon.hook_commands(thread.folder))
        if hooks is None:
            return
        earlier = self._record_of(self._pairings[thread.folder].follows.get(thread.id))
        if earlier:
            # A clear is put down to the client that was last typed to.
            client_registry.note_prompt(self._home, earlier)
            source = "clear"
        elif any(thread.id in record.conversations for record in client_registry.read(self._home).records):
            source = "resume"
        else:
            source = "startup"
        arrival = Arrival(self._daemon, "codex", shares_process=True, conversation=thread.id, source=source)
        identity = identify_client(self._home, hooks.typed, arrival, folder=Path(thread.folder))
        activity = Activity(Session(self._host, identity.address), "codex", identity.record)
        await activity.report(IDLE if thread.idle else None)

    def _keep_listeners(self) -> None:
        shown = filter(None, map(self._record_of, self._shown))
        wanted = {(record.conversation, record.address) for record in shown}
        for key, listener in list(self._listeners.items()):
            if key not in wanted or listener.done():
                self._listeners.pop(key).cancel()
        for key in wanted - self._listeners.keys():
            self._listeners[key] = asyncio.create_task(self._listen(*key))

    async def _listen(self, thread_id: str, address: str) -> None:
        queued = False

        async def hand_over(_: list[dict[str, Any]]) -> None:
            nonlocal queued
            if not queued:  # Mail that arrives together needs only one line.
                await self._queue(thread_id)
                queued = True

        while True:
            queued = False
            try:
                with suppress(NotNow):
                    await one_wake(self._host, Address.exact(address), Queue.kind, hand_over)
                    await self._start_if_paused(thread_id)
            except BusError as error:
                self._note(error)
                await asyncio.sleep(_AFTER_FAILURE_SEC)

    async def _queue(self, thread_id: str) -> None:
        if not await self._is_shown_and_idle(thread_id):
            await asyncio.sleep(LOOK_SEC)
            while not await self._is_shown_and_idle(thread_id):
                await asyncio.sleep(LOOK_SEC)
            raise NotNow  # The turn's hooks may have told it of the mail meanwhile.

        async with Daemon.asked(self._codex_home) as daemon:
            is_queued = any(item.text == LINE for item in await daemon.queued(thread_id))
        if not is_queued:
            await Queue(self._daemon, thread_id).give_line()

    async def _start_if_paused(self, thread_id: str) -> None:
        """After an interrupt, Codex leaves its queue lying. Only our own line is started, never one of the user's."""
        await asyncio.sleep(LOOK_SEC)
        async with Daemon.asked(self._codex_home) as daemon:
            ours = [item for item in await daemon.queued(thread_id) if item.text == LINE]
            if ours and await self._is_shown_and_idle(thread_id):
                await daemon.start_queued(thread_id, ours[0])

    async def _is_shown_and_idle(self, thread_id: str) -> bool:
        await self._look()
        return thread_id in self._shown and self._threads[thread_id].idle
