"""Programs that the crash tests run as processes. Each prints what the bus confirmed to it."""

import asyncio
import sys
from contextlib import AsyncExitStack

from natsbus import Bus, Unreachable


async def insist(call, *args, **options):
    """Repeat a call through an outage, the way that its error advises."""
    while True:
        try:
            return await call(*args, **options)
        except Unreachable as error:
            if error.key:
                options["key"] = error.key
            await asyncio.sleep(0.05)


async def send(bus, to, count):
    for number in range(int(count)):
        sent = await insist(bus.send, to, f"{bus.address} {number}", type="info" if number % 10 else "request")
        print(sent.id, flush=True)


async def close(bus):
    closed = set()
    while True:
        for row in (await insist(bus.inbox, wait_sec=5, limit=50)).messages:
            if row.id in closed:
                print("came back", row.id, flush=True)
            if (await insist(bus.read, row.id)).summary.endswith("7"):
                continue  # left open
            await insist(bus.close, row.id)
            closed.add(row.id)
            print("closed", row.id, flush=True)


async def main(role, address, *arguments):
    async with AsyncExitStack() as stack:
        bus = await insist(lambda: stack.enter_async_context(Bus.connect(address)))
        await {"send": send, "close": close}[role](bus, *arguments)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
