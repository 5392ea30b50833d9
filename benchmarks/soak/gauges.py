"""Memory, descriptors and consumers, as seen from outside."""

import asyncio
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import nats

from benchmarks.soak.stores import jetstream


def _output(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=60).stdout.splitlines()


def _descriptors(pid):
    if sys.platform == "darwin":
        return sum(line[1:].isdigit() for line in _output("lsof", "-F", "f", "-p", str(pid)) if line.startswith("f"))
    with suppress(OSError):
        return len(list(Path(f"/proc/{pid}/fd").iterdir()))
    return 0


def _measure(history, names):
    for line in _output("ps", "-o", "pid=", "-o", "rss=", "-p", ",".join(map(str, names))):
        pid, kilobytes = map(int, line.split())
        for what, value in (("memory", kilobytes // 1024), ("descriptors", _descriptors(pid))):
            if value:  # else it has just been killed
                history.write("gauge", of=names[pid], pid=pid, what=what, value=value)


def _started_node(rig):
    """A node grows while it loads fastmcp, so its series begins after that."""
    pid = rig.files.node.pid()
    return pid if f"loaded fastmcp pid={pid}\n" in rig.files.node_log.read_text() else None


async def read_gauges(folder, history, rigs, programs):
    names = {program.process.pid: program.name for program in programs}
    for rig in rigs:
        names |= {_started_node(rig): f"{rig.host} node", rig.files.server.pid(): f"{rig.host} server"}
    await asyncio.to_thread(_measure, history, {pid: name for pid, name in names.items() if pid})
    for rig in rigs:
        with suppress(OSError, nats.errors.Error):  # it is down or paused
            async with jetstream(folder, rig.host, timeout=0.5) as js:
                consumers = (await js.account_info()).consumers
            # They outlive their server, so all its lives are one series.
            history.write("gauge", of=f"{rig.host} server", pid=0, what="consumers", value=consumers)
