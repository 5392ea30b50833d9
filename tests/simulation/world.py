"""The hosts, their links and their clocks."""

import json
import tempfile
from collections import defaultdict
from functools import cache
from pathlib import Path
from random import Random
from types import SimpleNamespace

from natsbus.bus.host import Host
from natsbus.bus.monitor.monitor import Monitor
from natsbus.core import records, wire
from natsbus.core.address import Site
from natsbus.core.links import Contact, Contacts, Report
from natsbus.home.clock import Clock
from natsbus.home.folder import Home
from natsbus.home.surroundings import this_process
from tests.simulation.memory import Log, MemoryStore
from tests.simulation.processes import Crash, Loop, Process

HUB = "laptop"
HOSTS = (HUB, "mini", "studio")
AGENTS = ("alita", "kai", "vera", "shop")
STALL_SEC = 60
COPIED = {"mail": "mail.*.*.{}.>"} | {
    name: f"$KV.{name}.{{}}.>" for name in ("bus_marks", "bus_waits", "bus_presence", "bus_reports")
}


@cache
def _folder():
    """One home serves every host of every history, since nothing is written to it."""
    folder = tempfile.TemporaryDirectory()
    roster = {"agents": {agent: {} for agent in AGENTS}, "hosts": {host: {} for host in HOSTS}}
    (Path(folder.name) / "AGENT_MAP.json").write_text(json.dumps(roster))
    settings = f"stall_min = {STALL_SEC / 60}\ngone_grace_sec = 10\nsession_ttl_min = 1e6\n[dispatch.allow.shop]\n"
    (Path(folder.name) / "config.toml").write_text(settings)
    return folder


@cache
def _home(name):
    home = Home(this_process()._replace(folder=None, variables={}), _folder().name)
    roster = home.roster()
    home.roster = lambda: roster
    return home


class SimulatedClock(Clock):
    def __init__(self, world):
        self.offset = 0.0
        self.woke_at = 0.0
        self.awake_sec = 0.0
        self.past_sleeps = ()
        self._world = world

    def now(self):
        return self._world.time + self.offset

    def awake(self):
        return self.awake_sec

    def sleeps(self):
        return self.past_sleeps


class Machine:
    def __init__(self, world, name):
        self.name = name
        self.clock = SimulatedClock(world)
        self.logs = defaultdict(lambda: Log(self.clock.now))
        self.site = Site(name, HUB, linked=True)
        self.mail = []
        self.logs["mail"].on_write = lambda stored: self.mail.append(wire.decode(stored, self.site))
        self.is_cut = False
        self.asleep_since = None
        self.is_looking = False
        self.dispatches = world.random.random() < 0.8
        self.home = _home(name)
        self.home.dispatcher = SimpleNamespace(held=lambda: self.dispatches)
        self.contacts = {}
        self.cursors = defaultdict(int)
        self._world = world
        self._processes = {}
        self._monitor = None
        self.put("bus_reports", f"{name}.report", Report(dispatching=self.dispatches))

    @property
    def is_linked(self):
        return not self.is_cut and self.asleep_since is None

    def put(self, bucket, key, record):
        data = records.compact_json(records.dump(record)).encode()
        self.logs[bucket].write(f"$KV.{bucket}.{key}", data, {"Nats-Rollup": "sub"})

    def process(self, role):
        """The process of that role and its `Host`. One that has died is started afresh, with nothing in memory."""
        if role not in self._processes or self._processes[role][0].is_dead:
            process = Process(self._world, self)
            store = MemoryStore(self.name, HUB, self.logs, process)
            self._processes[role] = process, Host(self.home, store, self.clock)
        return self._processes[role]

    async def look(self, writes_left=None):
        process, host = self.process("node")
        if self._monitor is None or self._monitor[0] is not host:
            self._monitor = host, Monitor(host)
        process.writes_left = writes_left
        self.is_looking = True
        try:
            await self._monitor[1].look()
        finally:
            self.is_looking = False


class World:
    def __init__(self, seed, loop: Loop, tell):
        self.random = Random(seed)
        self.loop = loop
        self.tell = tell
        self.time = 2e9
        self.writes = 0
        self.pausing = 0.0
        """How often a request lets other processes go first."""
        self.paused = []
        self.machines = {name: Machine(self, name) for name in HOSTS}
        self._running = []
        self._note_contacts()

    def start(self, work):
        self._running.append(self.loop.create_task(_until_killed(work)))
        self._run_ready()

    def run(self, work):
        """Run something to its end at once, and give its result."""
        pausing, self.pausing = self.pausing, 0
        task = self.loop.create_task(work)
        self.loop.run_ready()
        self.pausing = pausing
        return task.result()

    def resume_one(self):
        awake = [pair for pair in self.paused if pair[0].machine.asleep_since is None]
        if awake:
            pair = self.random.choice(awake)
            self.paused.remove(pair)
            pair[1].set_result(None)
            self._run_ready()
        return bool(awake)

    def _run_ready(self):
        self.time += 0.002
        self.loop.run_ready()
        for task in [task for task in self._running if task.done()]:
            self._running.remove(task)
            task.result()

    def copy(self, to, stream, origin, most=None):
        """Let a host copy some of one origin's writes. Streams and origins overtake each other, as sources do."""
        target = self.machines[to]
        source = self.machines[origin if to == HUB else HUB]
        log = source.logs[stream]
        cursor = target.cursors[stream, origin]
        if to == origin or cursor == log.last_seq or not (target.is_linked and source.is_linked):
            return
        waiting = log.matching(COPIED[stream].format(origin), cursor)
        for stored in waiting[:most]:
            headers = {"Nats-Msg-Id": stored.subject} if stream == "mail" else {"Nats-Rollup": "sub"}
            target.logs[stream].write(stored.subject, stored.data, headers)
            self.writes += 1
        target.cursors[stream, origin] = waiting[most - 1].seq if most and len(waiting) > most else log.last_seq

    def copy_all(self):
        for to in HOSTS:
            for stream in COPIED:
                for origin in HOSTS:
                    self.copy(to, stream, origin)

    def pass_time(self, seconds):
        self.time += seconds
        for machine in self.machines.values():
            if machine.asleep_since is None:
                machine.clock.awake_sec += seconds
        self._note_contacts()

    def cut(self, machine, is_cut):
        machine.is_cut = is_cut
        self._note_contacts()

    def sleep(self, machine, is_asleep):
        clock = machine.clock
        if is_asleep and machine.asleep_since is None:
            machine.asleep_since = clock.now()
        elif not is_asleep and machine.asleep_since is not None:
            clock.past_sleeps += ((machine.asleep_since, clock.now()),)
            clock.woke_at = clock.awake_sec
            machine.asleep_since = None
        self._note_contacts()

    def step_clock(self, machine, seconds):
        machine.clock.offset += seconds
        self._note_contacts()

    def _note_contacts(self):
        hub = self.machines[HUB]
        for machine in self.machines.values():
            now = machine.clock.now()
            for other in self.machines.values():
                if other is not machine:
                    contact = Contact(other.name, True, now, machine.clock.offset - other.clock.offset)
                    if not (machine.is_linked and other.is_linked and hub.is_linked):
                        contact = contact._replace(last_seen=machine.contacts[other.name].last_seen).lost(now)
                    machine.contacts[other.name] = contact
            machine.put("bus_state", "contacts", Contacts(tuple(machine.contacts.values())))


async def _until_killed(work):
    try:
        await work
    except Crash:
        return
