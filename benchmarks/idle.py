"""What an idle listener costs."""

import asyncio

from benchmarks.harness import cpu_sec, memory_mb, running_rig
from benchmarks.processes import claude_variables
from natsbus.clients.setup.entries import HOOK_PROGRAM
from tests.clients import woken_by
from tests.rig import until

KAI = "kai/noi-calendar"
IDLE_SEC = 60


async def measure(report):
    async with running_rig() as rig:
        alita = await rig.bus("alita/work-hub")
        listener = await rig.spawn("hook", "listen", "--as", KAI, program=HOOK_PROGRAM, env=await claude_variables(rig))
        listener.stdin.close()
        await until(lambda: woken_by(alita, KAI))
        await asyncio.sleep(1)
        before = cpu_sec(listener.pid)
        await asyncio.sleep(IDLE_SEC)
        report.figure("An idle listener's memory", memory_mb(listener.pid), "MB", 15)
        share = (cpu_sec(listener.pid) - before) / IDLE_SEC * 100
        report.figure("An idle listener's CPU", share, "% of a core", 0.1, digits=3)
