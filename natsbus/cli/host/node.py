"""Starting and stopping the node."""

import asyncio
import gc
import logging
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from importlib import import_module
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Annotated

import typer

from natsbus.bus import health
from natsbus.cli.common import Json
from natsbus.cli.host.proofreading import proofread
from natsbus.cli.output import print_json, remark, say
from natsbus.core.errors import Refused
from natsbus.home.folder import Home
from natsbus.home.surroundings import own_home
from natsbus.node import control, renewal
from natsbus.node.files import NodeFiles
from natsbus.node.recovery import report

Port = Annotated[int | None, typer.Option(min=1, max=65535, help="A loopback port. It is remembered.")]


def up(
    host: Annotated[str | None, typer.Option(metavar="NAME", help="This host's name. It is remembered.")] = None,
    port: Port = None,
    http_port: Port = None,
    foreground: Annotated[bool, typer.Option("--foreground", help="Stay in this terminal.")] = False,
    renew: Annotated[
        bool, typer.Option("--renew", help="Replace a node of another version. The server and jobs keep running.")
    ] = False,
    if_dead: Annotated[bool, typer.Option("--if-dead", hidden=True)] = False,
    as_json: Json = False,
) -> None:
    """Start the bus on this host, and return when it is ready. Safe to repeat."""
    home = own_home()
    if if_dead:
        control.up_if_dead(home, remark)
        return
    if renew:
        renewal.end_outdated_node(home)
    if not foreground:
        started = control.up(home, remark, host, port=port, http_port=http_port)
        _report(home, started, as_json)
        return

    # The lock keeps a second `up` waiting, but only until this node is ready.
    with ExitStack() as starting:
        starting.enter_context(home.locked("up"))
        if control.runs_as_asked(home, host, port=port, http_port=http_port):
            # This is no failure. A login service would retry one, and so undo the next `natsbus down`.
            _report(home, False, as_json)
            return
        pid = NodeFiles(home).node.pid()
        if pid:
            raise Refused(f"A node is already running (pid {pid}). Stop it with `natsbus down`.")
        binary = control.prepare(home, remark, host, port=port, http_port=http_port)

        def on_ready() -> None:
            starting.close()
            _report(home, True, as_json)

        _run(home, binary, on_ready)


def node(
    check: Annotated[bool, typer.Option("--check", help="Only import what an upgrade needs.")] = False,
) -> None:
    """The process that `up` leaves running."""
    if check:
        for module in ("cli.host.node_parts", "cli.jobs.dispatch", "runners.jobs.foreground"):
            import_module(f"natsbus.{module}")
        import_module("natsbus.cli.served").prepare()
        return
    home = own_home()
    binary = None
    if not home.caller.variable("NATSBUS_URL"):
        binary = Path(home.caller.variable("NATSBUS_SERVER") or "nats-server")
    _run(home, binary, lambda: None)


def _run(home: Home, binary: Path | None, on_ready: Callable[[], None]) -> None:
    """Be the node. With no binary, the server is somebody else's."""
    from natsbus.cli import served
    from natsbus.cli.clients.mcp import loading_tools
    from natsbus.cli.host.node_parts import cleaners, http_app, lasting_tasks, store_tasks
    from natsbus.node.node import Node

    home = home.impersonal()
    log = RotatingFileHandler(NodeFiles(home).node_log, maxBytes=2_000_000, backupCount=1)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s", handlers=[log])
    served.prepare()
    gc.freeze()  # A collection that walked all that is imported would hold up every caller.
    sys.setswitchinterval(0.0005)  # Callers would wait ten times as long at each step while a thread is busy.

    def ready() -> None:
        on_ready()
        loading_tools()

    asyncio.run(Node(home, binary, http_app, store_tasks(), lasting_tasks(), cleaners(), served.plan).run(ready))
    os._exit(0)  # The interpreter's teardown would abort the process if a thread is still loading the tools.


def _report(home: Home, started: bool, as_json: bool) -> None:
    files = NodeFiles(home)
    address = health.server_address(home)
    damage = report.unread(files)
    if as_json:
        found = {"host": home.host(), "url": address, "started": started, "node": files.pids()}
        print_json(found | report.as_json(damage))
    else:
        state = "up" if started else "already up"
        say(f"natsbus is {state}: host {home.host()}, {address}, pid {files.node.pid()}")
    for warning in [*proofread(home), *renewal.warnings(home)]:
        remark(f"warning: {warning}")
    if damage:
        remark(f"warning: {report.warning(damage)}")
    if started and home.caller.variable("NATSBUS_URL"):
        remark(f"For plain NATS clients to send, that server needs: {health.mapping_rule(home)}")


def down(as_json: Json = False) -> None:
    """Stop the bus on this host. Mail stays on disk."""
    from natsbus.runners.jobs import control as dispatcher

    home = own_home()
    stopped = control.down(home)
    dispatcher.stop(home, for_good=False)  # a node that was killed has left it running
    if as_json:
        print_json({"stopped": stopped})
    else:
        say("natsbus is down" if stopped else "natsbus was not running")


def url(
    http: Annotated[bool, typer.Option("--http", help="The MCP endpoint and its bearer token instead.")] = False,
    as_json: Json = False,
) -> None:
    """Print the server's address with its secret, for plain NATS clients."""
    home = own_home()
    found: dict[str, object] = {"url": home.url()}
    if http:
        found = {"url": f"http://127.0.0.1:{home.settings.http_port}/mcp", "token": NodeFiles(home).http_token()}
    if as_json:
        print_json(found)
    else:
        say("\n".join(map(str, found.values())))
