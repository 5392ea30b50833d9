"""A process of sessions. A line on standard input starts them, the next ends their new mail, and EOF ends them."""

import asyncio
import sys
import time
from contextlib import AsyncExitStack
from pathlib import Path

from benchmarks.soak import cast
from benchmarks.soak.actor import Actor
from benchmarks.soak.calls import connect, insist
from benchmarks.soak.history import History
from benchmarks.soak.plan import TURN_SEC, WIND_DOWN_SEC, Plan

_QUIET_TURN_SEC = 0.8


async def pass_on_news(history, actors, until):
    while not until.is_set():
        for event in history.news("wake", "arrived"):
            session = event["session"]
            if event["event"] == "arrived":
                for actor in actors.values():
                    actor.mortals[cast.host_of(session)] = session
            elif session in actors:
                actors[session].woken.update(event["ids"])
        await asyncio.sleep(0.3)


async def main(folder, *sessions):
    history = History(Path(folder))
    plan = Plan.load(Path(folder))
    orders = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(orders), sys.stdin)
    quiet = asyncio.Event()
    end = asyncio.Event()

    async def obey():
        for stage in (quiet, end):
            await orders.readline()
            stage.set()

    async with AsyncExitStack() as stack:
        actors = {me: Actor(await connect(stack, me), me, plan, history) for me in sessions}
        for me, actor in actors.items():
            if me in cast.SESSIONS:
                await insist(actor.bus.join, [cast.channel_of(me)])
        print("ready", flush=True)
        await orders.readline()
        for actor in actors.values():
            actor.careless_until = time.monotonic() + plan.seconds - WIND_DOWN_SEC
        async with asyncio.TaskGroup() as group:
            group.create_task(obey())
            group.create_task(pass_on_news(history, actors, end))
            await asyncio.gather(*(actor.work(quiet, TURN_SEC, writing=True) for actor in actors.values()))
            print("quiet", flush=True)
            await asyncio.gather(*(actor.work(end, _QUIET_TURN_SEC, writing=False) for actor in actors.values()))
        for me, actor in actors.items():  # a new connection has only what is stored to go by
            actor.bus = await connect(stack, me)
            await actor.look(last=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
