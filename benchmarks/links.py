"""A wake across a link, and how soon queued mail arrives when the link is back."""

import asyncio
import os
import time

from benchmarks.harness import TEXT, medians, running_rig
from benchmarks.waking import settle, wake
from natsbus.links import pairing
from tests.hosts import another_host, link, until_contact, up
from tests.rig import free_port, until

OUTAGES = [float(seconds) for seconds in os.environ.get("OUTAGES", "5 60 300").split()]


async def measure(report):
    async with running_rig(wake_cap=10_000) as hub:
        mini = await another_host(hub, "mini", wake_cap=10_000)
        address, invite = f"127.0.0.1:{free_port()}", hub.cwd / "invite"
        await asyncio.to_thread(pairing.add, hub.home, up, "mini", address, None, invite)
        await asyncio.to_thread(pairing.join, mini.home, up, invite, address)
        await until_contact(hub, "mini")
        alita = await hub.bus("alita/work-hub")
        near, far = [await wake(rig, alita, await rig.bus("kai/noi-calendar")) for rig in (hub, mini)]
        local, across = await medians(150, near, far, pause=settle)
        report.ratio("A wake across the link", across, "a local wake", local, 2)
    for seconds, taken in zip(OUTAGES, await asyncio.gather(*map(catch_up, OUTAGES)), strict=True):
        report.figure(f"1,000 queued messages delivered after an outage of {seconds:g} s", taken, "s", 3, digits=1)


async def catch_up(seconds):
    async with running_rig() as hub:
        pair = await link(hub, await another_host(hub, "mini"))
        alita, kai = await hub.bus("alita/work-hub"), await pair.mini.bus("kai/crewmoor")
        pair.relay.cut()
        outage = asyncio.create_task(asyncio.sleep(seconds))
        for _ in range(1000):
            await alita.send(kai.address, TEXT)
        await outage

        async def delivered():
            return (await kai.inbox(limit=1)).count == 1000

        began = time.perf_counter()
        await pair.relay.open()
        await until(delivered, 120)
        return time.perf_counter() - began
