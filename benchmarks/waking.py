"""From the start of a send to the line of a blocked `watch`, against a bare publish to a subscriber."""

import asyncio
import sys

from benchmarks.harness import TEXT, bare_stream, medians, running_rig
from tests.rig import line

SUBSCRIBER = """
import asyncio, os, nats
async def main():
    jetstream = (await nats.connect(os.environ["URL"])).jetstream()
    subscription = await jetstream.subscribe("bare.kai", durable="kai")
    print("ready", flush=True)
    async for message in subscription.messages:
        print(message.data.decode(), flush=True)
        await message.ack()
asyncio.run(main())
"""


def settle():
    """Let the last round's bookkeeping end, so that each round meets a listener that is asleep."""
    return asyncio.sleep(0.05)


def until_printed(send, process):
    return lambda: asyncio.gather(send(), line(process))


async def wake(rig, sender, recipient):
    watch = await rig.watch(recipient, "--follow")
    return until_printed(lambda: sender.send(recipient.address, TEXT, type="question"), watch)


async def measure(report):
    async with running_rig(wake_cap=10_000) as rig:
        _, jetstream = await bare_stream(rig)
        subscriber = await rig.spawn("-c", SUBSCRIBER, program=[sys.executable], env={"URL": rig.home.url()})
        await line(subscriber)
        bare, ours = await medians(
            150,
            until_printed(lambda: jetstream.publish("bare.kai", TEXT.encode()), subscriber),
            await wake(rig, await rig.bus("alita/work-hub"), await rig.bus("kai/noi-calendar")),
            pause=settle,
        )
        report.ratio("From a send to a blocked `watch` printing", ours, "a bare publish to a subscriber", bare, 3)
