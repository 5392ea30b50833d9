"""The node's life: bring the server and the store up, then keep them so."""

import asyncio
import logging
import signal
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import Any

from natsbus.bus.host import Host
from natsbus.bus.monitor.monitor import Monitor
from natsbus.bus.outages import persist
from natsbus.core.address import Site
from natsbus.core.errors import BusError, Refused, Unreachable
from natsbus.home.clock import TICK_SEC
from natsbus.home.folder import Home, read_text, write_file
from natsbus.home.links import Links, read_links
from natsbus.ipc.server import Face, SocketServer
from natsbus.links.host_report import keep_reporting
from natsbus.links.keeper import LinkKeeper
from natsbus.node import retention
from natsbus.node.cleanup import Cleanup
from natsbus.node.disk import Disk
from natsbus.node.files import NodeFiles
from natsbus.node.host_rename import needs_host_rename, rename_host
from natsbus.node.http import HttpPort
from natsbus.node.recovery.recovery import COUNT_SEC, Recovery
from natsbus.node.renewal import Renewal
from natsbus.server.process import Server
from natsbus.store import layout
from natsbus.store.migration import home_files
from natsbus.store.store import Store

log = logging.getLogger(__name__)

HostTask = Callable[[Host], Awaitable[None]]
BackgroundTask = Callable[[], Awaitable[None]]

_PAUSE_SEC = 1
_WATCH_SEC = 0.2
_START_SEC = 60
_FAULT_SEC = 0.5


class Node:
    def __init__(
        self,
        home: Home,
        binary: Path | None,
        http_app: Callable[[Host], Any],
        store_tasks: Iterable[HostTask],
        lasting_tasks: Iterable[HostTask],
        cleaners: Iterable[retention.Cleaner],
        face: Face,
    ) -> None:
        """With no binary, the server is someone else's. A background task that ends is started again.

        `store_tasks` start afresh with the server and the links, and `lasting_tasks` run until the node stops.
        """
        self.home = home
        self.files = NodeFiles(home)
        self.host = Host(home)
        self._server = Server(self.files, binary) if binary else None
        self._recovery = Recovery(self.files, self.host, binary) if binary else None
        self._http_app = http_app
        self._socket = SocketServer(home, face)
        self._renewal = Renewal(home, home.node, "node", **{"NATSBUS_SERVER": str(binary)} if binary else {})
        self._store_tasks = store_tasks
        self._lasting_tasks = lasting_tasks
        self._cleaners = cleaners
        self._tasks: list[asyncio.Task[None]] = []
        """The tasks that need the store. They start afresh whenever the server or the links change."""
        self._applied = ""
        """The version of the links that the node runs with. It is empty while a change is under way or has failed."""

    async def run(self, on_ready: Callable[[], None]) -> None:
        """Run until SIGTERM or SIGINT."""
        lock = self._renewal.take_lock()
        if lock is None:
            raise Refused(f"A node is already running for {self.home.path}. Stop it with `natsbus down`.")
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        with lock:
            self.files.ready.unlink(missing_ok=True)
            home_files.migrate(self.home)
            standing = [_repeating(_PAUSE_SEC, partial(asyncio.to_thread, self.host.clock.renew_checkpoint))]
            standing.append(_repeating(TICK_SEC, self._tick))
            try:
                http = HttpPort(self.home.settings.http_port, lambda: self._http_app(self.host))
                await self._apply()
                on_ready()
                standing.append(_repeating(_PAUSE_SEC, self._renew_at_upgrade))
                standing.append(_repeating(_WATCH_SEC, self._tend))
                standing.append(_repeating(1, http.serve))
                standing.append(_repeating(_PAUSE_SEC, partial(self._mind_disk, Disk(self.home))))
                standing += [_repeating(_PAUSE_SEC, partial(one, self.host)) for one in self._lasting_tasks]
                await stop.wait()
            finally:
                await _cancel(standing)
                await self._shut_down()

    async def _tick(self) -> None:
        self.host.clock.awake()

    async def _renew_at_upgrade(self) -> None:
        await self._renewal.upgraded()
        self._renewal.renew()

    async def _shut_down(self) -> None:
        await self._socket.close()
        await _cancel(self._tasks)
        if self._recovery and self._server and self._server.running and self._applied:
            await self._recovery.take_counts()
        await self.host.close()
        if self._server:
            await self._server.stop()
        self.home.url_file.unlink(missing_ok=True)
        self.files.node.write(None)

    async def _mind_disk(self, disk: Disk) -> None:
        if self._server and disk.tend():
            self.files.server.signal(signal.SIGTERM)  # `_tend` starts it again.

    async def _tend(self) -> None:
        """Set everything up again if the server has died or the links have changed."""
        if self._server and not self._server.running and self._applied:
            log.warning("server died: %s", self._server.last_words())
        elif self.files.links_version() == self._applied:
            return
        try:
            await self._apply()
        except (BusError, OSError) as error:
            self.files.report(fault=str(error))
            raise

    async def _apply(self) -> None:
        """Run with the links as they are now."""
        await _cancel(self._tasks)
        self._applied = ""
        version = self.files.links_version()
        links = read_links(self.home)
        name = links.host or self.home.host()
        site = Site(name, links.hub or name, linked=bool(links.host))
        if self._server and self._recovery:
            if not self._server.running:
                await self._recovery.before_start()
            url = await self._run_server(self._server, site, links)
            await self._open_store(url, site, any_origin=self._recovery.expects_mail)
            await self._recovery.after_start()
        else:
            await self._open_store(self.home.url(), site)
        self._start_tasks(site)
        self._applied = version
        await self._socket.open()
        self.files.report(version)

    def _start_tasks(self, site: Site) -> None:
        host = self.host
        tasks: list[BackgroundTask] = [Cleanup(host).run, Monitor(host).run]
        tasks += [partial(one, host) for one in self._store_tasks]
        if site.linked:
            # After a fault, a new keeper starts from a clean state.
            tasks.append(lambda: LinkKeeper(host, self._server).run())
            tasks.append(partial(keep_reporting, host))
        if self._recovery:
            tasks.append(self._recovery.ask_late_hosts)
        self._tasks = [_repeating(_PAUSE_SEC, task) for task in tasks]
        if self._recovery:
            self._tasks.append(_repeating(COUNT_SEC, self._recovery.take_counts))
        sweep = partial(retention.remove_old, host, self._cleaners)
        self._tasks.append(_repeating(retention.pause_sec(host), sweep))

    async def _run_server(self, server: Server, site: Site, links: Links) -> str:
        """Have the server running with these links, and give the URL for its clients."""
        files = self.files
        if needs_host_rename(files, site):
            await server.stop()
            await rename_host(files, server.binary, site)
        if files.stored_hub() != site.hub or self.home.chosen_host() != site.host:
            write_file(files.hub_file, site.hub)
            write_file(self.home.host_file, f"{site.host}\n")
        return await server.run_with(site.host, links)

    async def _open_store(self, url: str, site: Site, *, any_origin: bool = False) -> None:
        """Create or update the streams, and only then tell clients where the server is."""
        server = self._server

        def give_up_if_dead(_: Unreachable) -> None:
            if server and not server.running:
                raise Refused(f"nats-server did not start: {server.last_words()}") from None

        # The node's own server takes a while to open a large store. Somebody else's gets one try.
        patience = _START_SEC if server else 0
        store = Store(lambda: url, self.files.store)
        async with aclosing(store.connection):
            ensure_layout = partial(layout.ensure, store, site, self.home.settings.replicas, loading=any_origin)
            await persist(ensure_layout, until=time.monotonic() + patience, on_outage=give_up_if_dead)
        if read_text(self.home.url_file) != url:
            write_file(self.home.url_file, url)
        await self.host.ready()


def _repeating(seconds: float, task: BackgroundTask) -> asyncio.Task[None]:
    return asyncio.create_task(every(seconds, task))


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def every(seconds: float, task: BackgroundTask) -> None:
    """Repeat a background task for ever. A fault is logged once, and tried again after a pause."""
    last_fault = ""
    while True:
        try:
            await task()
            last_fault = ""
        except Exception as error:
            cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
            if str(cause) != last_fault:
                log.warning("background task failed: %s", cause, exc_info=not isinstance(cause, BusError))
            last_fault = str(cause)
        pause = max(seconds, _FAULT_SEC) if last_fault else seconds
        await asyncio.sleep(pause)
