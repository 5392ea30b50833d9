"""A bus that is left running: retention, a full store, backup and restore."""

import asyncio
import stat
import time

import pytest

from natsbus import Bus, NotFound, StoreFull
from natsbus.node.retention import Sweep, remove_old
from tests.rig import PATIENCE, Rig, session_of, texts, until, woken
from tests.test_links import has, traced


async def stored(bus):
    mail = bus.session.host.mail
    return [mail.decode(one).summary async for one in bus.session.host.store.mail.scan("mail.>")]


async def sweep(bus):
    """Retention, as if everything so far were old."""
    await bus.session.ready()
    host = bus.session.host
    for task in await host.tasks.everywhere():
        if task.finished:  # The node would shelve it in a moment, and so write it anew behind the sweep's back.
            await host.judge.settle(task.answer_to, task.task_id)
    await Sweep(host, time.time() + 1, dict.fromkeys(await host.peers.contacts(), 0)).run()


async def test_retention_removes_only_what_is_finished(rig, alita, kai):
    async with rig.mcp("--as", "vera/x", "--tools", "bus,chat") as tools:
        await tools.join(agent="api", channels=["#auth"])
        await tools.send(agent="api", to="#auth", text="pinned", pin=True)
        await tools.send(agent="api", to="#auth", text="old talk")
        await tools.bus_join(channels=["#auth"])
    await alita.send(kai.address, "open")
    closed = await alita.send(kai.address, "closed")
    await kai.close(closed.id)
    await kai.reply((await alita.send(kai.address, "closed, in an open thread")).id, "open reply")
    await kai.close((await alita.send(kai.address, "still awaited", type="request")).id, outcome="read")
    await alita.close((await kai.reply((await alita.send(kai.address, "done", type="request")).id, "result")).id)
    await rig.publish("bus.No_such.box", b"junk")
    await kai.session.inbox.catch_up(save=True)
    await kai.close((await kai.send(kai.address, "closed after the snapshot")).id)
    await remove_old(alita.session.host)
    assert len(await stored(alita)) == 11, "nothing is 30 days old"

    await sweep(alita)
    assert await stored(alita) == ["pinned", "open", "closed, in an open thread", "open reply", "still awaited"]
    assert [wait.description for wait in (await alita.waits(include_closed=True)).waits] == ["still awaited"]
    assert len(await alita.session.host.store.marks.all()) == 2
    async with Bus.connect(kai.address, home=rig.home.path) as fresh:
        assert (await fresh.inbox()).count == 1
        with pytest.raises(NotFound):
            await fresh.read(closed.id)


async def test_retention_keeps_an_expired_wait_while_its_delegator_can_still_act_on_it(alita, kai):
    task = await alita.send(kai.address, "slow", type="request", response_by="100ms")
    (stall,) = await alita.watch(PATIENCE)
    await alita.close(stall.id)
    await sweep(alita)
    assert (await alita.cancel(task.task_id)).wait == "closed"
    await sweep(alita)
    assert (await alita.waits(include_closed=True)).waits == []


async def test_retention_keeps_a_finished_task_that_a_held_one_comes_after(alita, kai, kai2):
    quick = await alita.send(kai.address, "quick", type="request")
    slow = await alita.send(kai.address, "slow", type="request")
    await alita.send(kai2.address, "both", after=[quick.task_id, slow.task_id])
    await alita.close((await kai.reply(quick.id, "early result")).id)
    await sweep(alita)
    await kai.reply(slow.id, "late result")
    await until(lambda: texts(kai2))
    (text,) = await texts(kai2)
    assert "early result" in text and "late result" in text


async def test_the_node_keeps_a_steady_store_level_and_forgets_gone_sessions(cold):
    cold.configure(retention_days=2 / 86400, session_ttl_min=1 / 60)
    await cold.up()
    await cold.cli("watch", "--as", "vera/once", "--wait", "0")
    alita, kai = await cold.bus("alita/x"), await cold.bus("kai/x")
    store, jetstream = kai.session.host.store, (await cold.plain()).jetstream()
    assert len(await jetstream.consumers_info(store.mail.name)) == 1
    for _ in range(20):
        await alita.close((await kai.reply((await alita.send(kai.address, "x", type="request")).id, "y")).id)

    async def level():
        counts = [
            (await stream.info())["state"]["messages"]
            for stream in (store.mail, store.marks.stream, store.waits.stream)
        ]
        return counts == [0, 0, 0] and not await session_of(kai, "vera/once")

    await until(level)
    assert not await jetstream.consumers_info(store.mail.name)


async def test_retention_keeps_what_a_linked_host_has_not_fetched(pair, alita, kai):
    crew = await pair.mini.bus("kai/crewmoor")
    await asyncio.gather(alita.join("#auth"), crew.join("#auth"))
    for text in ("fetched", "newest fetched"):
        await crew.send("#auth", f"mini {text}")
        await traced(alita, last := await alita.send(crew.address, text), "delivered")
        await crew.close(last.id)
    await traced(alita, last, "closed")
    await until(lambda: alita.session.host.peers.delivered("mini", "laptop"))

    async def all_reported():
        return not any(host.queued for host in (await alita.status()).hosts + (await crew.status()).hosts)

    await until(all_reported)
    await pair.cut()
    await alita.send("#auth", "unfetched")
    await crew.send(kai.address, "queued on the mini")
    await sweep(alita)
    assert sorted(await stored(alita)) == ["mini newest fetched", "newest fetched", "unfetched"]
    await pair.mend()
    await has(crew, "unfetched")
    await has(kai, "queued on the mini")
    assert len(await stored(alita)) == 4


async def test_a_full_disk_stops_sends_but_not_reading_or_closing(rig, alita, kai):
    task = await alita.send(kai.address, "work", type="request")
    rig.configure(min_free_mb=10**9)
    assert "store is full" in (await rig.cli("send", "--to", "kai", "--type", "bug", "x", code=1)).stderr
    await rig.cli("read", task.id, "--as", kai.address)
    await rig.cli("close", task.id, "--note", "finished", "--as", kai.address)
    assert (await texts(alita), await texts(kai)) == (["finished"], [])
    rig.configure(min_free_mb=1)
    await rig.cli("send", "--to", "kai", "room again")


async def test_a_limit_on_the_server_is_reported_the_same_way(rig, alita, kai):
    sent, jetstream = await alita.send(kai.address, "x" * 1000), (await rig.plain()).jetstream()
    config = (await jetstream.stream_info("BUS_laptop")).config
    await jetstream.update_stream(config.evolve(max_bytes=1500, discard="new"))
    with pytest.raises(StoreFull):
        await alita.send(kai.address, "x" * 1000, type="request")
    assert (await alita.waits()).count == (await kai.close(sent.id)).remaining == 0


async def restored(old, file, tmp_path):
    (folder := tmp_path / f"restored-{old.host}").mkdir()
    await old.down()
    new = Rig(folder, old.host)
    old.stack.push_async_callback(new.close)
    await new.cli("restore", file)
    return await new.up()


async def ageless_inbox(bus):
    return (await bus.inbox()).model_dump(exclude={"messages": {"__all__": {"age_sec"}}})


async def test_a_backup_brings_everything_back(rig, alita, kai, tmp_path):
    await rig.cli("register", "shop", rig.cwd)
    await asyncio.gather(alita.join("#auth", topic="login"), kai.join("#auth"))
    await kai.read((await alita.send("#auth", "read post")).id)
    await alita.send("#auth", "unread post")
    gone, closed = [await alita.send(kai.address, text) for text in ("gone", "closed")]
    await asyncio.gather(kai.close(gone.id), kai.close(closed.id, note="noted"))
    await kai.session.host.store.mail.delete(3)
    task = await alita.send(kai.address, "work", type="request", details={"a": 1})
    await rig.publish("bus.kai._all", b"plain \xff")
    await woken(kai)
    before = await ageless_inbox(kai), await alita.read(task.id), await alita.read(closed.id)

    file = tmp_path / "bus.zip"
    assert (await rig.json("backup", file))["messages"] == 5
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert "has a bus already" in (await rig.cli("restore", file, code=1)).stderr
    (broken := tmp_path / "broken.zip").write_bytes(file.read_bytes()[:-900] + b"\0" * 50 + file.read_bytes()[-850:])
    elsewhere = {"NATSBUS_HOME": str(tmp_path / "elsewhere")}
    assert "damaged" in (await rig.cli("restore", broken, env=elsewhere, code=1)).stderr
    new = await restored(rig, file, tmp_path)
    alita, kai = await new.bus(alita.address), await new.bus(kai.address)
    assert (await ageless_inbox(kai), await alita.read(task.id), await alita.read(closed.id)) == before
    assert await woken(kai) == [] and (await kai.status()).channels[0].topic == "login"
    assert "shop" in new.home.roster().agents
    assert (await alita.close((await kai.reply(task.id, "done")).id)).wait == "closed"


@pytest.mark.parametrize("lost", ["laptop", "mini"])
async def test_after_a_restore_a_linked_host_loses_and_doubles_nothing(pair, tmp_path, lost):
    old, peer = (pair.hub, pair.mini) if lost == "laptop" else (pair.mini, pair.hub)
    here, there = await old.bus("alita/x"), await peer.bus("kai/x")
    to_here, to_there = f"alita@{old.host}/x", f"kai@{peer.host}/x"
    await there.send(to_here, "1")
    await (await peer.plain()).request(f"bus.{here.session.me.tokens}", b"plain", timeout=PATIENCE)
    await has(here, "1", "plain")
    await traced(here, await here.send(to_there, "a"), "delivered")
    await pair.cut()
    await here.send(to_there, "queued at the backup")
    await old.cli("backup", file := tmp_path / "bus.zip")
    await pair.mend()
    await there.send(to_here, "2")
    for number in range(5):
        await traced(here, await here.send(to_there, f"after the backup {number}"), "delivered")
    await pair.cut()

    new = await restored(old, file, tmp_path)
    here = await new.bus("alita/x")
    first = await here.send(to_there, "after the restore")
    await there.send(to_here, "3")
    mended = pair._replace(**{"hub" if lost == "laptop" else "mini": new})
    await mended.mend()
    await traced(here, first, "delivered")
    await has(here, "1", "plain", "2", "3")
    await mended.cut()
    await asyncio.gather(here.send(to_there, "last"), there.send(to_here, "4"))
    await mended.mend()
    await has(here, "1", "plain", "2", "3", "4")
    await has(
        there, "a", "queued at the backup", *(f"after the backup {n}" for n in range(5)), "after the restore", "last"
    )
