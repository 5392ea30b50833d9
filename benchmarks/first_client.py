"""From starting `natsbus mcp` to its list of tools, for a node's first client and for later ones."""

import statistics

from benchmarks.harness import medians, running_rig, timed
from benchmarks.processes import SCRIPT, Server, bare_python
from tests.rig import until

NODES = 5


def client(rig):
    return Server(rig, [*SCRIPT, "mcp", "--as", "alita/x"])


async def on_a_new_node():
    """The times of its first client, of a later one, and of bare Python."""
    async with running_rig() as rig:
        server = client(rig)

        async def stop():
            if server.process.returncode is None:
                server.process.kill()
                await server.process.wait()

        await until(lambda: "loaded fastmcp" in rig.files.node_log.read_text())
        first = await timed(server.start)
        later, python = await medians(6, server.start, bare_python(rig), pause=stop)
        return first, later, python


async def measure(report):
    times = [await on_a_new_node() for _ in range(NODES)]
    first, later, python = map(statistics.median, zip(*times, strict=True))
    report.ratio("`natsbus mcp`, spawn to `tools/list`", later, "bare Python", python, 5)
    report.ratio("The same for a node's first client", first, "a later one", later)
    async with running_rig() as rig:
        at_once = await timed(client(rig).start)
    report.ratio("The same as soon as `up` returns, while the node loads fastmcp", at_once, "a later one", later)
