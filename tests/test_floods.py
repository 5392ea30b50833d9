"""A flood of plain publishes loses nothing unless the owner bounds it, and a send says truly what became of it."""

import asyncio
import json
import shutil
from contextlib import suppress

import pytest

from natsbus import Unreachable
from natsbus.core.errors import NothingSent
from natsbus.node.backup import backup
from natsbus.store import plain as plain_stream
from natsbus.store.stream import api
from tests.rig import PATIENCE, subscribed, texts, until

WAITING_WRITES = 200


async def all_mail(store):
    await plain_stream.wait_until_copied(store)
    return [stored.data async for stored in store.mail.scan("mail.>")]


async def is_trimmed(store):
    with suppress(Unreachable):
        return (await store.plain.info())["state"]["messages"] == 0


async def test_a_burst_of_plain_publishes_is_stored_whole_and_in_order(rig, alita):
    plain = await rig.plain()
    ticks = [b"%d" % number for number in range(2500)]
    for tick in ticks:
        await plain.publish("bus.vera.logs", tick)
    await plain.request("bus.vera.logs", b"the last", timeout=PATIENCE * 2)
    assert await all_mail(alita.session.host.store) == [*ticks, b"the last"]


async def test_a_plain_publish_is_stored_as_often_as_published_through_trims_and_crashes(rig, alita):
    store = alita.session.host.store
    for _ in range(2):
        await rig.publish("bus.v2.logs", b"tick")
        await rig.kill_server()
        await until(lambda: is_trimmed(store))
    await rig.publish("bus.v2.logs", b"tock")
    assert await all_mail(store) == [b"tick", b"tick", b"tock"]


async def test_what_was_answered_and_not_yet_copied_outlasts_a_trim_and_is_in_the_next_backup(rig, alita, tmp_path):
    store = alita.session.host.store
    await rig.publish("bus.kai.desk", b"copied")
    config = (await store.mail.info())["config"]
    await api(store.connection, f"STREAM.UPDATE.{store.mail.name}", config | {"sources": []})
    await (await rig.plain()).request("bus.kai.desk", b"waiting", timeout=PATIENCE)
    await plain_stream.trim(store)
    assert [stored.data async for stored in store.plain.scan(">")] == [b"waiting"]

    backing_up = asyncio.create_task(backup(alita.session.host, tmp_path / "backup.zip"))
    await plain_stream.connect(store)
    assert await backing_up == 2


async def test_plain_publishes_still_arrive_after_their_stream_has_lost_its_tail(rig, alita, tmp_path):
    store = alita.session.host.store
    (folder,) = rig.files.store.glob(f"jetstream/*/streams/{store.plain.name}")
    await rig.publish("bus.kai.desk", b"one")
    shutil.copytree(folder, tmp_path / "earlier")
    await rig.publish("bus.kai.desk", b"two")
    await rig.publish("bus.kai.desk", b"three")
    await rig.down()
    shutil.rmtree(folder)
    shutil.copytree(tmp_path / "earlier", folder)
    await rig.up()
    await rig.publish("bus.kai.desk", b"four")
    assert await all_mail(store) == [b"one", b"two", b"three", b"four"]


async def test_with_a_short_line_each_refusal_is_told_and_none_is_of_a_send(cold):
    cold.configure(waiting_writes=WAITING_WRITES)
    rig = await cold.up()
    alita = await rig.bus("alita/hub")
    kai = await rig.bus("kai/desk")
    plain = await rig.plain()
    answers = []

    async def note(answer):
        answers.append(json.loads(answer.data))

    await plain.subscribe("answers", cb=note)
    flood = 30 * WAITING_WRITES
    for _ in range(flood):
        await plain.publish("bus.vera.logs", b"tick", reply="answers")
    await asyncio.gather(*(alita.send(kai.address, "through") for _ in range(3)))

    assert await texts(kai) == ["through"] * 3
    await until(lambda: len(answers) == flood)
    refused = [answer["error"]["code"] for answer in answers if "error" in answer]
    assert set(refused) <= {429}
    assert len(await all_mail(alita.session.host.store)) == flood - len(refused) + 3
    doctor = await rig.cli("doctor", "--as", kai.address, code=None)
    assert ("turned writes away" in doctor.stdout) == bool(refused)  # A disk in memory may keep up.


async def test_a_server_that_is_late_is_not_said_to_be_down(rig, alita, monkeypatch):
    monkeypatch.setattr("natsbus.store.connection._ANSWER_SEC", 0.5)
    plain = await rig.plain()
    await subscribed(plain, "never.answered")
    with pytest.raises(Unreachable, match="The bus is running") as raised:
        await alita.session.host.store.connection.request("never.answered")
    assert raised.value.uncertain


async def test_a_post_whose_pin_fails_is_reported_as_sent(alita, kai):
    await alita.join(["#auth"])
    await kai.join(["#auth"])
    writes = []

    def fail_after_the_post():
        writes.append(None)
        if len(writes) > 1:
            raise Unreachable("The bus stopped answering.")

    alita.session.host.store.connection.before_write = fail_after_the_post
    sent = await alita.send("#auth", "the plan", pin=True)
    assert "was sent, but may not be pinned" in sent.warnings[-1]
    assert await texts(kai) == ["the plan"]


async def test_a_hand_over_whose_answer_is_lost_does_not_say_that_nothing_was_sent(alita, kai, kai2, monkeypatch):
    task = await alita.send(kai.address, "fix it", type="request")
    mail = kai.session.host.mail
    append = mail.append

    async def store_and_lose_the_answer(*message):
        await append(*message)
        raise Unreachable("The bus stopped answering.", uncertain=True)

    monkeypatch.setattr(mail, "append", store_and_lose_the_answer)
    with pytest.raises(Unreachable, match="safe to hand over again") as raised:
        await kai.reply(task.id, "yours", hand_to=kai2.address)
    assert raised.value.uncertain and not isinstance(raised.value, NothingSent)
    assert len(await texts(kai2)) == 1
