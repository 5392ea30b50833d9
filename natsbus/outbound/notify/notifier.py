"""Telling the owner. The node follows the list of what needs them, so no send ever waits for it."""

import asyncio
import time
from collections import deque
from contextlib import suppress
from functools import partial
from typing import IO

from natsbus.bus.host import Host
from natsbus.core.errors import BusError
from natsbus.node.node import BackgroundTask, every
from natsbus.outbound.http import DeliveryFailed
from natsbus.outbound.notify import answers, faults, notes, targets, trials
from natsbus.outbound.notify.agenda import Agenda
from natsbus.outbound.notify.delivery_log import DeliveryLog
from natsbus.outbound.notify.targets import Target

_TICK_SEC = 0.5
_CALM_SEC = 1.5
_LONGEST_BURST_SEC = 10
"""A burst ends after the calm, or at the latest after this long."""
_PER_MINUTE = 12
_FIRST_PAUSE_SEC = 1
_LONGEST_PAUSE_SEC = 60
"""The pause doubles with each failed try in a row."""


async def serve(host: Host) -> None:
    await Notifier(host).run()


class Notifier:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._record = DeliveryLog(host)
        self._agenda = Agenda(host, self._record)
        self._tasks: dict[object, asyncio.Task[None]] = {}
        self._tests: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        try:
            await every(_TICK_SEC, self._follow_targets)
        finally:
            for task in self._tasks.values():
                task.cancel()
            await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    async def _follow_targets(self) -> None:
        """Keep the tasks that the targets need. Each target has its own, so that a slow one delays no other."""
        wanted: dict[object, BackgroundTask] = {}
        for target in targets.load(self._host.home):
            self._start_tests(target)
            wanted["look"] = self._agenda.keep_looking
            wanted["tell", target] = partial(self._keep_telling, target)
            if target.replies:
                wanted["listen", target] = partial(answers.listen, self._host, target, self._agenda.caught_up)
        for unwanted in self._tasks.keys() - wanted.keys():
            self._tasks.pop(unwanted).cancel()
        for new in wanted.keys() - self._tasks.keys():
            self._tasks[new] = asyncio.create_task(every(1, wanted[new]))
        if not wanted:
            await self._record.post()

    def _start_tests(self, target: Target) -> None:
        for request in trials.take_requests(self._host.home, target):
            test = asyncio.create_task(trials.answer(self._host.home, target, request))
            self._tests.add(test)
            test.add_done_callback(self._tests.discard)

    async def _keep_telling(self, target: Target) -> None:
        sent_at: deque[float] = deque(maxlen=_PER_MINUTE)
        pause_sec = _FIRST_PAUSE_SEC
        async with self._record.receipts(target) as receipts:
            while True:
                await self._agenda.has_news_for(target)
                if len(sent_at) == _PER_MINUTE:
                    await asyncio.sleep(sent_at[0] + 60 - time.monotonic())
                await self._end_of_burst(target)
                try:
                    for note in notes.compose(target, self._agenda.untold(target)):
                        await self._tell(target, note, receipts)
                        sent_at.append(time.monotonic())
                    pause_sec = _FIRST_PAUSE_SEC
                except DeliveryFailed as error:
                    faults.note(self._host.home, target, "sending", error)
                    await asyncio.sleep(pause_sec)
                    pause_sec = min(2 * pause_sec, _LONGEST_PAUSE_SEC)

    async def _end_of_burst(self, target: Target) -> None:
        """It ends with a fresh look, so that nothing is told that has just been dealt with."""
        give_up = time.monotonic() + _LONGEST_BURST_SEC
        seen: set[str] = set()
        while time.monotonic() < give_up:
            new = {need.id for need in self._agenda.untold(target)} - seen
            if not new:
                return
            seen |= new
            await asyncio.sleep(_CALM_SEC)
            with suppress(BusError):  # With the server down, the last look is the best there is.
                await self._agenda.look()

    async def _tell(self, target: Target, note: notes.Note, receipts: IO[str]) -> None:
        await notes.deliver(self._host.home, target, note, receipts)
        self._record.add(note.about, target, receipts)
        faults.clear(self._host.home, target, "sending")
        with suppress(BusError):  # The next look posts it.
            await self._record.post()
