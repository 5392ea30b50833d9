"""Commits across a link: how soon a small one is there, and what a large one costs the mail and the nodes."""

import asyncio
import os
import statistics
import time
from functools import partial

from benchmarks.harness import memory_mb, running_rig
from natsbus.core import times
from tests.clones import head, in_, two_clones
from tests.hosts import another_host, link
from tests.landing import result_of
from tests.repositories import commit, git

ROUNDS = 7
FILES = 10_000
LARGE_MB = 250
SLOW_MB = 3
SLOW_BYTES_PER_SEC = 250_000


async def measure(report):
    async with running_rig() as hub:
        pair = await link(hub, await another_host(hub, "mini"))
        laptop, mini = await two_clones(pair.hub, pair.mini, _fill)
        there, back = zip(*[await _small(laptop, mini, number) for number in range(ROUNDS)], strict=True)
        report.figure("A small commit is in the mini's clone, after its task", statistics.median(there), "ms", 1000)
        report.figure("A result is shown with its branch, after it was stored", statistics.median(back), "ms", 1000)

        seconds, delay, growth = await _large(pair, laptop, mini, LARGE_MB)
        report.figure(f"{LARGE_MB} MB on loopback", seconds, "s")
        report.figure("The longest that a notice took meanwhile", delay * 1000, "ms")
        report.figure("The most that a node's memory grew meanwhile", growth, "MB")
        pair.relay.bytes_per_sec = SLOW_BYTES_PER_SEC
        seconds, delay, _ = await _large(pair, laptop, mini, SLOW_MB)
        report.ratio(f"{SLOW_MB} MB at 2 Mbit/s", seconds, "the wire alone", SLOW_MB * 2**20 / SLOW_BYTES_PER_SEC)
        report.figure("The longest that a notice took meanwhile", delay * 1000, "ms")


def _fill(root):
    for number in range(FILES):
        file = root / f"folder-{number % 100}" / f"file-{number}.txt"
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"{number}\n")
    git(root, "add", "--all")
    git(root, "commit", "--quiet", "--message", "Fill")


async def _when(condition):
    while not await condition():
        await asyncio.sleep(0.02)
    return time.time()


async def _arrived(clone, sha):
    return await asyncio.to_thread(in_(clone.root).commit_of, sha)


async def _small(laptop, mini, number):
    """Both times start at the stamp of the message, which is before it is stored."""
    commit(laptop.root, "note.txt", str(number))
    sha = head(laptop.root)
    arrival = asyncio.create_task(_when(lambda: _arrived(mini, sha)))
    sent = await laptop.send("shop@mini", "echo more >> note.txt")
    result = await result_of(laptop.bus, sent)
    shown = time.time()
    delegation = await laptop.bus.read(sent.id)
    return (await arrival - _stamp(delegation)) * 1000, (shown - _stamp(result)) * 1000


def _stamp(message):
    return times.unstamp(str(message.ts))


async def _large(pair, laptop, mini, megabytes):
    with (laptop.root / f"large-{megabytes}").open("wb") as file:
        for _ in range(megabytes):
            file.write(os.urandom(2**20))
    git(laptop.root, "add", "--all")
    git(laptop.root, "commit", "--quiet", "--message", "Large")
    sha = head(laptop.root)
    reader = await pair.mini.bus("kai/reader")
    nodes = [rig.home.node.pid() for rig in (pair.hub, pair.mini)]
    before = [memory_mb(pid) for pid in nodes]
    delay = growth = 0
    began = time.time()
    sending = asyncio.create_task(laptop.send("shop@mini", "true"))
    while not await _arrived(mini, sha):
        sent_at = time.time()
        notice = await laptop.bus.send(reader.address, "small", allow_unknown=True)
        delay = max(delay, await _when(partial(reader.session.host.mail.find, notice.id)) - sent_at)
        growth = max(growth, *(memory_mb(pid) - first for pid, first in zip(nodes, before, strict=True)))
        await asyncio.sleep(0.3)
    seconds = time.time() - began
    await result_of(laptop.bus, await sending)
    return seconds, delay, growth
