"""Mail between hosts through every kind of outage, and on a cluster through the loss of its leader."""

import asyncio
import math
import os
import signal
from itertools import product

import pytest

from natsbus.bus.host import Host
from tests.hosts import until_contact
from tests.rig import PATIENCE, Rig, free_port, freeze, kill_unnoticed, texts, until
from tests.workers import insist

pytestmark = pytest.mark.long

COUNT = 280


def dropped(rig):
    """A condition: the server has given up on the link since this call."""

    def count():
        return rig.files.server_log.read_text().count("Leafnode connection closed")

    before = count()
    return lambda: count() > before


async def clean_cut(pair):
    await pair.cut()
    yield
    await pair.relay.open()


async def black_hole(pair):
    given_up = dropped(pair.hub)
    pair.relay.swallow()
    await pair.until(reachable=False)
    yield
    await until(given_up)
    await pair.relay.open()


async def hub_sleeps(pair):
    given_up = dropped(pair.mini)
    for process in (pair.hub.files.node, pair.hub.files.server):
        freeze(process.pid())
    await until_contact(pair.mini, "laptop", reachable=False)
    await until(given_up)
    for process in (pair.hub.files.server, pair.hub.files.node):
        process.signal(signal.SIGCONT)
    yield


async def kill_node(rig):
    await kill_unnoticed(rig.files.node)
    await rig.up()


async def kills_under_load(pair):
    for rig in (pair.hub, pair.mini):
        await rig.kill_server()
        await kill_node(rig)
    yield


async def held(rig):
    async with Host.open(rig.home) as host:
        return len(await host.inboxes.entries())


async def pour(bus, to, numbers):
    for number in numbers:
        await insist(bus.send, to, f"{number:04} " + os.urandom(1000).hex())


async def check(bus, count):
    async def all_there():
        return (await insist(bus.inbox, limit=1)).count >= count

    await until(all_there, PATIENCE * 2)
    assert [int(text[:4]) for text in await texts(bus)] == list(range(count))


async def traffic(pair):
    ends = [await pair.hub.bus("alita/a"), await pair.mini.bus("kai/b")]
    routes = list(zip(ends, ("kai@mini/b", "alita@laptop/a"), strict=True))
    return ends, lambda numbers: asyncio.gather(*(pour(bus, to, numbers) for bus, to in routes))


@pytest.mark.parametrize("outage", [clean_cut, black_hole, hub_sleeps, kills_under_load])
async def test_nothing_is_lost_doubled_or_reordered(pair, outage):
    """Each outage begins amid traffic, and yields to let the senders finish before it ends."""
    ends, both_ways = await traffic(pair)
    await both_ways(range(10))
    sending = both_ways(range(10, 240))
    async for _ in outage(pair):
        await sending
        await both_ways(range(240, COUNT))
    await both_ways([COUNT])  # a double would come before this one
    for bus in ends:
        await check(bus, COUNT + 1)


async def until_held(rig, count):
    async def enough():
        return await held(rig) >= count

    await until(enough, PATIENCE * 2)


async def test_nor_when_a_kill_lands_in_the_middle_of_catching_up(pair):
    ends, both_ways = await traffic(pair)
    sent = 0
    for kill, rig in product((kill_node, Rig.kill_server), (pair.hub, pair.mini)):
        await both_ways([sent])
        await until_held(rig, sent + 1)
        # The relay passes on about a third of the mail that follows, however fast or slow the machine is.
        wire = pair.relay.homeward if rig is pair.hub else pair.relay.outward
        wire.allowance = 60_000
        await both_ways(range(sent + 1, sent + COUNT // 4))
        await until_held(rig, sent + 2)
        sent += COUNT // 4
        assert await held(rig) < sent
        await kill(rig)
        await pair.cut()
        wire.allowance = math.inf
        await pair.mend()
    await both_ways([COUNT])
    for bus in ends:
        await check(bus, COUNT + 1)


async def test_a_cluster_keeps_the_promise_when_its_leader_is_killed(cold, tmp_path, monkeypatch):
    ports, routes, servers = [free_port() for _ in range(3)], [free_port() for _ in range(3)], {}
    for number, (port, route) in enumerate(zip(ports, routes, strict=True)):
        servers[f"n{number}"] = await cold.spawn(
            *("-a", "127.0.0.1", "-p", port, "-js", "-sd", tmp_path / f"n{number}", "-n", f"n{number}"),
            *("-l", tmp_path / f"n{number}.log", "--cluster_name", "c", "--cluster", f"nats://127.0.0.1:{route}"),
            *("--routes", ",".join(f"nats://127.0.0.1:{other}" for other in routes)),
            program=[os.environ["NATSBUS_SERVER"]],
        )
    await until(lambda: any("metadata leader" in log.read_text() for log in tmp_path.glob("n?.log")))
    monkeypatch.setenv("NATSBUS_URL", ",".join(f"nats://127.0.0.1:{port}" for port in ports))
    cold.configure(replicas=3)
    await cold.up()
    senders, kai = [await cold.bus(f"alita/s{n}") for n in range(2)], await cold.bus("kai/a")
    reader = await cold.bus("kai/closer")
    await reader.close((await senders[0].send(reader.address, "closed before the kill")).id)
    info = await kai.session.host.store.mail.info()
    assert info["config"]["num_replicas"] == 3

    sending = asyncio.gather(
        *(pour(bus, to, range(200)) for bus, to in zip(senders, ("kai/a", "kai/closer"), strict=True))
    )
    await until(lambda: texts(kai))
    servers[info["cluster"]["leader"]].kill()
    await sending
    await check(kai, 200)
    await check(reader, 200)
    vera = await cold.bus("vera/desk")
    await vera.session.host.store.connection.request("mail.vera.desk.laptop._._", b"plain")  # as a mapping would
    # If the server asked for the plain stream while that had no leader, it asks again only after 40 seconds.
    assert await until(lambda: texts(vera), PATIENCE + 60) == ["plain"]
    task = await insist(senders[0].send, kai.address, "work", type="request")
    assert [row.id for row in await kai.watch(PATIENCE)] == [task.id]
