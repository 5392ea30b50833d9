"""Starting and stopping the node from outside."""

import asyncio
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from natsbus.bus.host import Host
from natsbus.core.address import name
from natsbus.core.errors import BusError, NotMigrated, Refused, Unreachable
from natsbus.home.folder import Home, write_file
from natsbus.home.links import read_links
from natsbus.home.programs import own_module, start_detached, start_failure
from natsbus.home.revival import has_died
from natsbus.node.files import NodeFiles
from natsbus.server.process import free_port, port_is_free, require_port

Say = Callable[[str], None]

DEFAULT_PORTS = {"port": 9422, "http_port": 9440}
_READY_SEC = 600  # A host that joins a hub first rewrites all of its mail.
_RELEASE_SEC = 2
_POLL_SEC = 0.02


def prepare(home: Home, say: Say, host: str | None = None, **ports: int | None) -> Path | None:
    """Check and remember the settings, and give the server to run. Call it holding the `up` lock.

    A running node whose settings change is stopped. Settings that are refused change nothing.
    """
    from natsbus.server.binary import find_server

    files = NodeFiles(home)
    home.roster()  # A roster that cannot be read is refused before anything changes.
    host = _host_name(home, files, host)
    changes = _port_changes(home, files, ports)
    binary = None
    if not home.caller.variable("NATSBUS_URL"):
        binary = find_server(home.caller, say)

    if changes:
        files.node.stop()
        home.remember(**changes)
    if host != home.chosen_host():
        write_file(home.host_file, f"{host}\n")  # The name is kept, since a laptop's own changes with the network.
    if not files.node.held():
        stale_pid = files.node.recorded()
        if stale_pid:
            say(f"The last node (pid {stale_pid}) did not stop cleanly. Ignoring its stale pid file.")
    return binary


def _port_changes(home: Home, files: NodeFiles, typed: dict[str, int | None]) -> dict[str, int]:
    """Choose the ports, check that they can be used, and give those that differ from the remembered ones."""
    running = files.node.held() or files.server.held()
    external_server = bool(home.caller.variable("NATSBUS_URL"))
    changes = {}
    for key, default in DEFAULT_PORTS.items():
        remembered = getattr(home.settings, key)
        port = typed.get(key) or remembered
        if not port:
            port = default if port_is_free(default) else free_port()
        already_ours = running and port == remembered
        unused = external_server and key == "port"
        if not already_ours and not unused:
            if port == remembered:
                _await_release(port)
            require_port(port, "--" + key.replace("_", "-"))
        if port != remembered:
            changes[key] = port
    chosen = home.settings._replace(**changes)
    if chosen.port == chosen.http_port:
        raise Refused(f"--port and --http-port are both {chosen.port}. Give each its own.")
    return changes


def _await_release(port: int) -> None:
    """A node or a server that was killed may give up its lock a moment before its port."""
    give_up = time.monotonic() + _RELEASE_SEC
    while not port_is_free(port) and time.monotonic() < give_up:
        time.sleep(_POLL_SEC)


def _host_name(home: Home, files: NodeFiles, typed: str | None) -> str:
    """The name to run under. A home that has mail or links keeps the name that it has them under."""
    if typed:
        typed = name(typed, "host")
    linked_as = read_links(home).host
    host = typed or linked_as or home.host()
    stored = linked_as or files.stored_host()
    if typed and home.caller.variable("AB_HOST") and typed != home.host():
        raise Refused(f"--host says {typed} and AB_HOST says {home.host()}. Unset AB_HOST, or make them agree.")
    if not stored or stored == host:
        return host
    if not typed and not home.chosen_host():  # Nobody asked for another name. Only the machine's own has changed.
        return stored
    raise Refused(
        f"The mail in {home.path} belongs to the host {stored}, not {host}. "
        f"Run `natsbus up --host {stored}`, or choose another NATSBUS_HOME."
    )


def runs_as_asked(home: Home, host: str | None = None, **ports: int | None) -> bool:
    """Whether a node is running, with those of these settings that are given."""
    same_ports = all(port in (None, getattr(home.settings, key)) for key, port in ports.items())
    return same_ports and NodeFiles(home).node.held() and host in (None, home.host())


def up(home: Home, say: Say, host: str | None = None, **ports: int | None) -> bool:
    """Have a node running, and return when it is ready. False if one was running already."""
    files = NodeFiles(home)
    with home.locked("up"):
        if runs_as_asked(home, host, **ports) and _await_ready(home, files):
            return False
        binary = prepare(home, say, host, **ports)
        if files.node.held() and _await_ready(home, files):
            return False
        return _await_ready(home, files, _spawn(home, files, binary))


def up_if_dead(home: Home, say: Say) -> None:
    """Like `up`, unless somebody has started or stopped the node since it died."""
    with home.locked("up"):
        if has_died(home):
            files = NodeFiles(home)
            _await_ready(home, files, _spawn(home, files, prepare(home, say)))


def _spawn(home: Home, files: NodeFiles, binary: Path | None) -> subprocess.Popen[bytes]:
    variables = home.caller.child_variables(NATSBUS_HOME=str(home.path))
    if binary:
        variables["NATSBUS_SERVER"] = str(binary)
    with files.start_log.open("w") as output:
        return start_detached(own_module("natsbus", "node"), variables, output=output)


def _await_ready(home: Home, files: NodeFiles, child: subprocess.Popen[bytes] | None = None) -> bool:
    """Wait until the node answers. `child` is the node if this call started it.

    False if another node ends instead. One that was killed holds its lock for a moment.
    """
    give_up = time.monotonic() + _READY_SEC
    # Readiness is asked twice, because for an instant a new node still has the report and the pid of a killed one.
    while not (files.is_ready() and _answers(home) and files.is_ready()):
        if child and child.poll() is not None and not files.node.held():
            cause = start_failure(files.start_log) or f"The node stopped at once. See {files.node_log}."
            if child.returncode == Unreachable.exit_code:
                raise Unreachable(cause)
            raise BusError(cause)
        if child is None and not files.node.held():
            return False
        if time.monotonic() > give_up:
            raise Unreachable(f"The node did not become ready. See {files.node_log}, then run `natsbus up` again.")
        time.sleep(_POLL_SEC)
    return True


def _answers(home: Home) -> bool:
    async def ask() -> None:
        async with Host.open(home):
            pass

    try:
        asyncio.run(ask())
    except NotMigrated:  # The node is of an older release, so waiting would not help.
        raise
    except Unreachable:
        if home.caller.variable("NATSBUS_URL"):  # No node will start somebody else's server.
            raise
        return False
    return True


def down(home: Home) -> bool:
    """Stop the node and its server. False if neither was running."""
    files = NodeFiles(home)
    if not files.folder.exists():
        return False
    with home.locked("up"):
        node_was_running = files.node.stop()
        server_was_running = files.server.stop()
        home.url_file.unlink(missing_ok=True)
    return node_was_running or server_was_running
