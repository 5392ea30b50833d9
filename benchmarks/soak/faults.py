"""What goes wrong. Each host, the link and the listeners draw their faults apart, so that faults overlap."""

import asyncio
import os
import random
import signal
import time
from contextlib import suppress
from functools import partial

from benchmarks.soak.stage import start_node
from tests.rig import until

PATIENCE_SEC = 120
_LONG_SEC = (11, 18)  # outlasts the servers' pings, and the time for which a wait may stand alone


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
    os.kill(await until(rig.files.node.pid, PATIENCE_SEC), signal.SIGKILL)
    await asyncio.sleep(seconds)
    await until(lambda: not rig.files.node.held(), PATIENCE_SEC)
    await start_node(rig)


async def cut_link(relay, seconds):
    relay.cut()
    await asyncio.sleep(seconds)
    await relay.open()


async def pause_link(relay, seconds):
    relay.swallow()
    await asyncio.sleep(seconds)
    await relay.open()


async def kill_listener(listening, _):
    listening.kill()


async def pause_listener(listening, seconds):
    if listening.process.returncode is None:
        await _pause(listening.process.pid, seconds)


class Faults:
    """A kill hides a leak. So one node and the other host's server are killed only in the first quarter of
    the run, and the listeners that are `spared` never."""

    def __init__(self, pair, listenings, history, seed, seconds):
        self._history, self._seed, self._seconds = history, seed, seconds
        self._began = time.monotonic()
        rigs = random.Random(seed).sample([pair.hub, pair.mini], 2)
        self._only_early = {(kill_node, rigs[0].host), (kill_server, rigs[1].host)}
        self._decks = {
            rig.host: [(fault, {rig.host: rig}) for fault in (kill_server, kill_node, pause_server, pause_node)]
            for rig in rigs
        }
        self._decks["link"] = [(fault, {"link": pair.relay}) for fault in (cut_link, pause_link)]
        self._decks["listeners"] = [
            *[(kill_listener, {one.name: one for one in listenings if not one.spared})] * 3,
            (pause_listener, {one.name: one for one in listenings}),
        ]

    async def run(self):
        async with asyncio.TaskGroup() as group:
            for name, deck in self._decks.items():
                group.create_task(self._play(deck, random.Random(f"{self._seed} {name}")))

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
        name, calm = chance.choice(list(targets)), chance.uniform(0.5, 7)
        seconds = chance.uniform(*_LONG_SEC) if chance.random() < 0.1 else chance.uniform(0.2, 3)
        await asyncio.sleep(min(calm, self._left()))
        if (fault, name) in self._only_early and self._left() < self._seconds * 3 / 4:
            return
        self._history.write("fault", kind=fault.__name__.replace("_", " "), target=name)
        await fault(targets[name], min(seconds, max(self._left(), 0.2)))
