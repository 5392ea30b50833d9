"""A hook with nothing to say, and what an idle listener costs."""

import asyncio
import json

from benchmarks.harness import cpu_sec, medians, memory_mb, running_rig
from benchmarks.processes import bare_python, run
from natsbus.clients.setup.entries import HOOK_PROGRAM
from tests.clients import woken_by
from tests.rig import until

KAI = "kai/noi-calendar"
IDLE_SEC = 60


async def measure(report):
    async with running_rig() as rig:
        client = await rig.spawn(program=["cat"])
        variables = {"CLAUDECODE": "1", "CLAUDE_PID": str(client.pid), "CLAUDE_PROJECT_DIR": str(rig.cwd)}
        payload = json.dumps({"session_id": "6f1c2a90", "cwd": str(rig.cwd), "tool_calls": []}).encode()
        await run(rig, "hook", "session-start", stdin=payload, env=variables)()
        hooks = {
            event: run(rig, "hook", event, program=HOOK_PROGRAM, stdin=payload, silent=True, env=variables)
            for event in ("prompt", "tool", "stop")
        }
        python, *times = await medians(100, bare_python(rig), *hooks.values())
        for event, seconds in zip(hooks, times, strict=True):
            report.ratio(f"A `{event}` hook with nothing to say", seconds, "bare Python", python, 1.3)
        await idle_listener(report, rig, variables)


async def idle_listener(report, rig, variables):
    alita = await rig.bus("alita/work-hub")
    listener = await rig.spawn("hook", "listen", "--as", KAI, program=HOOK_PROGRAM, env=variables)
    listener.stdin.close()
    await until(lambda: woken_by(alita, KAI))
    await asyncio.sleep(1)
    before = cpu_sec(listener.pid)
    await asyncio.sleep(IDLE_SEC)
    report.figure("An idle listener's memory", memory_mb(listener.pid), "MB", 15)
    share = (cpu_sec(listener.pid) - before) / IDLE_SEC * 100
    report.figure("An idle listener's CPU", share, "% of a core", 0.1, digits=3)
