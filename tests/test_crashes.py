"""The promise under fire: many processes, and a server that keeps being killed."""

import asyncio
import sys
from collections import Counter

import pytest

from natsbus.core import wire
from tests import workers
from tests.rig import PATIENCE, finished, until
from tests.workers import insist

WORKER = [sys.executable, workers.__file__]


async def collect(process, into):
    async for text in process.stdout:
        into.append(text.decode().strip())


@pytest.mark.long
async def test_eight_senders_lose_and_double_nothing_through_three_kills(rig, kai):
    boxes, confirmed, reports = ["kai/a", "kai/b"], [], []
    readers = [await rig.spawn("close", box, program=WORKER) for box in (*boxes, boxes[0])]
    senders = [await rig.spawn("send", f"alita/s{n}", boxes[n % 2], 120, program=WORKER) for n in range(8)]
    reading = [asyncio.create_task(collect(reader, reports)) for reader in readers]
    sending = asyncio.gather(*(collect(sender, confirmed) for sender in senders))
    for progress in (120, 400, 680):
        await until(lambda progress=progress: len(confirmed) >= progress, PATIENCE * 3)
        await rig.kill_server()
    await sending
    assert [(await finished(sender)).stderr for sender in senders] == [""] * 8
    for progress in (288, 576, 864):  # step by step, since a busy machine is no fault
        await until(lambda progress=progress: len(set(reports)) >= progress, PATIENCE * 3)
    for reader in readers:
        reader.kill()
    await asyncio.gather(*reading)

    await kai.session.ready()
    store = kai.session.host.store
    stored = [wire.decode(one, store.site) async for one in store.mail.scan("mail.>")]
    mail = [message for message in stored if message.to.agent == "kai"]
    assert Counter(message.id for message in mail) == Counter(confirmed) and len(set(confirmed)) == 960
    for n in range(8):
        own = [message.summary for message in mail if str(message.sender) == f"alita/s{n}"]
        assert own == [f"alita/s{n} {number}" for number in range(120)]
    assert not [report for report in reports if not report.startswith("closed")]
    for box in boxes:
        left = [message.id for message in mail if str(message.to) == box and message.summary.endswith("7")]
        assert [row.id for row in (await (await rig.bus(box)).inbox()).messages] == left
    results = Counter(message.task_id for message in stored if message.type == "response")
    assert results == Counter(message.task_id for message in mail if message.delegation)
    assert (await (await rig.bus("alita/s0")).waits(all_sessions=True)).count == 96


async def test_an_ended_wait_stays_ended_when_the_server_is_killed(rig, alita, kai):
    task = await alita.send(kai.address, "work", type="request")
    result = await kai.reply(task.id, "done")
    assert [row.id for row in await alita.watch(PATIENCE)] == [result.id]  # rewrites the wait
    assert (await alita.close(result.id)).wait == "closed"
    await rig.kill_server()
    assert (await insist(alita.waits)).count == 0
