"""How many requests each call makes of the server, as a plain client there sees them. SHOW_REQUESTS=1 lists them."""

import asyncio
import os
from collections import defaultdict
from contextlib import asynccontextmanager

from benchmarks.harness import TEXT, running_rig
from tests.rig import line, until

ROUNDS = 3
SETTLE_SEC = 0.8
"""Longer than the pause after which the node looks at a change, so each step finds what the node made of the last."""
TARGETS = {"a wake": 5, "a close": 6, "a close that sends a task's result": 6}


class Counter:
    """A reply's subject names its connection. Every connection but the node's own is a caller's."""

    def __init__(self):
        self.callers = defaultdict(list)
        self.node = defaultdict(list)
        """For each kind of call, the requests of each round."""
        self._seen = []
        self._nodes_connection = None
        self._left_out = set()

    async def start(self, rig):
        """There is no caller yet, so only the node reacts to a plain client's message."""
        plain = await rig.plain()
        await plain.subscribe(">", cb=self._note)
        await plain.publish("bus.vera.x", TEXT.encode())
        await until(lambda: self._seen)
        await asyncio.sleep(SETTLE_SEC)
        (self._nodes_connection,) = {connection for connection, _ in self._seen}

    async def leave_out_present_callers(self):
        await asyncio.sleep(SETTLE_SEC)
        self._left_out = {connection for connection, _ in self._seen} - {self._nodes_connection}

    async def _note(self, message):
        if message.reply.startswith("_INBOX.") and message.reply.split(".")[1] not in self._left_out:
            query = message.data.decode() if message.subject.startswith("$JS.API.") else ""
            self._seen.append((message.reply.split(".")[1], f"{message.subject} {query}"))

    @asynccontextmanager
    async def during(self, what):
        """Count the requests of the block, and of whatever it sets off."""
        await asyncio.sleep(0.1)  # What went before reaches this client.
        self._seen.clear()
        yield
        await asyncio.sleep(SETTLE_SEC)
        nodes = self._nodes_connection
        self.callers[what].append([request for connection, request in self._seen if connection != nodes])
        self.node[what].append([request for connection, request in self._seen if connection == nodes])


class Commands:
    """The calls of a task's life, made as commands."""

    def __init__(self, rig, address):
        self.address = address
        self._rig = rig

    async def delegate(self, to):
        return (await self._run("send", "--to", to, "--type", "request", TEXT))["id"]

    async def read(self, id):
        await self._run("read", id)

    async def finish(self, id):
        return (await self._run("reply", id, TEXT, "--result"))["id"]

    async def close(self, id):
        return (await self._run("close", id))["wait"]

    async def _run(self, *arguments):
        return await self._rig.json(*arguments, "--as", self.address)


class Library:
    """The same through the library, where each session has a connection of its own."""

    def __init__(self, bus):
        self.address = bus.address
        self.read = bus.read
        self._bus = bus

    async def delegate(self, to):
        return (await self._bus.send(to, TEXT, type="request")).id

    async def finish(self, id):
        return (await self._bus.reply(id, TEXT, status="done")).id

    async def close(self, id):
        return (await self._bus.close(id)).wait


async def life(counter, delegator, executor):
    async with counter.during("send"):
        delegation = await delegator.delegate(executor.address)
    async with counter.during("read"):
        await executor.read(delegation)
    async with counter.during("reply"):
        result = await executor.finish(delegation)
    async with counter.during("read the result"):
        await delegator.read(result)
    async with counter.during("close the result"):
        assert await delegator.close(result) == "closed"


def middle(rounds):
    return sorted(rounds, key=len)[len(rounds) // 2]


def show(what, requests):
    if os.environ.get("SHOW_REQUESTS"):
        print(f"  {what}:", *requests, sep="\n    ")


async def lives(report, way):
    async with running_rig() as rig:
        counter = Counter()
        await counter.start(rig)
        buses = [await rig.bus(address) for address in ("alita/x", "kai/x")]
        parties = [Library(bus) if way == "the library" else Commands(rig, bus.address) for bus in buses]
        for _ in range(ROUNDS):
            await life(counter, *parties)
    steps = {step: middle(rounds) for step, rounds in counter.callers.items()}
    counts = [len(requests) for requests in steps.values()]
    whole = f"a task's life through {way} ({' + '.join(map(str, counts))})"
    report.figure(f"Server requests for {whole}", sum(counts), "", 20)
    report.figure("Of those, for closing its result", counts[-1], "", 8)
    report.figure("The node's own requests meanwhile", sum(len(middle(own)) for own in counter.node.values()), "")
    for step, requests in steps.items():
        show(step, requests)
        show(f"the node after {step}", middle(counter.node[step]))


async def other_calls(rig, counter):
    """Commands, whose other party uses the library and is not counted."""
    alita, kai = await rig.bus("alita/library"), await rig.bus("kai/x")
    await counter.leave_out_present_callers()

    async def command(what, *arguments, **options):
        async with counter.during(what):
            return await rig.cli(*arguments, "--as", kai.address, **options)

    for _ in range(ROUNDS):
        await command("a send", "send", "--to", alita.address, TEXT)
        notice = await alita.send(kai.address, TEXT)
        await command("`inbox` with new mail", "inbox")
        await command("a read", "read", notice.id)
        await command("a close", "close", notice.id)
        await command("a prompt hook with nothing to say", "hook", "prompt", stdin=b"{}")

        async with counter.during("arming a listener"):
            listener = await rig.watch(kai, "--follow")
        async with counter.during("a wake"):
            task = await alita.send(kai.address, TEXT, type="request", kind="delegation")
            await line(listener)
        listener.terminate()
        await listener.wait()
        await rig.cli("read", task.id, "--as", kai.address)
        await command("a close that sends a task's result", "close", task.id, "--note", "done")
        question = await alita.send(kai.address, TEXT, type="question")
        await rig.cli("read", question.id, "--as", kai.address)
        await command("a reply", "reply", question.id, TEXT)


async def measure(report):
    await lives(report, "the library")
    await lives(report, "commands")
    async with running_rig(wake_cap=10_000) as rig:
        counter = Counter()
        await counter.start(rig)
        await other_calls(rig, counter)
    for what, rounds in counter.callers.items():
        report.figure(f"Server requests for {what}", len(middle(rounds)), "", TARGETS.get(what))
        show(what, middle(rounds))
