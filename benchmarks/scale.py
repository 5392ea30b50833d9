"""Whether cost follows the job and not the history. Each figure compares a large store with a small one."""

import json
import time
from contextlib import AsyncExitStack

from benchmarks.harness import TEXT, medians, running_rig
from natsbus import Bus
from natsbus.bus.concurrency import each
from natsbus.bus.host import Host
from natsbus.bus.session import Session
from natsbus.core import ids, records, times, wire
from natsbus.core.address import Address, Site
from natsbus.core.mark import Mark
from natsbus.core.message import Envelope
from natsbus.home.surroundings import this_process
from natsbus.node import archive
from natsbus.server.binary import find_server


async def history(count):
    """Closed mail to ten sessions, the measured one among them, in threads of four."""
    now = time.time()
    for seq in range(1, count + 1):
        thread, to = ids.digest(f"thread {seq // 4}", 10), Address("kai", f"s{seq // 4 % 10}")
        message = Envelope(ids.message_id(str(seq), thread), Address("alita", "x"), to, TEXT, times.stamp(now), thread)
        yield archive.Record(wire.subject(message, "laptop"), json.dumps(message.fields()), seq)
        mark = json.dumps(records.dump(Mark(seq).with_close("done", now)))
        yield archive.Record(f"$KV.bus_marks.laptop.{to.key}.{message.id}", mark)


async def with_history(stack, count):
    rig = await stack.enter_async_context(running_rig())
    await rig.down()
    async with archive.scratch_server(
        rig.files, find_server(this_process(), print), rig.files.store, empty=True
    ) as store:
        await archive.load(store, Site("laptop", "laptop"), history(count))
    await rig.up()
    alita, kai = await rig.bus("alita/x"), await rig.bus("kai/s1")
    for _ in range(5):
        await alita.send(kai.address, TEXT)
    await kai.status()  # the first look folds the history once, as the node does while it grows
    await kai.inbox()
    thread = ids.digest("thread 101", 10)
    old = ids.message_id("405", thread)

    def cold(call):
        """On a new connection, which remembers nothing, as for each command."""

        async def once():
            async with Host.open(rig.home) as host:
                await call(Bus(Session(host, kai.session.me)))

        return once

    calls = (
        lambda bus: bus.inbox(),
        lambda bus: bus.read(old),
        lambda bus: bus.thread(thread),
        lambda bus: bus.status(),
    )
    return list(map(cold, calls))


async def with_sessions(stack, count):
    rig = await stack.enter_async_context(running_rig())
    alita = await rig.bus("alita/x")

    async def add(number):
        await Session(alita.session.host, Address("kai", f"s{number}")).arrive()
        await alita.send(f"kai/s{number}", TEXT)

    await each(add, range(count))
    return alita.status


async def measure(report):
    async with AsyncExitStack() as stack:
        small, large = await with_history(stack, 2000), await with_history(stack, 200_000)
        for what, *calls in zip(("inbox", "read", "thread", "status"), small, large, strict=True):
            few, many = await medians(200, *calls)
            report.ratio(f"`{what}` with 200,000 messages of history", many, "2,000", few, 1.3)
    async with AsyncExitStack() as stack:
        few, many = await medians(50, await with_sessions(stack, 100), await with_sessions(stack, 1000))
        report.ratio("`status` with 1,000 sessions", many, "100", few, 10)
