"""Processes that take turns in a seeded order, and die after a chosen write."""

import asyncio
from collections import deque
from contextlib import contextmanager


class Crash(BaseException):
    """The process has been killed."""


class Loop(asyncio.AbstractEventLoop):
    """An event loop with no time and no I/O, so that the order of all that it runs follows from the seed."""

    def __init__(self):
        self._ready = deque()

    def call_soon(self, callback, *arguments, context=None):
        self._ready.append((callback, arguments))

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, **options):
        return asyncio.Task(coroutine, loop=self)

    def get_debug(self):
        return False

    def call_exception_handler(self, context):
        """Whatever ran beside a request that crashed is dropped with its process."""

    def run_ready(self):
        while self._ready:
            callback, arguments = self._ready.popleft()
            callback(*arguments)

    @contextmanager
    def running(self):
        asyncio._set_running_loop(self)
        try:
            yield self
        finally:
            asyncio._set_running_loop(None)


class Process:
    def __init__(self, world, machine):
        self.machine = machine
        self.writes_left = None
        """After this many more writes it is killed."""
        self.is_dead = False
        self._world = world

    async def turn(self):
        """Comes before each request. Now and then the others go first."""
        world = self._world
        if world.random.random() < world.pausing:
            await self.wait()
        if self.is_dead:
            raise Crash

    async def wait(self):
        """Let the others go first."""
        resumed = self._world.loop.create_future()
        self._world.paused.append((self, resumed))
        await resumed

    def has_written(self):
        self._world.writes += 1
        if self.writes_left is not None:
            self.writes_left -= 1
            self.is_dead = self.writes_left == 0
        if self.is_dead:
            raise Crash
