"""What goes wrong. Each host, the link and the listeners draw their faults apart, so that faults overlap."""

import asyncio
import os
import random
import signal
import time
from contextlib import suppress
from functools import partial
from itertools import count

from benchmarks.soak import cast, tails
from benchmarks.soak.history import History
from benchmarks.soak.plan import GONE_SEC, WIND_DOWN_SEC
from benchmarks.soak.stage import Crash
from tests.rig import kill_unnoticed, until

PATIENCE_SEC = 120
_LONG_SEC = (11, 18)  # outlasts the servers' pings, and the time for which a wait may stand alone
_TAIL_BYTES = 1000
_CYCLE_SEC = 60
_STORM_SEC = 35
"""No part is struck in the rest of each cycle. Without such calms, all parts would seldom be up for long."""


async def _pause(pid, seconds):
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGSTOP)
        try:
            await asyncio.sleep(seconds)
        finally:
            os.kill(pid, signal.SIGCONT)


async def pause_server(rig, seconds):
    await _pause(await until(rig.files.server.pid, PATIENCE_SEC), seconds)


async def pause_node(rig, seconds):
    await _pause(await until(rig.files.node.pid, PATIENCE_SEC), seconds)


async def kill_server(rig, _):
    """The node starts another."""
    os.kill(pid := await until(rig.files.server.pid, PATIENCE_SEC), signal.SIGKILL)
    await until(lambda: rig.files.server.pid() not in (None, pid), PATIENCE_SEC)


async def kill_node(rig, seconds):
    await kill_unnoticed(rig.files.node)
    await asyncio.sleep(seconds)
    await rig.start_node()


async def cut_tail(rig, _):
    killed_at = time.monotonic()
    for program in (rig.files.node, rig.files.server):
        await kill_unnoticed(program)
    lost = tails.cut_off(rig.home.path, rig.host, _TAIL_BYTES)
    History(rig.home.path.parent).write("tail", host=rig.host, messages=lost, killed_at=killed_at)
    await rig.start_node()


async def cut_link(relay, seconds):
    relay.cut()
    await asyncio.sleep(seconds)
    await relay.open()


async def pause_link(relay, seconds):
    relay.swallow()
    await asyncio.sleep(seconds)
    await relay.open()


async def throttle_link(relay, seconds):
    """1 Mbit/s, with 200 ms each way."""
    relay.bytes_per_sec = 125_000
    relay.delay_sec = 0.2
    await asyncio.sleep(2 * seconds)
    relay.bytes_per_sec = None
    relay.delay_sec = 0


async def kill_listener(listening, _):
    listening.kill()


async def pause_listener(listening, seconds):
    if listening.process.returncode is None:
        await _pause(listening.process.pid, seconds)


class Faults:
    """A kill hides a leak. So one node and the other host's server are killed only in the first quarter of
    the run, and the listeners that are `spared` never."""

    def __init__(self, pair, listenings, folder, history, plan):
        self._folder = folder
        self._history = history
        self._seed = plan.seed
        self._seconds = plan.seconds
        self._began = time.monotonic()
        rigs = random.Random(plan.seed).sample([pair.hub, pair.mini], 2)
        self._rigs = rigs
        self._only_early = {(kill_node, rigs[0].host), (kill_server, rigs[1].host)}
        self._decks = {
            rig.host: [(fault, {rig.host: rig}) for fault in (kill_server, kill_node, pause_server, pause_node)]
            for rig in rigs
        }
        for rig in rigs:
            if plan.lost_tails:
                self._decks[rig.host].append((cut_tail, {rig.host: rig}))
        self._decks["link"] = [(fault, {"link": pair.relay}) for fault in (cut_link, pause_link, throttle_link)]
        self._decks["listeners"] = [
            *[(kill_listener, {one.name: one for one in listenings if not one.spared})] * 3,
            (pause_listener, {one.name: one for one in listenings}),
        ]

    async def run(self):
        async with asyncio.TaskGroup() as group:
            for name, deck in self._decks.items():
                group.create_task(self._play(deck, random.Random(f"{self._seed} {name}")))
            for rig in self._rigs:
                group.create_task(self._kill_executors(rig, random.Random(f"{self._seed} {rig.host} mortals")))

    def _left(self):
        return self._began + self._seconds - time.monotonic()

    async def _play(self, deck, chance):
        """The first round is played out however slow the machine is, so that every run has every kind."""
        draw = partial(chance.sample, deck, len(deck))
        for card in draw():
            await self._strike(*card, chance)
        while self._left() > 0:
            for card in draw():
                if self._left() > 0:
                    await self._strike(*card, chance)

    async def _strike(self, fault, targets, chance):
        name = chance.choice(list(targets))
        pause = chance.uniform(0.5, 7)
        seconds = chance.uniform(*_LONG_SEC) if chance.random() < 0.1 else chance.uniform(0.2, 3)
        in_cycle = (time.monotonic() + pause - self._began) % _CYCLE_SEC
        if in_cycle > _STORM_SEC:
            pause += _CYCLE_SEC - in_cycle
        await asyncio.sleep(min(pause, self._left()))
        if (fault, name) in self._only_early and self._left() < self._seconds * 3 / 4:
            return
        verb, noun = fault.__name__.split("_")
        part = f"{name} {noun}" if name in cast.HOSTS else name
        if fault is cut_tail:
            part = f"{name} server"
        self._history.write("fault", kind=f"{verb} {noun}", target=name, part=part)
        await fault(targets[name], min(seconds, max(self._left() / 2, 0.2)))
        self._history.write("mended", part=part)

    async def _kill_executors(self, rig, chance):
        """One mortal lives at a time. Some come back, within their grace time or after it, and the rest never do."""
        numbers = count()
        number = next(numbers)
        while True:
            session = f"{cast.MORTAL_AGENT}@{rig.host}/m{number}"
            process = await rig.run_module("mortal", self._folder, session)
            await asyncio.sleep(min(chance.uniform(6, 16), self._left() - WIND_DOWN_SEC))
            if process.returncode is not None:
                raise Crash(f"{session} ended with {process.returncode}: {(await process.stderr.read()).decode()}")
            process.kill()
            await process.communicate()
            is_last = self._left() < WIND_DOWN_SEC + 2 * GONE_SEC
            for_good = is_last or chance.random() < 0.6
            self._history.write("fault", kind="kill executor", target=session, part=session)
            self._history.write("died", session=session, for_good=for_good)
            if is_last:
                return
            if for_good:
                number = next(numbers)
            await asyncio.sleep(chance.uniform(0, 2 * GONE_SEC))
