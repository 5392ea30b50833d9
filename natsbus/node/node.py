"""The node's life: bring the server and the store up, then keep them so."""

import asyncio
import logging
import os
import signal
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from natsbus.bus.host import Host
from natsbus.errors import BusError, Refused, Unreachable
from natsbus.home.folder import Home, write_file
from natsbus.node.chores import Chores
from natsbus.node.files import NodeFiles
from natsbus.node.http import HttpPort
from natsbus.node.server import Server
from natsbus.node.server_config import server_config
from natsbus.store import layout

log = logging.getLogger(__name__)

Service = Callable[[Host], Awaitable[None]]

_CHORES_SEC = 1
_WATCH_SEC = 0.1
_START_SEC = 60


class Node:
    def __init__(
        self, home: Home, binary: Path | None, http_app: Callable[[Host], Any], services: Iterable[Service]
    ) -> None:
        """With no binary, the server is someone else's. A service that ends is started again."""
        self.home = home
        self.files = NodeFiles(home)
        self.host = Host(home)
        self._server = Server(self.files, binary) if binary else None
        self._http_app = http_app
        self._services = services

    async def run(self, on_ready: Callable[[], None]) -> None:
        """Run until SIGTERM or SIGINT."""
        lock = self.files.node.acquire()
        if lock is None:
            raise Refused(f"A node is already running for {self.home.path}. Stop it with `natsbus down`.")
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        with lock:
            self.files.ready.unlink(missing_ok=True)
            self.files.node.write(os.getpid())
            try:
                http = HttpPort(self.home.settings.http_port, lambda: self._http_app(self.host))
                await self._start()
                write_file(self.files.ready, str(os.getpid()))
                on_ready()
                async with asyncio.TaskGroup() as group:
                    duties = [group.create_task(duty) for duty in self._duties(http)]
                    await stop.wait()
                    for duty in duties:
                        duty.cancel()
            finally:
                await self.host.store.close()
                if self._server:
                    await self._server.stop()
                self.home.url_file.unlink(missing_ok=True)
                self.files.node.write(None)

    def _duties(self, http: HttpPort) -> list[Coroutine[None, None, None]]:
        return [
            every(_WATCH_SEC, self._revive),
            every(_CHORES_SEC, Chores(self.host).run),
            every(_CHORES_SEC, http.serve),
            *(every(_CHORES_SEC, partial(service, self.host)) for service in self._services),
        ]

    async def _start(self) -> None:
        home, name = self.home, self.home.host()
        if self._server:
            port, token = home.settings.port, self.files.secret("token")
            config = server_config(name, port, token, self.files.store, self.files.server_log)
            await self._server.run_with(config, port)
            write_file(home.url_file, f"nats://{token}@127.0.0.1:{port}\n")
        else:
            write_file(home.url_file, home.url())
        give_up = asyncio.get_running_loop().time() + _START_SEC
        while True:
            try:
                await layout.ensure(self.host.store, name, home.settings.replicas)
                return await self.host.store.ready()
            except Unreachable:
                # A large store takes a while to open.
                if not self._server or asyncio.get_running_loop().time() > give_up:
                    raise
                if not self._server.running:
                    raise Refused(f"nats-server did not start: {self._server.last_words()}") from None

    async def _revive(self) -> None:
        if self._server and not self._server.running:
            log.warning("server died: %s", self._server.last_words())
            await self._start()


async def every(seconds: float, duty: Callable[[], Awaitable[None]]) -> None:
    """Repeat a duty for ever. A fault is logged once, and tried again after a pause."""
    last_fault = ""
    while True:
        try:
            await duty()
            last_fault = ""
        except Exception as error:
            if str(error) != last_fault:
                log.warning("duty failed: %s", error, exc_info=not isinstance(error, BusError))
            last_fault = str(error)
            await asyncio.sleep(0.5)
        await asyncio.sleep(seconds)
