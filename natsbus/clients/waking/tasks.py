"""Keeping one task for each thing that is wanted."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable, Mapping

from natsbus.core.errors import BusError

log = logging.getLogger(__name__)

Work = Callable[[], Awaitable[None]]

_RETRY_SEC = 30


class TaskSet:
    def __init__(self) -> None:
        self._tasks: dict[Hashable, asyncio.Task[None]] = {}

    async def keep(self, wanted: Mapping[Hashable, Work]) -> None:
        """Cancel the tasks whose keys have gone, and start those of new keys. Work that is done is not repeated."""
        unwanted = [self._tasks.pop(key) for key in self._tasks.keys() - wanted.keys()]
        for task in unwanted:
            task.cancel()
        await asyncio.gather(*unwanted, return_exceptions=True)
        for key in wanted.keys() - self._tasks.keys():
            self._tasks[key] = asyncio.create_task(_until_done(wanted[key]))

    async def aclose(self) -> None:
        await self.keep({})


async def _until_done(work: Work) -> None:
    while True:
        try:
            return await work()
        except Exception as error:
            log.warning("waking failed: %s", error, exc_info=not isinstance(error, BusError))
        await asyncio.sleep(_RETRY_SEC)
