"""A program with no natsbus in it sends mail and sees it pass.

Run it as: NATS_URL=$(natsbus url) python examples/plain_nats.py
"""

import asyncio
import json
import os

import nats


async def main() -> None:
    async with await nats.connect(os.environ["NATS_URL"]) as client:
        traffic = await client.subscribe("bus.kai.*")
        message = {"summary": "The nightly build failed.", "type": "event", "priority": "urgent"}
        # As a request, it returns when the message is on disk. A plain publish is stored too.
        await client.request("bus.kai.noi-calendar", json.dumps(message).encode(), timeout=10)
        seen = await traffic.next_msg(timeout=10)
        print(f"{seen.subject}: {json.loads(seen.data)['summary']}")


asyncio.run(main())
