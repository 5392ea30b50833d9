"""A link whose transfer takes longer than the server would wait. `benchmarks/slow_links.py` measures the speed."""

import asyncio

import pytest

from benchmarks.slow_links import noise, reachable
from tests.hosts import another_host, link
from tests.rig import PATIENCE, kill_unnoticed, texts, until

pytestmark = pytest.mark.long

BYTES_PER_SEC = 25_000
TRANSFER_SEC = 22
"""Left to itself, the server drops the link within 15 seconds, and abandons the copying within 20."""


@pytest.mark.parametrize("leaf_dials", [False, True])
async def test_a_busy_link_is_kept_and_counts_as_reachable_until_it_dies(rig, leaf_dials):
    pair = await link(rig, await another_host(rig, "mini"), leaf_dials)
    alita = await rig.bus("alita/x")
    kai = await pair.mini.bus("kai/x")
    await alita.send(kai.address, "first")
    await until(lambda: texts(kai))
    await until(lambda: pair.relay.connections >= 2)  # the link and its probe connection
    connections = pair.relay.connections
    pair.relay.bytes_per_sec = BYTES_PER_SEC
    pair.relay.delay_sec = 0.2

    file = noise(BYTES_PER_SEC * TRANSFER_SEC)
    large = await alita.send(kai.address, "large", files=[file])
    await alita.send(kai.address, "behind")
    looks = []

    async def crossed():
        await asyncio.sleep(0.5)
        looks.append(all(await reachable(alita, kai)))
        return "behind" in await texts(kai)

    await until(crossed, TRANSFER_SEC + PATIENCE)
    assert await texts(kai) == ["first", "large", "behind"]
    assert (await kai.read(large.id)).files == [file]
    assert pair.relay.connections == connections
    assert looks.count(False) <= len(looks) / 10  # A starved node misses a beat now and then.

    await alita.send(kai.address, "interrupted", files=[file])
    await until(lambda: not has_short_timeout(rig))
    pair.relay.swallow()
    await pair.until(reachable=False)

    server = rig.files.server.pid()
    await kill_unnoticed(rig.files.node)
    await rig.up()
    await until(lambda: has_short_timeout(rig) and has_short_timeout(pair.mini))
    assert rig.files.server.pid() == server


def has_short_timeout(rig):
    return "ping_max: 2\n" in rig.files.server_config.read_text()
