"""Running nats-server. It outlives a node that is killed, and the next node adopts it."""

import asyncio
import json
import logging
import shutil
import signal
import socket
import subprocess
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from natsbus.core.errors import Refused
from natsbus.core.link_state import Tuning
from natsbus.home.folder import read_text, write_file
from natsbus.home.links import Links
from natsbus.home.pidfile import PidFile
from natsbus.home.programs import start_detached
from natsbus.server.config import client_url, server_config, tls_files
from natsbus.server.files import ServerFiles

log = logging.getLogger(__name__)


def port_is_free(port: int, address: str = "127.0.0.1") -> bool:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    # The probe does not listen: a child that another thread starts holds it a moment, and would block the port.
    try:
        with socket.socket(family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((address, port))
    except OSError:
        return False
    return True


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def require_port(port: int, flag: str) -> None:
    if not port_is_free(port):
        raise Refused(f"Port {port} is in use. Stop what holds it, or choose another: natsbus up {flag} N")


def spawn(
    binary: Path, config: Path, pid_file: PidFile, log_file: Path, variables: Mapping[str, str]
) -> subprocess.Popen[bytes] | None:
    """Start a server, or give None if the one that the pid file names is running."""
    lock = pid_file.acquire()
    if lock is None:
        return None
    with lock, log_file.open("a") as output:
        child = start_detached([binary, "--config", config], variables, output=output, lock=lock, umask=0o077)
    log.info("server started pid=%s", child.pid)
    return child


class Server:
    _config_for: Callable[[Tuning], str]

    def __init__(self, files: ServerFiles, binary: Path) -> None:
        self.binary = binary
        self.tuning = Tuning()
        self._files = files
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def running(self) -> bool:
        if self._child:
            return self._child.poll() is None
        return self._files.server.held()  # An earlier node may have started it.

    async def run_with(self, host: str, links: Links) -> str:
        """Have the server running, and give the URL for its clients. One that differs only in its tuning runs on."""
        files = self._files
        settings = files.home.settings
        token = files.secret("token")
        self._config_for = partial(server_config, host, settings, token, files.store, files.folder, links)
        self.tuning = self._saved_tuning()
        is_unchanged = read_text(files.server_config) == self._config_for(self.tuning)
        if not (self.running and is_unchanged):
            await self.stop()
            if not is_unchanged:
                # Clients read the store's settings as they connect, so keep them out until those are new.
                files.home.url_file.unlink(missing_ok=True)
            self._start(links, settings.port)
        return client_url(settings.port, token, links)

    def _start(self, links: Links, port: int) -> None:
        files = self._files
        require_port(port, "--port")
        shutil.rmtree(files.folder / "tls", ignore_errors=True)
        for path, pem in tls_files(links, files.folder).items():
            write_file(path, pem)
        self._write_config(Tuning())
        variables = files.home.caller.variables
        self._child = spawn(self.binary, files.server_config, files.server, files.server_log, variables)

    def tune(self, tuning: Tuning) -> None:
        """Have the running server reload its configuration, if the tuning is new."""
        if tuning == self.tuning:
            return
        with suppress(OSError):  # On a full disk nothing is being copied anyway.
            self._write_config(tuning)
            self._files.server.signal(signal.SIGHUP)
            log.info("server reloaded long_timeout=%s redials=%s", *tuning)

    def _write_config(self, tuning: Tuning) -> None:
        """The tuning is saved too, so that the next node can generate the same text."""
        write_file(self._files.server_tuning, json.dumps(tuning))
        write_file(self._files.server_config, self._config_for(tuning))
        self.tuning = tuning

    def _saved_tuning(self) -> Tuning:
        try:
            return Tuning(*json.loads(self._files.server_tuning.read_bytes()))
        except (FileNotFoundError, ValueError):
            return Tuning()

    async def stop(self) -> None:
        await asyncio.to_thread(self._files.server.stop)
        if self._child:
            self._child.wait()
        self._child = None

    def last_words(self) -> str:
        """The last line of the server's log, which usually says why it stopped."""
        lines = self._files.server_log.read_text(errors="replace").splitlines()
        return lines[-1] if lines else "it left no log"
