"""A task's record is written before its effects. Nobody is told of the one without the other."""

from itertools import count

import pytest

from natsbus.api.bus import Bus
from natsbus.bus.session import Session
from natsbus.core.address import Address
from natsbus.runners.jobs import overview
from tests.simulation.processes import Loop
from tests.simulation.world import HUB, World


async def by_waits(bus):
    return {wait.task_id: wait.status for wait in (await bus.waits(include_closed=True)).waits}["second"]


async def by_tasks(bus):
    return {one.task.task_id: one.task.status for one in await overview.listed(bus.session.host)}["second"]


def half_done(outcome):
    """For each write of the monitor that decides on a held task, a host where it has just been killed there."""
    for writes in count(1):
        with Loop().running() as loop:
            world = World(0, loop, lambda _: None)
            machine = world.machines[HUB]

            def bus(address, machine=machine):
                return Bus(Session(machine.process(address)[1], Address.exact(address)))

            alita = bus("alita/lead")
            first = world.run(alita.send("kai/one", "first", type="request", task_id="first"))
            second = world.run(alita.send("kai/one", "second", type="request", task_id="second", after=["first"]))
            world.run(bus("kai/one").reply(first.id, "over", status=outcome))
            node, _ = machine.process("node")
            world.start(machine.look(writes))
            if not node.is_dead:
                return
            yield world, alita, bus("kai/one"), second


@pytest.mark.parametrize("status_of_second", [by_waits, by_tasks])
def test_a_task_that_is_shown_as_sent_can_be_read(status_of_second):
    read = []
    for world, alita, kai, second in half_done("done"):
        if world.run(status_of_second(alita)) == "sent":
            read.append(world.run(kai.read(second.id)).summary.split()[0])
    assert set(read) == {"second"}


@pytest.mark.parametrize("status_of_second", [by_waits, by_tasks])
def test_a_task_that_is_shown_as_cancelled_has_its_notice(status_of_second):
    told = []
    for world, alita, _, _ in half_done("failed"):
        if world.run(status_of_second(alita)) == "cancelled":
            told.append([entry.status for entry in world.run(alita.session.inbox.on_task("second"))])
    assert told and all(statuses == ["cancelled"] for statuses in told)


def test_a_task_that_is_no_longer_held_can_be_handed_over():
    moved = []
    for world, alita, _, _ in half_done("done"):
        if not world.run(alita.session.host.tasks.find(alita.session.me, "second")).held:
            moved.append(world.run(alita.reply("second", "Take it.", hand_to="vera/one")).to)
    assert set(moved) == {"vera/one"}
