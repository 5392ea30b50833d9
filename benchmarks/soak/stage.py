"""Two linked hosts, and the processes on them."""

import asyncio
import json
import socket
import sys
from collections import defaultdict
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks.soak import cast
from benchmarks.soak.plan import GONE_SEC, STALL_SEC
from benchmarks.soak.stores import is_attached
from natsbus.core.errors import Unreachable
from natsbus.links import pairing
from natsbus.links.relay import Relay
from natsbus.node import control
from natsbus.server.process import port_is_free
from tests.hosts import Pair
from tests.rig import DIRECT, Rig

_ROOT = Path(__file__).parents[2]
_PORT_BLOCKS = range(12_000, 20_000, 10)  # below those of the tests, and the ephemeral ones
_WATCHES = 3


def reserve_ports(stack):
    """A block of ports. Holding its first keeps other soaks off the rest, even while a killed server's is free."""
    for first in _PORT_BLOCKS:
        with suppress(OSError):
            stack.enter_context(socket.create_server(("127.0.0.1", first)))
            if all(map(port_is_free, ports := range(first + 1, first + _PORT_BLOCKS.step))):
                return iter(ports)
    raise OSError("No block of loopback ports is free.")


def _silent(_):
    """The summary is all that the soak prints."""


class Host(Rig):
    """A host with the soak's roster and settings."""

    def __init__(self, folder, host, plan):
        super().__init__(folder, host)
        self.roster({"agents": {agent: {} for agent in (*cast.AGENTS, cast.MORTAL_AGENT, cast.SINK_AGENT)}})
        self.configure(gone_grace_sec=GONE_SEC, stall_min=STALL_SEC / 60)
        if plan.retention_sec:
            self.configure(retention_days=plan.retention_sec / 86_400)

    def env(self, **more):
        return super().env(PYTHONPATH=str(_ROOT), **more)

    async def spawn(self, *args, **options):
        """As in a terminal of its own. Linux shares out the cores by session, so in one they would all starve."""
        return await super().spawn(*args, start_new_session=True, **options)

    async def start_node(self):
        await asyncio.to_thread(control.up, self.home, _silent, self.host)

    async def run_module(self, module, *args):
        return await self.spawn(*args, program=[sys.executable, "-P", "-m", f"benchmarks.soak.{module}"])


@asynccontextmanager
async def linked_hosts(folder, plan):
    async with AsyncExitStack() as stack:
        ports = reserve_ports(stack)
        hub, leaf = (Host(folder, host, plan) for host in cast.HOSTS)
        for rig in (hub, leaf):
            stack.push_async_callback(rig.close)
            rig.configure(port=next(ports), http_port=next(ports), wake_cap=10_000)
            await rig.start_node()
        relay = Relay(next(ports), listen := next(ports))
        stack.callback(relay.cut)
        invite = folder / "invite"
        up = partial(control.up, say=_silent)
        await asyncio.to_thread(pairing.add, hub.home, up, leaf.host, f"127.0.0.1:{relay.port}", None, invite)
        await asyncio.to_thread(pairing.join, leaf.home, up, invite, f"127.0.0.1:{listen}")
        pair = Pair(hub, leaf, relay)
        await pair.mend()
        yield pair


def _sessions_of(rig):
    return [session for session in cast.SESSIONS if cast.host_of(session) == rig.host]


class Crash(Exception):
    """A process ended by itself."""


class Worker:
    """A process of sessions. It is never killed, so that its memory has the whole run to grow in."""

    def __init__(self, name, process):
        self.name, self.process = name, process

    @classmethod
    async def all_on(cls, rig, folder, plan):
        sinks = [sink for sink in cast.SINKS if plan.bulk and cast.host_of(sink) == rig.host]
        halves = ([*_sessions_of(rig), *sinks][half::2] for half in range(2))
        return [
            cls(f"{rig.host} sessions {number}", await rig.run_module("sessions", folder, *sessions))
            for number, sessions in enumerate(halves)
        ]

    async def reports(self):
        await self.process.stdout.readline()

    def proceed(self):
        self.process.stdin.write(b"\n")

    async def ends_well(self):
        words = await self.process.stderr.read()
        if await self.process.wait() or words:
            raise Crash(f"{self.name} ended with {self.process.returncode}: {words.decode()}")


class Listening:
    """The listeners of some sessions, in a process that is started again whenever it is killed."""

    def __init__(self, rig, name, sessions, history, seconds):
        self.name, self.process, self.spared = f"{rig.host} {name}", None, False
        self._rig, self._sessions, self._history, self._seconds = rig, sessions, history, seconds
        self._life = self._killed = None

    @classmethod
    def all_on(cls, rig, history, seconds):
        """A few are the real `natsbus watch`. The others share processes, to save memory and start-ups."""
        sessions = _sessions_of(rig)
        groups = {f"watch {number}": [session] for number, session in enumerate(sessions[:_WATCHES])}
        groups |= {f"listeners {number}": sessions[_WATCHES + number :: 3] for number in range(3)}
        return [cls(rig, name, group, history, seconds) for name, group in groups.items()]

    def kill(self):
        if self.process.returncode is None:
            self._killed = self._life
            self._history.write("killed", life=self._life)
            self.process.kill()

    async def keep(self):
        for number in count():
            self._life = f"{self.name}.{number}"
            self._history.write("born", life=self._life, sessions=self._sessions)
            self.process = process = await self._start()
            words, *_ = await asyncio.gather(process.stderr.read(), self._note_wakes(), self._note_start())
            found_no_bus = await process.wait() == Unreachable.exit_code
            self._history.write("ended", life=self._life)
            if b"Traceback" in words or not (found_no_bus or self._killed == self._life):
                raise Crash(f"{self._life} ended with {process.returncode}: {words.decode()}")
            await asyncio.sleep(1)

    async def _start(self):
        if len(self._sessions) > 1:
            return await self._rig.run_module("listeners", self._seconds, *self._sessions)
        options = ("--follow", "--json", "--wait", f"{self._seconds:.0f}s")
        # A watch that leaves a failed node grows once, by importing the library. One that is measured starts so.
        variables = DIRECT if self.spared else {}
        return await self._rig.spawn("watch", "--as", *self._sessions, *options, env=variables)

    async def _note_start(self):
        """On a loaded machine Python takes long to start, and that is not the bus's lateness."""
        while self.process.returncode is None:
            if await is_attached(self._history.path.parent, self._sessions[0], self.process.pid):
                self._history.write("listening", life=self._life)
                return
            await asyncio.sleep(0.5)

    async def _note_wakes(self):
        """What arrives in one piece counts as one hand-over. That may join two, but never splits one."""
        output = b""
        while piece := await self.process.stdout.read(1 << 20):
            output += piece
            if output.endswith(b"\n"):
                self._note(output)
                output = b""
        self._note(output)

    def _note(self, output):
        woken = defaultdict(list)
        for row in map(json.loads, output.split(b"\n")[:-1]):
            woken[row.get("session", self._sessions[0])].append(row["id"])
        for session, ids in woken.items():
            self._history.write("wake", session=session, life=self._life, ids=ids)
