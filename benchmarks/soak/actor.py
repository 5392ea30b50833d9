"""One session at work. It makes one call at a time, so the history has its sends in their true order."""

import asyncio
import math
import os
import random
import time
import zlib
from contextlib import suppress
from itertools import count

from benchmarks.soak import cast, thin
from benchmarks.soak.calls import insist
from benchmarks.soak.delegator import Delegator
from benchmarks.soak.executor import Executor
from natsbus import NotFound, Unreachable

_WRITES_PER_TURN = 0.3
_NEW_MAIL = {"notice": 8, "urgent": 2, "chat": 2, "question": 2, "delegation": 4, "shared": 1, "post": 2, "turn": 3}


class Actor:
    def __init__(self, bus, me, plan, history):
        self.bus = bus
        self.me = me
        self.plan = plan
        self.history = history
        self.random = random.Random(f"{plan.seed} {me}")
        self.peers = self.random.sample([session for session in cast.SESSIONS if session != me], 4)
        self.mortals = {}
        """The newest mortal executor of each host."""
        self.woken = set()
        self.careless_until = 0
        """Until then it abandons some tasks, and gives some to mortals."""
        self._excusable = [NotFound] if plan.lost_tails else []
        """A listed message can be lost before it is handled. The checker knows which ones were."""
        self._numbers = count()
        self._send = thin.sender_for(me, plan) or bus.send
        self._delegator = Delegator(self)
        self._executor = Executor(self)

    @property
    def careless(self):
        return time.monotonic() < self.careless_until

    async def work(self, until, turn_sec, *, writing):
        writing = writing and self.me not in cast.SINKS
        while not until.is_set():
            await asyncio.sleep(self.random.uniform(0, 2 * turn_sec))
            if writing:
                await self._write_some(until)
            if writing and self.plan.bulk:
                await self._write_in_bulk(until)
            for row in await self.look():
                if self._noticed(row) and not (writing and self.random.random() < 0.2):
                    with suppress(*self._excusable):
                        await self._handle(row)
            await self._delegator.follow_up()

    async def look(self, last=False):
        began = time.monotonic()
        rows = (await insist(self.bus.inbox)).messages
        if rows:
            self.history.write("look", session=self.me, began=began, ids=[row.id for row in rows], last=last)
        return rows

    def _noticed(self, row):
        """Nine in ten due wakes are waited for: reading first would excuse a wake that never comes."""
        awaited = bool(row.status if row.type == "event" else row.task_id)
        due = cast.should_wake(row.type, row.priority, awaited) and not cast.is_mortal(self.me)
        return not due or row.id in self.woken or zlib.crc32(row.id.encode()) % 10 == 0

    def new_text(self):
        """The pid tells the lives of a mortal apart."""
        return f"{self.me} {os.getpid()}.{next(self._numbers)}"

    def announce(self, to, type, *, text=None, priority="normal", awaited=False, **about_task):
        """Note a send before its first try, and give its text."""
        text = text or self.new_text()
        wakes = cast.should_wake(type, priority, awaited)
        self.history.write("send", session=self.me, text=text, to=to, type=type, wakes=wakes, **about_task)
        return text

    async def _write_some(self, until):
        writes = math.floor(_WRITES_PER_TURN * self.plan.pace + self.random.random())
        for _ in range(writes):
            (what,) = self.random.choices(list(_NEW_MAIL), list(_NEW_MAIL.values()))
            peer = self.random.choice(self.peers)
            repeats = self.random.choice((1, 1, 1, 3))
            for _ in range(repeats):
                if until.is_set():
                    return
                if what == "turn":
                    await self._delegator.take_a_turn(peer)
                else:
                    await self._write(what, peer)

    async def _write_in_bulk(self, until):
        sink = self.random.choice(cast.SINKS)
        for _ in range(math.floor(self.plan.bulk + self.random.random())):
            if not until.is_set():
                await self._write("notice", sink)

    async def _write(self, what, peer):
        to, type, priority = {
            "notice": (peer, "info", "normal"),
            "urgent": (peer, "info", "urgent"),
            "chat": (peer, "chat", "normal"),
            "question": (peer, "question", "normal"),
            "delegation": (peer, "request", "normal"),
            "shared": (cast.owner(peer), "request", "normal"),
            "post": (cast.channel_of(self.me), "chat", "normal"),
        }[what]
        text = self.announce(to, type, priority=priority)
        luck = self.random.random()
        if luck > 0.1:
            key = text if luck > 0.7 else None
            send = self.bus.send if to in cast.SINKS else self._send  # A process for each would limit the bulk.
            self._delegator.note(text, await insist(send, to, text, type=type, priority=priority, key=key))
            return
        # A caller that is interrupted, perhaps between a wait and its message, and does not try again.
        with suppress(Unreachable, TimeoutError):
            async with asyncio.timeout(self.random.uniform(0, 0.004)):
                sent = await self.bus.send(to, text, type=type, priority=priority)
            self._delegator.note(text, sent)

    async def read(self, row):
        began = time.monotonic()
        message = await insist(self.bus.read, row.id)
        text = cast.text_of(message.summary, self.me)
        self.history.write("read", session=self.me, began=began, id=row.id, text=text)
        return message

    async def _handle(self, row):
        if row.type == "request":
            if not await self._executor.work_on(row):
                return
        elif row.type == "info" and row.priority == "normal" and self.random.random() < 0.9:
            await insist(self.bus.close, row.id)  # The row has shown its whole text.
        else:
            await self._deal_with(row, await self.read(row))
        self.history.write("closed", session=self.me, id=row.id)
        if not self.plan.lost_tails:  # There it can be open again, if its reply is lost.
            self.woken.discard(row.id)

    async def _deal_with(self, row, message):
        if row.type == "question":
            await self._answer(row, asker=message.summary.split()[0])
        elif row.status == "stalled":
            await self._delegator.meet_stall(row)
        elif row.type != "chat":  # Reading has closed that.
            await insist(self.bus.close, row.id)

    async def _answer(self, row, asker):
        text = self.announce(asker, "response", awaited=True)
        await insist(self.bus.reply, row.id, text, key=None)
        self.history.write("sent", text=text)
