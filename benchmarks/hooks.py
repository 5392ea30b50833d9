"""A hook with nothing to say against importing nats-py, and what an idle listener costs."""

import asyncio
import sys
from pathlib import Path

from benchmarks.harness import cpu_sec, medians, memory_mb, running_rig
from tests.clients import woken_by
from tests.rig import finished, until

KAI = "kai/noi-calendar"
IDLE_SEC = 60


async def measure(report):
    async with running_rig() as rig:

        def run(*args, **options):
            async def call():
                done = await finished(await rig.spawn(*args, **options), b"{}")
                assert (done.returncode, done.stdout, done.stderr) == (0, "", ""), done

            return call

        script = [Path(sys.executable).with_name("natsbus")]
        python, bare, prompt, stop = await medians(
            30,
            run("-c", "pass", program=[sys.executable]),
            run("-c", "import nats", program=[sys.executable]),
            run("hook", "prompt", program=script),
            run("hook", "stop", program=script),
        )
        for what, seconds in (("prompt", prompt), ("Stop", stop)):
            report.ratio(f"A {what} hook with nothing to say", seconds, '`python -c "import nats"`', bare, 1.3)
        report.ratio("The same prompt hook", prompt, "bare Python", python)

        alita, client = await rig.bus("alita/work-hub"), await rig.spawn(program=["cat"])
        listener = await rig.spawn("hook", "listen", "--as", KAI, env={"CLAUDE_PID": str(client.pid)})
        await until(lambda: woken_by(alita, KAI))
        await asyncio.sleep(1)
        before = cpu_sec(listener.pid)
        await asyncio.sleep(IDLE_SEC)
        report.figure("An idle listener's memory", memory_mb(listener.pid), "MB", 50)
        share = (cpu_sec(listener.pid) - before) / IDLE_SEC * 100
        report.figure("An idle listener's CPU", share, "% of a core", 0.1, digits=3)
