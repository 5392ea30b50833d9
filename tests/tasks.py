"""What the tests of tasks share."""

import asyncio
import sys

from natsbus import Bus
from natsbus.bus.host import Host
from natsbus.bus.mail import answering
from natsbus.bus.mail.drafts import Draft
from natsbus.bus.session import Session
from natsbus.bus.waking.turns import Turns
from natsbus.core.address import Address
from tests.rig import PATIENCE, line, until

_CLIENT = """
import asyncio, sys
from natsbus import Bus

async def main():
    async with Bus.connect(sys.argv[1]):
        print("online", flush=True)
        await asyncio.Future()

asyncio.run(main())
"""


async def delegate(bus, to, text="work", **options):
    return await bus.send(getattr(to, "address", to), text, type="request", **options)


async def wait_of(bus, task):
    (wait,) = [one for one in (await bus.waits(include_closed=True)).waits if one.task_id == task.task_id]
    return wait


async def status_of(bus, task):
    wait = await wait_of(bus, task)
    return f"{wait.status}: {wait.reason}" if wait.reason else wait.status


async def reaches(bus, task, status):
    async def reached():
        return await status_of(bus, task) == status

    await until(reached)


async def rows(bus):
    return (await bus.inbox()).messages


async def arrived(bus, task):
    async def listed():
        return next((row for row in await rows(bus) if row.task_id == task.task_id), None)

    return await until(listed)


async def emptied(bus):
    async def empty():
        return not await rows(bus)

    await until(empty)


async def wake(bus):
    """The one message of the next wake."""
    (row,) = await bus.watch(PATIENCE)
    return row


async def monitor_has_looked(rig, patience_sec=0.0):
    """Return once the node has tended every task, at least `patience_sec` from now. It expires a wait for that."""
    clock = await rig.bus("vera/clock")
    expected = await clock.expect("a marker", deadline=f"{patience_sec + 0.5:.1f}s")
    notice = await wake(clock)
    assert notice.task_id == expected.task_id
    await clock.close(notice.id)


async def stop_hook(bus):
    """The ids that hold the session's turn open."""
    return [row["id"] for row in (await Turns(bus.session).stop()).rows]


class Client:
    """A process that keeps a session alive, and a way to act as that session that does not."""

    def __init__(self, process, bus):
        self.process = process
        self.bus = bus
        self.address = bus.address

    @classmethod
    async def start(cls, rig, address):

        process = await rig.spawn("-c", _CLIENT, address, program=[sys.executable])
        host = await rig.stack.enter_async_context(Host.open(rig.home))
        assert await line(process) == "online\n"
        return cls(process, Bus(Session(host, Address.parse(address))))

    async def kill(self):
        self.process.kill()
        await asyncio.wait_for(self.process.wait(), PATIENCE)


async def checked_result(executor, task, text, details):
    """A result as natsbus sends it once the work has passed its steps."""
    draft = Draft(text, "response", details=details, checked=True)
    return await answering.reply(executor.session, task.id, draft, choose_type=False)
