"""Timing two things in turns, so that the machine's moods fall on both alike."""

import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

from tests.rig import Rig

TEXT = "Events slip by an hour after the clock change; see sync.py, and tell me when it is fixed."
EMPTY_SERVER = """
import os
os.environ["FASTMCP_CHECK_FOR_UPDATES"] = "off"
from fastmcp import FastMCP
server = FastMCP("empty")
@server.tool(output_schema=None)
async def nothing() -> str:
    return "none"
"""


class Report:
    """Prints the rows of a Markdown table."""

    def __init__(self):
        print("| What | Measured | Against | Result | Target |\n|---|---|---|---|---|")

    def ratio(self, what, seconds, against, base_seconds, target=None):
        ratio = seconds / base_seconds
        self.row(what, _ms(seconds), f"{against}, {_ms(base_seconds)}", ratio, target, "{:.2f}x", "{:g}x")

    def figure(self, what, value, unit, target=None, digits=0):
        self.row(what, "", "", value, target, f"{{:,.{digits}f}} {unit}", f"{{:,g}} {unit}")

    def row(self, what, measured, against, value, most, shown, shown_target):
        target = "" if most is None else shown_target.format(most) + ("" if value <= most else ", **missed**")
        print(f"| {what} | {measured} | {against} | {shown.format(value)} | {target} |", flush=True)


def _ms(seconds):
    return f"{seconds * 1000:,.{2 if seconds < 0.01 else 0}f} ms"


@asynccontextmanager
async def running_rig(**settings):
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(Path(folder))
        try:
            rig.configure(**settings)
            yield await rig.up()
        finally:
            await rig.close()


async def timed(call):
    began = time.perf_counter()
    await call()
    return time.perf_counter() - began


async def samples(rounds, *calls, pause=None):
    """Each call's times, after a tenth as many rounds of warming up. `pause` is awaited before each, untimed."""
    times = [[] for _ in calls]
    warm = max(rounds // 10, 1)
    for _ in range(warm + rounds):
        for call, own in zip(calls, times, strict=True):
            if pause:
                await pause()
            own.append(await timed(call))
    return [own[warm:] for own in times]


async def medians(rounds, *calls, pause=None):
    return [statistics.median(times) for times in await samples(rounds, *calls, pause=pause)]


async def bare_stream(rig):
    """JetStream of a plain nats-py client on the same server, with a stream that syncs each write like ours."""
    client = await rig.plain()
    jetstream = client.jetstream()
    await jetstream.add_stream(name="BARE", subjects=["bare.>"])
    return client, jetstream


def _ps(field, pid):
    return subprocess.run(["ps", "-o", f"{field}=", "-p", str(pid)], capture_output=True, text=True, check=True).stdout


def memory_mb(pid):
    return int(_ps("rss", pid)) / 1024


def cpu_sec(pid):
    if sys.platform == "linux":  # its ps counts only whole seconds
        return sum(int(task.read_text().split()[0]) for task in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9
    minutes, seconds = _ps("time", pid).split(":")
    return int(minutes) * 60 + float(seconds)
