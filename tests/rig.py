"""A home with a real node, and the real programs that use it."""

import asyncio
import atexit
import inspect
import json
import os
import random
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from functools import cache
from itertools import cycle, islice
from pathlib import Path

import nats

from natsbus import Bus
from natsbus.home.folder import Home
from natsbus.home.surroundings import this_process
from natsbus.node import control
from natsbus.node.files import NodeFiles
from natsbus.server.process import port_is_free
from natsbus.store.layout import mapping
from tests.warm import without_warm_starts

PATIENCE = float(os.environ.get("NATSBUS_TEST_PATIENCE", 30))
"""Seconds. Only a failing test waits this long."""

NATSBUS = [sys.executable, "-P", "-m", "natsbus"]
DIRECT = {"NATSBUS_DIRECT": "1"}
"""The variables under which a call runs in its own process, and not in the node."""
FOREIGN_VARIABLES = ("AB_", "CLAUDE", "CODEX", "GEMINI", "TMUX", "XDG_", "NATSBUS_HOME", "NATSBUS_URL", "TASK_MONITOR")
SAMPLES = Path(__file__).parent / "samples"


_PORTS = range(20_000, 32_000)
"""Below the ephemeral range, so that no connection takes one while a killed server is down."""
_BLOCK = 200


@cache
def _own_ports():
    """A block of ports that no other test process on the machine uses. Listening on its first port claims it."""
    firsts = list(_PORTS[::_BLOCK])
    random.SystemRandom().shuffle(firsts)  # A run that was killed may have left servers in its blocks.
    for first in firsts:
        try:
            claim = socket.create_server(("127.0.0.1", first))
        except OSError:
            continue
        atexit.register(claim.close)
        return cycle(range(first + 1, first + _BLOCK))
    raise AssertionError("no free block of ports")


def free_port():
    for port in islice(_own_ports(), _BLOCK):
        if port_is_free(port):
            return port
    raise AssertionError("no free port")


async def until(condition, patience=PATIENCE):
    """The first true value of a function, plain or async."""
    began = time.monotonic()
    give_up = began + patience
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < give_up, f"still false: {inspect.getsource(condition).strip()}"
        await asyncio.sleep(min(0.02 + (time.monotonic() - began) / 20, 0.2))  # long waits leave the cores alone


async def kill_unnoticed(pid_file):
    """kill -9. With no pid left behind, no call starts it again before the test does."""
    pid = await until(pid_file.pid)
    pid_file.write(None)
    os.kill(pid, signal.SIGKILL)
    await until(lambda: not pid_file.held())


def freeze(pid):
    """Stop a process, and wait until all its threads stand still. A busy machine lets them run on for a moment."""
    os.kill(pid, signal.SIGSTOP)
    give_up = time.monotonic() + PATIENCE
    for thread in Path(f"/proc/{pid}/task").glob("*/status"):
        with suppress(FileNotFoundError, ProcessLookupError):  # The thread has ended.
            while not re.search(r"^State:\t[TZ]", thread.read_text(), re.MULTILINE):
                assert time.monotonic() < give_up, f"process {pid} does not stop"
                time.sleep(0.001)


@contextmanager
def frozen(pid):
    freeze(pid)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


class Rig:
    def __init__(self, folder, host="laptop"):
        self.host = host
        self.home = Home(this_process()._replace(variables=os.environ), folder / f"{host}-home")  # sees monkeypatch
        self.files = NodeFiles(self.home)
        self.cwd = folder / f"{host}-work"
        self.cwd.mkdir()
        self.home.create()
        self.stack = AsyncExitStack()
        self.roster({"agents": {"alita": {}, "kai": {}, "vera": {}}})

    def roster(self, document):
        self.home.roster_file.write_text(json.dumps(document))

    def configure(self, **settings):
        self.home.remember(**settings)

    async def up(self):
        ports = {} if self.home.settings.port else {"port": free_port(), "http_port": free_port()}
        await asyncio.to_thread(control.up, self.home, print, self.host, **ports)
        return self

    async def down(self):
        await asyncio.to_thread(control.down, self.home)

    async def close(self):
        try:
            await self.stack.aclose()
        finally:
            await self.down()

    async def kill_server(self):
        """kill -9, and wait for the node to start another."""
        pid = await until(self.files.server.pid)
        os.kill(pid, signal.SIGKILL)
        await until(lambda: self.files.server.pid() not in (None, pid))

    def env(self, **more):
        return os.environ | {"NATSBUS_HOME": str(self.home.path)} | more

    async def bus(self, address):
        return await self.stack.enter_async_context(Bus.connect(address, home=self.home.path))

    async def plain(self):
        """A NATS client that knows nothing of natsbus."""
        client = await nats.connect(self.home.url(), allow_reconnect=False)
        self.stack.push_async_callback(client.close)
        return client

    async def publish(self, subject, data):
        """Publish as a plain client, and wait until it has become mail. The server's answer comes a moment sooner."""
        plain = await self.plain()
        mail = await subscribed(plain, subject)
        await plain.request(subject, data, timeout=PATIENCE)
        await mail.next_msg(PATIENCE)
        await plain.close()

    async def spawn(self, *args, cwd=None, env=None, program=NATSBUS, warm=False, **options):
        """A process that ends with the test. Unless it is `warm` (see tests/warm), its pid is the program's own."""
        variables = self.env(**env or {})
        process = await asyncio.create_subprocess_exec(
            *program,
            *map(str, args),
            cwd=cwd or self.cwd,
            env=variables if warm else without_warm_starts(variables),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            **options,
        )

        async def end():
            if process.returncode is None:
                process.kill()
                await process.wait()

        self.stack.push_async_callback(end)
        return process

    async def bare_server(self, folder):
        """Start a server that natsbus does not run, and give its address and its process."""
        folder.mkdir(exist_ok=True)
        port = free_port()
        config = self.cwd / "bare.conf"
        config.write_text('mappings {{ "{}": "{}" }}'.format(*mapping(self.host)))
        options = ("-c", config, "-a", "127.0.0.1", "-p", port, "-js", "-sd", folder)
        server = await self.spawn(*options, program=[os.environ["NATSBUS_SERVER"]])
        await server.stderr.readuntil(b"Server is ready")
        return f"nats://127.0.0.1:{port}", server

    async def cli(self, *args, code=0, stdin=b"", **options):
        """Run a command, check its exit code, and give its output."""
        done = await finished(await self.spawn(*args, warm=True, **options), stdin)
        assert code is None or done.returncode == code, done
        assert "Traceback" not in done.stderr and "natsbus: unexpected" not in done.stderr, done.stderr
        return done

    async def json(self, *args, **options):
        return json.loads((await self.cli(*args, "--json", **options)).stdout)

    async def watch(self, bus, *args, **options):
        """A `watch` process that has become the session's listener."""
        process = await self.spawn("watch", "--as", bus.address, *args, **options)

        async def holds():
            presence = await bus.session.host.presences.get(bus.session.me)
            return any(client.pid == process.pid and client.id == presence.listener for client in presence.clients)

        await until(holds)
        return process

    @asynccontextmanager
    async def mcp(self, *args, cwd=None, env=None, mode="auto"):
        from fastmcp import Client
        from fastmcp.client.transports import StdioTransport

        transport = StdioTransport(
            NATSBUS[0],
            [*NATSBUS[1:], "mcp", *args],
            env=self.env(**env or {}),
            cwd=str(cwd or self.cwd),
            keep_alive=False,
            log_file=self.cwd / "mcp.log",
        )
        async with Client(transport, mode=mode, timeout=PATIENCE * 2) as client:
            yield Tools(client)

    @property
    def http(self):
        return f"http://127.0.0.1:{self.home.settings.http_port}"

    @asynccontextmanager
    async def chat(self, mode="auto"):
        """The chat tools of the node, over HTTP."""
        from fastmcp import Client

        async with Client(f"{self.http}/mcp", auth=self.files.http_token(), mode=mode, timeout=PATIENCE * 2) as client:
            yield Tools(client)


class Tools:
    """`await tools.bus_inbox(limit=1)` calls that tool through a real MCP client."""

    def __init__(self, client):
        self.client = client

    async def text(self, tool, *, error=False, **arguments):
        result = await self.client.call_tool_mcp(tool, arguments)
        (block,) = result.content
        assert result.structured_content is None
        assert bool(result.is_error) == error, block.text
        return block.text

    async def refused(self, tool, **arguments):
        return await self.text(tool, error=True, **arguments)

    def __getattr__(self, tool):
        async def call(**arguments):
            text = await self.text(tool, **arguments)
            return json.loads(text) if tool.startswith("bus_") else text

        return call


async def finished(process, stdin=b""):
    out, err = await asyncio.wait_for(process.communicate(stdin), PATIENCE * 7)
    return subprocess.CompletedProcess("natsbus", process.returncode, out.decode(), err.decode())


async def line(process, patience=PATIENCE):
    return (await asyncio.wait_for(process.stdout.readline(), patience)).decode()


async def texts(bus, **options):
    return [row.summary for row in (await bus.inbox(**options)).messages]


async def subscribed(plain, subject):
    """A subscription that the server knows. One flush is too few, since nats-py sends its ping ahead of the queue."""
    subscription = await plain.subscribe(subject)
    await plain.flush()
    await plain.flush()
    return subscription


async def woken(bus, **options):
    """The ids that would wake the session now."""
    return [row.id for row in await bus.watch(0, **options)]


async def session_of(observer, address):
    return next((one for one in (await observer.status()).sessions if one.address == address), None)
