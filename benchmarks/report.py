"""The report of a night, with and without a long history before it."""

import asyncio
import time

from benchmarks.harness import TEXT, medians, running_rig
from natsbus.bus.concurrency import each
from natsbus.core import times
from tests.tasks import checked_result, delegate

NIGHT = 200
OLDER = 10_000
ROUNDS = 10
DETAILS = {"base": "a" * 40, "commit": "b" * 40, "commits": 1, "changed": ["sync.py"], "landed": "night"}


async def night_after(rig, older):
    """Fill a bus, and give its delegator and the time at which the night began."""
    lead = await rig.bus("alita/lead")
    worker = await rig.bus("kai/worker")

    async def work(close):
        task = await delegate(lead, worker, TEXT)
        result = await checked_result(worker, task, TEXT, DETAILS)
        if close:
            await lead.close(result.id)

    await each(work, [True] * older)
    while await lead.session.host.tasks.unfinished():  # The node shelves them.
        await asyncio.sleep(0.5)
    evening = times.stamp(time.time())
    await each(work, [number % 2 for number in range(NIGHT)])
    assert len((await lead.report(evening)).landed) == NIGHT
    assert (await lead.tasks()).count == older + NIGHT
    return lead, evening


async def measure(report):
    async with running_rig() as young, running_rig() as old:
        young_lead, young_evening = await night_after(young, 0)
        old_lead, old_evening = await night_after(old, OLDER)
        history = f"{NIGHT} tasks after {OLDER:,} older ones"
        pairs = {
            "`Bus.report`": (lambda: old_lead.report(old_evening), lambda: young_lead.report(young_evening)),
            "`Bus.tasks`": (old_lead.tasks, young_lead.tasks),
        }
        for what, calls in pairs.items():
            with_history, without = await medians(ROUNDS, *calls)
            report.ratio(f"{what}, {history}", with_history, "no older ones", without, 1.5)
        (command,) = await medians(ROUNDS, lambda: old.cli("report", "--since", old_evening))
        report.figure(f"`natsbus report`, {history}", command, "s", 1, digits=2)
