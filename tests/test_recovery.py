"""A damaged store: the loss is told, and does not spread to later mail."""

import base64
import os
import random
import signal
import tarfile
from pathlib import Path

import pytest

from natsbus.bus.host import Host
from natsbus.bus.probe import PROBE_SLUG
from natsbus.node import retention
from natsbus.node.recovery import report
from natsbus.store.stream import api
from tests.rig import PATIENCE, freeze, kill_unnoticed, texts, until, woken


def cut_tail(data):
    return data[:-1000]


def halve(data):
    return data[: len(data) // 2]


def halve_between_records(data):
    """Each record of the server begins with its length, whose top bit is a flag."""
    end = 0
    while end < len(data) // 2:
        end += int.from_bytes(data[end : end + 4], "little") & ~(1 << 31)
    return data[:end]


def flip(data, place=None):
    place = len(data) // 2 if place is None else place
    return data[:place] + bytes([data[place] ^ 0x40]) + data[place + 1 :]


def flip_in(text):
    return lambda data: flip(data, data.rindex(text.encode()))


def flip_header_length(data):
    """It stands before the headers, and the server's checksum does not cover it."""
    return flip(data, data.index(b"NATS/1.0", len(data) // 2) - 4)


def cut_at(text):
    return lambda data: data[: data.index(text.encode())]


def spoil(rig, part, how, block=-1):
    """Change a block of the mail or of a bucket where it lies."""
    prefix = {"mail": "BUS_", "plain": "PLAIN_"}.get(part, f"KV_bus_{part}")
    blocks = rig.files.store.glob(f"jetstream/*/streams/{prefix}*/msgs/*.blk")
    path = sorted(blocks, key=lambda path: int(path.stem))[block]
    path.write_bytes(how(path.read_bytes()))


async def kill(*pid_files):
    for pid_file in pid_files:
        await kill_unnoticed(pid_file)


async def crash(rig):
    await kill(rig.files.node, rig.files.server)


async def has(bus, wanted):
    async def arrived():
        return len(await texts(bus, limit=200)) >= len(wanted)

    await until(arrived)
    assert sorted(await texts(bus, limit=200)) == sorted(wanted)


async def holds(bus, text):
    return text in await texts(bus)


async def has_delivered_all(bus, host):
    return not await bus.session.host.peers.queued(host)


async def stored_texts(bus):
    host = bus.session.host
    messages = [host.mail.decode(stored) async for stored in host.store.mail.scan("mail.>")]
    return [message.summary for message in messages if message.to.slug != PROBE_SLUG]


async def notices(sender, to, count, word="notice"):
    return [await sender.send(to, f"{word} {number:02}") for number in range(count)]


def numbered(count, word="notice"):
    return [f"{word} {number:02}" for number in range(count)]


@pytest.mark.parametrize("how", [cut_tail, halve_between_records, flip, flip_header_length])
async def test_damaged_mail_is_counted_and_new_mail_wakes(rig, alita, kai, how):
    await notices(alita, kai.address, 60)
    await has(kai, numbered(60))
    await crash(rig)
    spoil(rig, "mail", how)
    await rig.up()

    left = await texts(kai, limit=200)
    (loss,) = report.unread(rig.files).losses
    assert (loss.part, loss.size) == ("mail", 60 - len(left))
    assert 0 < loss.size <= {cut_tail: 5}.get(how, 31)
    task = await alita.send(kai.address, "new", type="request")
    assert await woken(kai) == [task.id]


async def test_up_status_and_doctor_tell_of_the_damage_until_it_is_dismissed(rig, alita, kai):
    await notices(alita, kai.address, 5)
    await rig.down()
    spoil(rig, "mail", flip_in("notice 02"))

    told = [(await rig.cli("up")).stderr, (await rig.cli("status")).stderr, (await rig.cli("doctor", code=1)).stdout]
    for text in told:
        assert "Lost: up to 1 message from after" in text and "Recovered: nothing" in text
        assert "natsbus doctor --dismiss" in text
    damage = (await rig.json("status"))["damage"]
    assert [(loss["part"], loss["at_most"]) for loss in damage["lost"]] == [("mail", 1)]
    assert await texts(kai) == ["notice 00", "notice 01", "notice 03", "notice 04"]

    assert "damaged" not in (await rig.cli("doctor", "--dismiss")).stdout
    await crash(rig)
    assert "damage" not in await rig.json("up")


async def test_a_bad_byte_costs_one_message_and_no_later_one_at_the_next_crash(rig, alita, kai):
    await notices(alita, kai.address, 3)
    await rig.down()
    spoil(rig, "mail", flip_in("notice 01"))
    await rig.up()
    await alita.send(kai.address, "later")
    await crash(rig)
    await rig.up()
    assert await texts(kai) == ["notice 00", "notice 02", "later"]
    assert [loss.size for loss in report.unread(rig.files).losses] == [1]


async def fill_a_block(sender, to):
    for number in range(3):
        await sender.send(to, f"large {number}", details={"text": "x" * 3_000_000})


async def test_damage_in_an_older_block_is_found(rig, alita, kai):
    await notices(alita, kai.address, 20)
    await fill_a_block(alita, kai.address)
    await crash(rig)
    spoil(rig, "mail", cut_at("notice 11"), block=0)
    await rig.up()
    assert await texts(kai) == [*numbered(11), "large 2"]
    assert [loss.size for loss in report.unread(rig.files).losses] == [11]


@pytest.mark.parametrize(("block", "text"), [(0, "key 1"), (-1, "second")])
async def test_a_bucket_that_loses_writes_and_keeps_its_last_sequence_is_found(rig, alita, block, text):
    state = alita.session.host.store.state
    for number in range(12):
        await state.put(f"test.{number}", {"name": f"key {number}", "text": "x" * 900_000})
    await state.put("test.11", {"name": "second"})
    await rig.down()
    spoil(rig, "state", cut_at(text), block)
    await rig.up()
    assert report.unread(rig.files).touches("state")
    report.dismiss(rig.files)
    await rig.down()
    await rig.up()
    assert report.unread(rig.files) is None


async def test_a_loss_is_found_even_if_the_receipts_are_lost_with_it(rig, alita, kai):
    sent = await notices(alita, kai.address, 3)
    await kai.close(sent[1].id)
    await crash(rig)
    spoil(rig, "mail", cut_at("notice 01"))
    for receipt in rig.files.store.glob("receipts-*/*"):
        receipt.write_bytes(b"\1" + receipt.read_bytes())
    await rig.up()
    await alita.send(kai.address, "later")
    assert await texts(kai) == ["notice 00", "later"]
    assert report.unread(rig.files).touches("mail")


@pytest.mark.parametrize("part", ["mail", "plain"])
async def test_what_plain_clients_publish_arrives_after_either_stream_has_lost_its_end(rig, alita, kai, part):
    async def publish(text):
        await (await rig.plain()).request("bus.kai.noi-calendar", text.encode(), timeout=PATIENCE)
        await until(lambda: holds(kai, text))

    await publish("first")
    await kai.close((await alita.send(kai.address, "closed")).id)
    await publish("second")
    await crash(rig)
    spoil(rig, part, cut_at("closed" if part == "mail" else "second"))
    await rig.up()
    await publish("later")
    assert await texts(kai) == ["first", "second", "later"]
    assert bool(report.unread(rig.files)) == (part == "mail")


async def test_a_stream_that_the_server_no_longer_lists_is_opened_again(rig, alita, kai):
    await notices(alita, kai.address, 3)
    await crash(rig)
    (description,) = rig.files.store.glob("jetstream/*/streams/BUS_*/meta.inf")
    description.write_text("damaged")
    await rig.up()
    assert await texts(kai) == numbered(3)
    assert report.unread(rig.files).touches("mail")


@pytest.mark.parametrize(("part", "how"), [("state", cut_at("secret")), ("mail", cut_at("unread post"))])
async def test_a_damaged_store_of_an_older_format_is_repaired_and_migrated(cold, part, how):
    with tarfile.open(Path(__file__).parent / "released/store-1.tar.gz") as archive:
        archive.extractall(cold.home.path, filter="data")
    spoil(cold, part, how)
    await cold.up()
    alita, kai = await cold.bus("alita/hub"), await cold.bus("kai/calendar")
    await alita.send(kai.address, "later")
    assert {"open work", "later"} <= set(await texts(kai))


async def test_a_compressed_stream_is_no_damage(rig, alita, kai):
    store = alita.session.host.store
    config = (await store.mail.info())["config"]
    await api(store.connection, f"STREAM.UPDATE.{store.mail.name}", config | {"compression": "s2"})
    await rig.down()
    await rig.up()
    noise = base64.b64encode(random.Random(1).randbytes(2_000_000)).decode()
    await alita.send(kai.address, "noise", details={"text": noise})
    await notices(alita, kai.address, 3)
    await fill_a_block(alita, kai.address)
    await rig.down()
    (first_block,) = rig.files.store.glob("jetstream/*/streams/BUS_*/msgs/1.blk")
    assert first_block.stat().st_size < 3_000_000, "the server has not compressed it"
    await rig.up()
    assert len(await texts(kai)) == 7
    assert report.load(rig.files.store) is None


async def test_a_running_node_repairs_the_store_and_cancels_a_task_whose_delegation_is_lost(rig, alita, kai):
    kept = await alita.send(kai.address, "kept", type="request")
    lost = await alita.send(kai.address, "lost for good", type="request")
    freeze(rig.files.node.pid())
    await kill(rig.files.server)
    spoil(rig, "mail", cut_at("lost for good"))
    rig.files.node.signal(signal.SIGCONT)

    await until(lambda: (damage := report.unread(rig.files)) and damage.waits_settled)
    (word,) = await alita.watch(0)
    assert word.summary.startswith(f"Task {lost.task_id} is cancelled: its delegation was lost")
    assert [wait.task_id for wait in await alita.session.host.tasks.unfinished()] == [kept.task_id]
    assert report.unread(rig.files).cancelled == (lost.task_id,)


async def test_a_lost_result_and_a_lost_held_task_wake_their_delegator(rig, alita, kai):
    first, second = [await alita.send(kai.address, text, type="request") for text in ("first", "second")]
    held = await alita.send(kai.address, "held back", type="request", after=[second.task_id])
    freeze(rig.files.node.pid())  # The result is lost before the node has seen it.
    await kai.reply(first.id, "the result")
    await crash(rig)
    spoil(rig, "mail", cut_at("the result"))
    spoil(rig, "state", flip_in("held back"))
    await rig.up()
    assert sorted(row.task_id for row in await alita.watch(0)) == sorted([first.task_id, held.task_id])


@pytest.mark.parametrize("how", [cut_tail, halve, flip])
async def test_closed_mail_stays_closed_when_the_marks_are_damaged(rig, alita, kai, how):
    sent = await notices(alita, kai.address, 20)
    for message in sent[1:]:
        await kai.close(message.id)
    await kai.session.inbox.catch_up(save=True)
    await crash(rig)
    spoil(rig, "marks", how)
    await rig.up()
    assert await texts(kai) == ["notice 00"]
    assert report.unread(rig.files).marks_recovered > 0
    await kai.close(sent[0].id)
    assert await texts(kai) == []


@pytest.mark.parametrize("how", [cut_tail, halve, flip, flip_header_length])
async def test_damaged_waits_are_opened_and_ended_again(rig, alita, kai, how):
    tasks = [await alita.send(kai.address, f"task {number}", type="request") for number in range(8)]
    result = await kai.reply(tasks[0].id, "done")
    await alita.close(result.id)
    await crash(rig)
    spoil(rig, "waits", how)
    await rig.up()
    assert report.unread(rig.files).touches("waits")
    still_open = await alita.session.host.tasks.unfinished()
    assert sorted(wait.task_id for wait in still_open) == sorted(task.task_id for task in tasks[1:])


async def test_a_wait_that_knows_its_result_and_has_lost_only_its_closing_is_closed_again(rig, alita, kai):
    closed, unread = [await alita.send(kai.address, text, type="request") for text in ("one", "two")]
    results = [await kai.reply(task.id, "done") for task in (closed, unread)]
    assert await woken(alita) == [result.id for result in results]
    await alita.close(results[0].id)
    await crash(rig)
    spoil(rig, "waits", cut_at('"closed"'))
    await rig.up()
    assert report.unread(rig.files).touches("waits")
    assert [wait.task_id for wait in await alita.session.host.tasks.unfinished()] == [unread.task_id]


async def test_a_task_that_is_done_stays_so_when_its_result_is_lost_and_its_delegator_is_woken(rig, alita, kai):
    host = alita.session.host
    task = await alita.send(kai.address, "task", type="request")
    await kai.reply(task.id, "the result")
    await crash(rig)
    spoil(rig, "mail", cut_at("the result"))
    await rig.up()
    assert report.unread(rig.files).cancelled == ()
    (told,) = await alita.watch(0)
    assert (told.task_id, told.status) == (task.task_id, "done")
    assert "the result was lost" in (await alita.read(told.id)).summary
    assert await host.tasks.unfinished() == []
    assert await texts(kai) == []


@pytest.mark.parametrize("how", [halve, flip_in("secret")])
async def test_a_store_that_has_lost_its_description_opens_with_its_mail(rig, alita, kai, how):
    task = await alita.send(kai.address, "task", type="request")
    await crash(rig)
    spoil(rig, "state", how)
    await rig.up()
    assert report.unread(rig.files).touches("state")
    assert await woken(kai) == [task.id]


@pytest.mark.parametrize(("side", "how"), [("mini", halve), ("hub", flip)])
async def test_what_a_linked_host_still_has_is_taken_back(pair, side, how):
    damaged, other = (pair.hub, pair.mini) if side == "hub" else (pair.mini, pair.hub)
    here, there = await damaged.bus("alita/x"), await other.bus("kai/x")
    to_here, to_there = f"alita@{damaged.host}/x", f"kai@{other.host}/x"
    incoming = []
    for number in range(12):
        incoming.append(await there.send(to_here, f"in {number:02}"))
        await until(lambda: here.session.host.mail.find(incoming[-1].id))
        await here.send(to_there, f"out {number:02}")
    task = await here.send(to_there, "task", type="request")
    await has(there, [*numbered(12, "out"), "task"])
    for message in incoming[:-1]:
        await here.close(message.id)

    async def closes_have_crossed():
        return (await there.session.host.mail.peek_mark(here.session.me, incoming[-2].id)).outcome

    await until(closes_have_crossed)
    await crash(damaged)
    spoil(damaged, "mail", how)
    spoil(damaged, "marks", how)
    await damaged.up()

    damage = report.unread(damaged.files)
    assert (damage.unasked, damage.cancelled) == ((), ())
    new = await there.send(to_here, "new in", type="question")
    await here.send(to_there, "new out")
    await has(here, ["in 11", "new in"])
    assert await woken(here) == [new.id]
    await has(there, [*numbered(12, "out"), "task", "new out"])
    for bus in (here, there):
        assert len(await stored_texts(bus)) == 27
    await there.reply(task.id, "result")
    await has(here, ["in 11", "new in", "result"])
    await here.close(new.id)

    async def later_close_has_crossed():
        return (await there.session.host.mail.peek_mark(here.session.me, new.id)).outcome

    await until(later_close_has_crossed)


async def test_a_hole_in_the_mail_of_both_hosts_is_filled_and_nothing_crosses_twice(pair, alita):
    kai = await pair.mini.bus("kai/x")
    sent = await notices(kai, "alita@laptop/work-hub", 3, "in")
    await has(alita, numbered(3, "in"))
    await alita.close(sent[2].id)
    await notices(alita, "kai@mini/x", 2, "out")
    await has(kai, numbered(2, "out"))
    await fill_a_block(kai, "vera@laptop/x")
    await kai.send("alita@laptop/work-hub", "last")
    await until(lambda: holds(alita, "last"))
    await pair.hub.down()
    spoil(pair.hub, "mail", cut_at("in 01"), block=0)
    await pair.hub.up()

    assert report.unread(pair.hub.files).messages_recovered == 6
    assert await texts(alita) == ["in 00", "last", "in 01"]
    await alita.send("kai@mini/x", "later")
    await has(kai, [*numbered(2, "out"), "later"])
    assert sorted(await stored_texts(alita)) == sorted(await stored_texts(kai))


async def test_mail_that_waited_for_the_link_still_crosses_when_the_store_is_rebuilt(pair, alita):
    kai = await pair.mini.bus("kai/x")
    await notices(alita, "kai@mini/x", 2)
    await has(kai, numbered(2))
    await pair.cut()
    await alita.send("kai@mini/x", "waited")
    await pair.hub.down()
    spoil(pair.hub, "mail", flip_in("notice 01"))
    await pair.relay.open()
    await pair.hub.up()
    await until(lambda: report.unread(pair.hub.files).messages_recovered)
    await alita.send("kai@mini/x", "later")
    await until(lambda: holds(kai, "later"))
    assert await texts(kai) == [*numbered(2), "waited", "later"]


async def test_the_lost_mail_of_another_host_crosses_again_and_keeps_its_marks(pair, alita):
    kai = await pair.mini.bus("kai/x")
    sent = await notices(kai, "alita@laptop/work-hub", 10)
    await has(alita, numbered(10))
    await alita.close(sent[8].id)
    await alita.read(sent[9].id)
    urgent = await kai.send("alita@laptop/work-hub", "urgent", type="info", priority="urgent")
    assert [row.id for row in await alita.watch(60)] == [urgent.id]
    await pair.hub.down()
    spoil(pair.hub, "mail", cut_at("notice 06"))
    await pair.hub.up()
    await has(alita, [*numbered(8), "notice 09", "urgent"])
    newer = await kai.send("alita@laptop/work-hub", "newer", type="info", priority="urgent")
    assert [row.id for row in await alita.watch(60)] == [newer.id], "mail that had woken its session woke it again"
    for message in (sent[9], urgent, newer):
        await alita.close(message.id)
    assert await texts(alita) == numbered(8)


@pytest.mark.long
async def test_a_host_that_was_away_gives_mail_back_later_and_a_killed_repair_goes_on(pair, alita):
    hub, mini, _ = pair
    kai = await mini.bus("kai/x")
    await notices(alita, "kai@mini/x", 10)
    task = await alita.send("kai@mini/x", "task", type="request")
    await has(kai, [*numbered(10), "task"])
    await pair.cut()
    await crash(hub)
    spoil(hub, "mail", cut_at("notice 07"))

    starting = await hub.spawn("up")
    await until((hub.files.folder / "store.pid").exists)
    await kill(hub.files.node)
    await starting.wait()
    await hub.up()
    damage = report.unread(hub.files)
    assert (damage.unasked, damage.cancelled) == (("mini",), (task.task_id,))
    assert [loss.size for loss in damage.losses] == [4]
    await alita.send("kai@mini/x", "meanwhile")

    await pair.relay.open()
    await until(lambda: report.unread(hub.files).messages_recovered == 4)
    await kill(hub.files.node)
    await hub.up()
    await alita.send("kai@mini/x", "afterwards")

    async def task_is_withdrawn():
        return "task" not in await texts(kai)

    await until(task_is_withdrawn)
    await has(kai, [*numbered(10), "meanwhile", "afterwards"])

    await crash(hub)
    spoil(hub, "mail", cut_at("afterwards"))
    await hub.up()
    await alita.send("kai@mini/x", "after a second damage")
    await has(kai, [*numbered(10), "meanwhile", "afterwards", "after a second damage"])


async def test_a_send_that_is_repeated_before_the_other_host_is_asked_is_held_once_on_each(pair, alita):
    hub, mini, _ = pair
    kai = await mini.bus("kai/x")
    crossed = ["first", "lost", "lost and repeated", "lost too", "the last, repeated"]
    for text in crossed:
        await alita.send("kai@mini/x", text, key=text)
    await has(kai, crossed)
    await pair.cut()
    await crash(hub)
    spoil(hub, "mail", cut_at('"lost"'))
    await hub.up()
    await alita.send("kai@mini/x", "meanwhile")
    for text in ("lost and repeated", "the last, repeated"):
        await alita.send("kai@mini/x", text, key=text)

    await pair.relay.open()
    await until(lambda: not report.unread(hub.files).unasked)
    await alita.send("kai@mini/x", "afterwards")
    await until(lambda: holds(kai, "afterwards"))
    assert await stored_texts(kai) == [*crossed, "meanwhile", "afterwards"]
    assert sorted(await stored_texts(alita)) == sorted(await stored_texts(kai))
    await until(lambda: has_delivered_all(alita, "mini"))


async def test_a_store_that_has_lost_all_its_mail_is_repaired_before_a_client_can_write(rig, alita):
    await alita.send(alita.address, "the only one")
    await crash(rig)
    spoil(rig, "mail", cut_tail)
    await rig.up()
    assert [loss.size for loss in report.unread(rig.files).losses] == [1]
    log = rig.files.server_log.read_text()
    assert log.count(f"client connections on 127.0.0.1:{rig.home.settings.port}") == 2


async def test_deletions_and_an_unfinished_write_are_no_damage(rig, alita, kai):
    for number in range(12):
        message = await alita.send(kai.address, f"old {number}", details={"text": "x" * 900_000})
        await kai.close(message.id)
    await rig.down()
    await rig.up()
    task = await alita.send(kai.address, "task", type="request")
    await alita.close((await kai.reply(task.id, "result")).id)
    async with Host.open(rig.home) as host:
        await retention.Sweep(host, cutoff=float("inf"), offsets={}).run()
        assert [stored async for stored in host.store.mail.scan("mail.>")] == []
        await host.store.presence.purge(">")
    await crash(rig)

    def with_unfinished_write(data):
        head = (100_000).to_bytes(4, "little") + (99).to_bytes(8, "little") + os.urandom(8) + b"\x20\x00"
        return (data + head).ljust((len(data) // 4096 + 2) * 4096, b"x")

    spoil(rig, "mail", with_unfinished_write)
    await rig.up()
    await rig.kill_server()
    await rig.up()
    assert report.load(rig.files.store) is None


async def test_a_stall_whose_event_is_lost_is_told_again(rig, alita, kai):
    task = await alita.send(kai.address, "task", type="request", response_by="1s")
    await until(lambda: texts(alita))
    await crash(rig)
    spoil(rig, "mail", cut_at("expired"))
    await rig.up()
    (told,) = await alita.watch(0)
    assert (told.task_id, told.status) == (task.task_id, "stalled")
