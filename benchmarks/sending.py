"""A send through the library, against a bare durable publish."""

import asyncio

from benchmarks.harness import TEXT, bare_stream, medians, running_rig


async def measure(report):
    async with running_rig() as rig:
        alita, kai = await rig.bus("alita/work-hub"), await rig.bus("kai/noi-calendar")
        _, jetstream = await bare_stream(rig)

        def publish():
            return jetstream.publish("bare.kai", TEXT.encode())

        def notice():
            return alita.send(kai.address, TEXT)

        bare, noticed, delegated = await medians(
            1000, publish, notice, lambda: alita.send(kai.address, TEXT, type="request")
        )
        report.ratio("A notice through the library", noticed, "a bare publish", bare, 1.4)
        report.ratio("A delegation through the library", delegated, "a bare publish", bare, 2.6)

        def crowd(call):
            async def sender():
                for _ in range(20):
                    await call()

            return lambda: asyncio.gather(*(sender() for _ in range(50)))

        bare, ours = await medians(5, crowd(publish), crowd(notice))
        report.ratio("1,000 notices from 50 concurrent senders", ours, "bare publishes", bare, 1.8)
