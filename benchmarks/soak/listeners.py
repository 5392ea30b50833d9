"""The listeners of several sessions in one process. It prints what `watch --follow --json` does, with the session."""

import asyncio
import json
import sys
from contextlib import AsyncExitStack

from benchmarks.soak.calls import connect, insist
from natsbus.bus.waking.listener import Listener


async def listen(session, seconds):
    async def hand_over(rows):
        print("\n".join(json.dumps(row | {"session": session}) for row in rows), flush=True)

    async with AsyncExitStack() as stack:
        bus = await connect(stack, session)
        await insist(Listener(bus.session, hand_over).run, seconds, follow=True)
    sys.exit(f"The listener of {session} ended.")


async def main(seconds, *sessions):
    await asyncio.gather(*(listen(session, float(seconds)) for session in sessions))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
