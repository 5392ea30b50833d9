"""Whether a call costs the same with 5,000 open notices as with 50. Each backlog has a node of its own."""

from collections import deque
from functools import partial

from benchmarks.harness import TEXT, medians, running_rig
from benchmarks.processes import claude_variables, hook, run
from natsbus.bus.concurrency import each

KAI = "kai/x"
FEW, MANY = 50, 5000
EVENTS = ("session-start", "prompt", "tool", "permission", "stop", "interrupt", "session-end")


class Backlog:
    def __init__(self, rig, size):
        self._rig = rig
        self._size = size
        self._open = deque()

    async def start(self):
        self._alita = await self._rig.bus("alita/x")
        self._kai = await self._rig.bus(KAI)
        self._variables = await claude_variables(self._rig)
        await self.top_up()
        assert (await self._kai.inbox(limit=1)).count == self._size

    async def top_up(self):
        sent = await each(lambda _: self._alita.send(KAI, TEXT), range(self._size - len(self._open)))
        self._open.extend(one.id for one in sent)

    async def read_and_close(self):
        oldest = self._open.popleft()
        await self._kai.read(oldest)
        await self._kai.close(oldest)

    async def read_and_close_by_command(self):
        oldest = self._open.popleft()
        await run(self._rig, "read", oldest, "--as", KAI)()
        await run(self._rig, "close", oldest, "--as", KAI)()

    def hook(self, event):
        return hook(self._rig, self._variables, event, "--as", KAI)


async def measure(report):
    async with running_rig() as one, running_rig() as other:
        backlogs = (Backlog(one, FEW), Backlog(other, MANY))
        for backlog in backlogs:
            await backlog.start()

        async def top_up():
            for backlog in backlogs:
                await backlog.top_up()

        async def replace_one():
            for backlog in backlogs:
                await backlog.read_and_close()
            await top_up()

        def compare(what, few, many):
            report.ratio(f"{what}, with {MANY:,} open notices", many, f"with {FEW}", few, 1.5)

        for way, rounds, call in (
            ("the library", 200, Backlog.read_and_close),
            ("commands", 30, Backlog.read_and_close_by_command),
        ):
            times = await medians(rounds, *(partial(call, backlog) for backlog in backlogs), pause=top_up)
            compare(f"Reading and closing one message through {way}", *times)

        # Each round is a client's whole life, and each hook finds a new notice.
        hooks = [backlog.hook(event) for event in EVENTS for backlog in backlogs]
        times = await medians(20, *hooks, pause=replace_one)
        for event, few, many in zip(EVENTS, times[::2], times[1::2], strict=True):
            compare(f"The `{event}` hook", few, many)
