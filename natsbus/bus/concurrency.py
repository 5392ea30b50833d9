"""Making many requests at once without flooding the server, and running a blocking step off the event loop."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from itertools import islice
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")

_AT_ONCE = 32


async def each(call: Callable[[T], Awaitable[R]], items: Iterable[T]) -> list[R]:
    """Call for every item, a bounded number at a time. The results keep the order of the items."""
    results: list[R] = []
    rest = iter(items)
    while chunk := list(islice(rest, _AT_ONCE)):
        if len(chunk) == 1:  # the usual case, which needs no task of its own
            results.append(await call(chunk[0]))
        else:
            results += await asyncio.gather(*map(call, chunk))
    return results


async def to_its_end(step: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    """Like `asyncio.to_thread`, but a cancellation waits for the step. Otherwise its undoing would race with it."""
    running = asyncio.create_task(asyncio.to_thread(step, *arguments, **options))
    try:
        return await asyncio.shield(running)
    finally:
        await asyncio.gather(running, return_exceptions=True)
