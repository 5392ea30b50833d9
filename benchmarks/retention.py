"""Whether disk use levels off under steady traffic, with an old open message at the start of the stream."""

import asyncio
import time
from contextlib import suppress

from benchmarks.harness import running_rig

SECONDS = 360
RETENTION_SEC = 5
PER_SEC = 10
TEXT = "x" * 40_000


async def measure(report):
    async with running_rig(retention_days=RETENTION_SEC / 86400) as rig:
        alita, kai = await rig.bus("alita/x"), await rig.bus("kai/x")
        await alita.send("vera/x", "never closed")
        sizes = []
        for _ in range(SECONDS):
            second = time.monotonic() + 1
            for _ in range(PER_SEC):
                await kai.close((await alita.send(kai.address, TEXT)).id)
            sizes.append(await asyncio.to_thread(disk_mb, rig.files.store))
            await asyncio.sleep(second - time.monotonic())
        sent = SECONDS * PER_SEC * len(TEXT) / 1e6
        for minutes in range(0, SECONDS // 60, 2):
            part = sizes[minutes * 60 : minutes * 60 + 120]
            report.figure(
                f"The store's peak in minutes {minutes} to {minutes + 2}, with {sent:.0f} MB of mail in all",
                max(part),
                "MB",
            )


def disk_mb(folder):
    total = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # removed meanwhile
            total += path.stat().st_size
    return total / 1e6
