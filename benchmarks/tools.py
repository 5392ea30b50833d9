"""`natsbus mcp` against a fastmcp server whose one tool does nothing, both over raw stdio."""

import json
import statistics
import sys

from benchmarks.harness import EMPTY_SERVER, TEXT, memory_mb, running_rig, samples
from benchmarks.processes import SCRIPT, Server

EMPTY = [sys.executable, "-c", EMPTY_SERVER + "server.run(show_banner=False, log_level='ERROR')"]
CLIENTS = 15


async def many_clients(report):
    """Each client has a server that has been used, and a listener."""
    async with running_rig() as rig:
        pids = list(rig.files.pids().values())
        for number in range(CLIENTS):
            bus = await rig.bus(f"kai/s{number}")
            server = Server(rig, [*SCRIPT, "mcp", "--as", bus.address])
            await server.start()
            await server.call("bus_send", to="vera/x", summary=TEXT, kind="notice")()
            await server.call("bus_inbox")()
            pids += [server.process.pid, (await rig.watch(bus, program=SCRIPT)).pid]
        report.figure(f"{CLIENTS} connected clients with the node and the server", sum(map(memory_mb, pids)), "MB", 600)


async def measure(report):
    await many_clients(report)
    async with running_rig() as rig:
        empty, sender, reader = (
            Server(rig, program)
            for program in (EMPTY, [*SCRIPT, "mcp", "--as", "alita/x"], [*SCRIPT, "mcp", "--as", "kai/x"])
        )

        await sender.start()
        await empty.start()
        await reader.start()
        alita, _ = await rig.bus("alita/library"), await rig.bus("vera/x")
        for _ in range(5):
            await alita.send("kai/x", TEXT)
        no_op, *calls = await samples(
            1000,
            empty.call("nothing"),
            sender.call("bus_send", to="vera/x", summary=TEXT, kind="notice"),
            reader.call("bus_inbox"),
        )
        for what, times in zip(("`bus_send`", "`bus_inbox` with 5 open"), calls, strict=True):
            for name, index, target in (("p50", 49, 1.6), ("p99", 98, 3)):
                ours, bare = (statistics.quantiles(own, n=100)[index] for own in (times, no_op))
                report.ratio(f"{what}, {name}", ours, "a no-op tool", bare, target)
        report.figure("`natsbus mcp`, memory", memory_mb(sender.process.pid), "MB", 15)
        size = len(json.dumps(sender.tools, separators=(",", ":")))
        report.figure(f"`tools/list` of the {len(sender.tools['tools'])} `bus` tools", size, "bytes", 8000)
