"""Against hcom, a command-line bus on SQLite. It needs the `peer` extra: pip install -e ".[peer]"."""

import asyncio
import statistics
import sys
import time
from pathlib import Path

from benchmarks.harness import TEXT, running_rig
from benchmarks.processes import SCRIPT
from tests.rig import finished, line

HCOM = Path(sys.executable).with_name("hcom")
ROUNDS = 20


async def measure(report):
    if not HCOM.exists():
        return
    async with running_rig(wake_cap=10_000) as rig:
        (flags := rig.cwd / "hcom/.tmp/flags").mkdir(parents=True)
        (flags / "update_check").touch()  # keeps it offline
        theirs = {"program": [HCOM], "env": {"HCOM_DIR": str(rig.cwd / "hcom"), "HCOM_RELAY_ENABLED": "0"}}
        for name in ("alice", "bob"):
            await rig.cli("start", "--as", name, **theirs)
        alita, kai = await rig.bus("alita/x"), await rig.bus("kai/x")

        async def their_listener():
            return await rig.spawn("listen", "--name", "bob", "--timeout", "10", "--json", **theirs)

        ways = {
            "hcom": (their_listener, lambda: rig.cli("send", "@bob", "--name", "alice", "--", TEXT, **theirs)),
            "library": (lambda: rig.watch(kai), lambda: alita.send(kai.address, TEXT, type="question")),
            "command": (
                lambda: rig.watch(kai),
                lambda: rig.cli("send", "--to", kai.address, "--type", "question", TEXT, program=SCRIPT),
            ),
        }
        wakes = {way: [] for way in ways}
        for _ in range(ROUNDS):
            for way, (listen, send) in ways.items():
                listener = await listen()
                await asyncio.sleep(0.3)  # hcom does not say when it has begun to listen
                began, sending = time.perf_counter(), asyncio.create_task(send())
                assert "clock change" in await line(listener)
                wakes[way].append(time.perf_counter() - began)
                await asyncio.gather(sending, finished(listener))
        hcom, library, command = map(statistics.median, wakes.values())
        report.ratio("From a library send to a listener's line", library, "`hcom send`", hcom, 1)
        report.ratio("From starting `natsbus send` to a listener's line", command, "`hcom send`", hcom)
