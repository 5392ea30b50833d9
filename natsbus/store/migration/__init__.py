"""Bringing what an older release stored to the present format. Only this package knows of older releases.

`layout.ensure` calls `begin`, brings the streams' settings in line, and calls `finish`. From the first of these to
the end of the last, older programs refuse the store for its format, and newer ones wait because it is `migrating`.
After a crash, all of it is done again.
"""

import logging
from collections.abc import Awaitable, Callable

from natsbus.core import records
from natsbus.store.migration import aliases, bypass, links, tasks
from natsbus.store.store import FORMAT, META_KEY, Store

log = logging.getLogger(__name__)

Step = Callable[[Store], Awaitable[None]]

STEPS: list[Step] = [links.stop_copying, aliases.add_other_copies, tasks.rewrite]
"""They run in this order. Each must be safe to repeat, also on records that it has rewritten already."""


async def make_room(store: Store, written_in: int) -> None:
    """Let an empty store take the records of an older backup, until they are migrated."""
    if written_in < FORMAT:
        await tasks.create_jobs_bucket(store)


async def begin(store: Store) -> None:
    await _describe(store, migrating=True)
    await bypass.remove(store)


async def finish(store: Store) -> None:
    for step in STEPS:
        await step(store)
    await _describe(store, migrating=False)
    log.info("store migrated format=%s", FORMAT)


async def _describe(store: Store, *, migrating: bool) -> None:
    store.adopt(store.meta._replace(format=FORMAT, migrating=migrating))
    await store.state.put(META_KEY, records.dump(store.meta))
