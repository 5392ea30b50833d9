"""One session delegates and sleeps until the result is in. Run `natsbus up` first."""

import asyncio

from natsbus import Bus


async def execute(kai: Bus) -> None:
    for row in await kai.watch(timeout=30):
        work = await kai.read(row.id)
        await kai.reply(work.id, f"The sum is {sum(work.details['numbers'])}.")


async def main() -> None:
    async with Bus.connect("alita/work-hub") as alita, Bus.connect("kai/noi-calendar") as kai:
        executor = asyncio.create_task(execute(kai))
        await alita.send("kai/noi-calendar", "Add these up.", type="request", details={"numbers": [19, 23]})
        for result in await alita.watch(timeout=30):
            print(f"{result.reply_to}: {result.summary}")
            await alita.close(result.id)
        await executor


asyncio.run(main())
