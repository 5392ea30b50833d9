"""One soak: set up, work under faults, mend, let the sessions finish, and collect the evidence."""

import asyncio
import math
import time
import traceback

from benchmarks.soak import cast
from benchmarks.soak.checker import CURABLE, check
from benchmarks.soak.evidence import Evidence
from benchmarks.soak.faults import PATIENCE_SEC, Faults
from benchmarks.soak.gauges import read_gauges
from benchmarks.soak.history import History
from benchmarks.soak.plan import Plan
from benchmarks.soak.stage import Listening, Worker, linked_hosts
from benchmarks.soak.stores import Witness, jetstream
from natsbus.node.recovery import report
from tests.rig import until

_OVERTIME_SEC = 900
_READINGS = 60


class Collector:
    """It reads each line of the history and each stored message once, however often it is asked."""

    def __init__(self, folder):
        self.witnesses = {host: Witness(folder, host) for host in cast.HOSTS}
        self._plan = Plan.load(folder)
        self._history = History(folder)
        self._events = []

    async def collect(self):
        """The history comes first: whatever it has seen is then in the stores.

        The long steps run in a thread, because this process also relays the link and times the wakes.
        """
        self._events += await asyncio.to_thread(self._history.news)
        cut_short = [event for event in self._events if event["event"] == "crash" and event["who"] == "the run"]
        if cut_short:
            return Evidence(self._plan, cut_short, {})
        stores = {host: await witness.read() for host, witness in self.witnesses.items()}
        return await asyncio.to_thread(Evidence, self._plan, self._events, stores)


async def soak(folder, plan):
    plan.save(folder)
    history = History(folder)
    collector = Collector(folder)
    async with linked_hosts(folder, plan) as pair:
        try:
            async with asyncio.timeout(plan.seconds + _OVERTIME_SEC), asyncio.TaskGroup() as group:
                await _perform(group, pair, folder, history, plan, collector)
        except* Exception as errors:
            for error in errors.exceptions:
                history.write("crash", who="the run", words="".join(traceback.format_exception(error)))
        for rig in (pair.hub, pair.mini):
            if "Traceback" in rig.files.node_log.read_text():
                history.write("crash", who=f"{rig.host} node", words=f"see the traceback in {rig.files.node_log}")
            damage = report.unread(rig.files)
            if damage and not plan.lost_tails:
                history.write("crash", who=f"{rig.host} node", words=report.describe(damage))
        return await collector.collect()


async def _perform(group, pair, folder, history, plan, collector):
    seconds = plan.seconds
    rigs = (pair.hub, pair.mini)
    workers = [worker for rig in rigs for worker in await Worker.all_on(rig, folder, plan)]
    listenings = [one for rig in rigs for one in Listening.all_on(rig, history, seconds + _OVERTIME_SEC)]
    spared = [listenings[0], listenings[-1]]
    for listening in spared:
        listening.spared = True
    ends = [group.create_task(worker.ends_well()) for worker in workers]
    keepers = [group.create_task(listening.keep()) for listening in listenings]
    keepers += [group.create_task(witness.follow()) for witness in collector.witnesses.values()]
    for worker in workers:
        await worker.reports()
    await until(lambda: _all_listen(folder), PATIENCE_SEC)

    async def keep_gauging():
        while not gauging.cancelling():  # nats-py can swallow a cancellation while it connects
            await read_gauges(folder, history, rigs, workers + spared)
            await asyncio.sleep(max(seconds / _READINGS, 1))

    gauging = group.create_task(keep_gauging())
    for worker in workers:
        worker.proceed()
    await Faults(pair, listenings, folder, history, plan).run()
    for worker in workers:
        worker.proceed()
    for worker in workers:
        await worker.reports()
    await _settle(collector)
    for task in (gauging, *keepers):
        task.cancel()
    for worker in workers:
        worker.process.stdin.close()
    await asyncio.wait(ends)


async def _all_listen(folder):
    await asyncio.sleep(0.2)
    consumers = []
    for host in cast.HOSTS:
        async with jetstream(folder, host) as js:
            consumers += await js.consumers_info(f"BUS_{host}")
    return sum(bool(consumer.config.durable_name) for consumer in consumers) >= len(cast.SESSIONS)


async def _settle(collector):
    """Wait until nothing is owed. Slowness is no fault, so only a long time without progress ends the wait."""
    fewest, give_up = math.inf, math.inf
    while fewest and time.monotonic() < give_up:
        await asyncio.sleep(1)
        violations = await asyncio.to_thread(check, await collector.collect())
        owed = sum(violation.kind in CURABLE for violation in violations)
        if owed < fewest:
            fewest, give_up = owed, time.monotonic() + PATIENCE_SEC
