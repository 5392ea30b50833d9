"""A task that cannot go on wakes its delegator, once for each cause, through crashes and sleep."""

import asyncio
import os
import signal
import time
from datetime import datetime

import pytest

from natsbus import Unreachable
from natsbus.bus.monitor.monitor import Monitor
from natsbus.bus.outages import persist
from tests.rig import PATIENCE, freeze, frozen, session_of, texts, woken
from tests.tasks import (
    Client,
    arrived,
    delegate,
    emptied,
    monitor_has_looked,
    reaches,
    rows,
    status_of,
    wait_of,
    wake,
)

GRACE_SEC = 0.5
STALL_SEC = 1.2


@pytest.fixture
async def rig(cold, request):
    """A bus that is quick to see a client as gone. A test's `settings` mark changes that."""
    marker = request.node.get_closest_marker("settings")
    cold.configure(**{"gone_grace_sec": GRACE_SEC} | (marker.kwargs if marker else {}))
    return await cold.up()


@pytest.mark.settings(wake_cap=1)
async def test_a_dead_executor_wakes_the_delegator_once_and_a_late_result_still_arrives(rig, alita):
    worker = await Client.start(rig, "kai/one")
    tasks = [await delegate(alita, worker), await delegate(alita, worker)]
    await worker.bus.read(tasks[0].id)
    await alita.session.host.wakes.count(alita.session.me, ["natsbus"], time.time())
    await worker.kill()
    await arrived(alita, tasks[0])
    await arrived(alita, tasks[1])
    stalls = await alita.watch(0)
    assert [(row.type, row.status, row.reason) for row in stalls] == [("event", "stalled", "gone")] * 2
    assert all(choice in stalls[0].summary for choice in ("wait", "hand_to", "cancel"))

    os.kill(rig.files.node.pid(), signal.SIGKILL)
    await monitor_has_looked(rig, GRACE_SEC)  # A call has started another node by then.
    assert (len(await rows(alita)), await status_of(alita, tasks[0])) == (2, "stalled: gone")

    back = await rig.bus("kai/one")
    await reaches(alita, tasks[0], "in_progress")
    await back.reply(tasks[0].id, "late, but here")
    result = await wake(alita)
    assert [row.id for row in (await alita.wait([tasks[0].task_id])).messages] == [result.id]
    await alita.close(result.id)
    await emptied(alita)  # The other task's executor is back too.


@pytest.mark.settings(gone_grace_sec=4)
async def test_an_executor_that_is_back_within_the_grace_time_is_no_stall(rig, alita):
    worker = await Client.start(rig, "kai/one")
    task = await delegate(alita, worker)
    await worker.bus.read(task.id)
    await worker.kill()
    await monitor_has_looked(rig)
    await rig.bus("kai/one")
    await monitor_has_looked(rig, 3.5)
    assert (await texts(alita), await status_of(alita, task)) == ([], "in_progress")


async def test_a_shared_task_goes_back_to_the_box_and_stalls_only_with_nobody_left(rig, alita):
    first, second = await asyncio.gather(Client.start(rig, "kai/one"), Client.start(rig, "kai/two"))
    task = await delegate(alita, "kai")
    await first.bus.read(task.id)
    await first.kill()
    await monitor_has_looked(rig, GRACE_SEC)
    assert (await texts(alita), await status_of(alita, task)) == ([], "sent")
    assert (await second.bus.read(task.id)).claimed_by == second.address
    await second.kill()
    assert (await wake(alita)).reason == "gone"


async def test_looking_revives_no_session_and_a_lapsed_claim_never_comes_back(rig, alita, kai2):
    worker = await Client.start(rig, "kai/one")
    task = await delegate(alita, "kai")
    await worker.bus.read(task.id)
    await worker.kill()
    for command in ("inbox", "waits", "who"):
        await rig.cli(command, "--as", "kai/one")
    assert (await session_of(alita, "kai/one")).state == "gone"
    back = await rig.bus("kai/one")
    assert await woken(back) == await woken(kai2) == [task.id]
    assert (await kai2.read(task.id)).claimed_by == kai2.address


@pytest.mark.settings(stall_min=STALL_SEC / 60)
async def test_an_unread_task_stalls_and_can_be_sent_elsewhere(rig, alita, kai, kai2):
    task = await delegate(alita, kai)
    stall = await wake(alita)
    assert (stall.reason, stall.task_id) == ("unread", task.task_id)
    assert (await alita.wait([task.task_id], timeout=PATIENCE)).outcome == "attention"
    moved = await alita.reply(stall.id, "kai does not answer", hand_to=kai2.address)
    assert await texts(kai) == [] and stall.id not in [row.id for row in await rows(alita)]
    await kai2.reply(moved.id, "there")
    assert await status_of(alita, task) == "done"


@pytest.mark.settings(stall_min=STALL_SEC / 60)
async def test_a_task_that_is_filed_or_left_without_an_answer_stalls(rig, alita, kai):
    filed = await delegate(alita, kai)
    await kai.close(filed.id, outcome="read")
    unanswered = await delegate(alita, kai)
    await alita.close((await kai.reply(unanswered.id, "how?", type="question")).id)
    for task in (filed, unanswered):
        await reaches(alita, task, "stalled: idle")
    await kai.update_status(unanswered.id, "in_progress")
    assert await status_of(alita, unanswered) == "in_progress"


async def test_a_deadline_wakes_the_delegator_and_what_comes_after_waits_for_the_late_result(rig, alita, kai, kai2):
    task = await delegate(alita, kai, response_by="500ms")
    following = await delegate(alita, kai2, after=[task.task_id])
    stall = await wake(alita)
    wait = await wait_of(alita, task)
    assert (stall.reason, wait.state, wait.status, wait.reason) == ("overdue", "expired", "stalled", "overdue")
    await alita.close(stall.id)
    assert (await alita.wait([task.task_id], timeout=0)).outcome == "timeout"
    prolonged = await delegate(alita, kai, response_by="100ms")
    assert (await alita.close((await wake(alita)).id, outcome="rearm")).wait == "open"
    assert await status_of(alita, prolonged) == "sent"
    await kai.reply(task.id, "late")
    assert (await wake(alita)).status == await status_of(alita, task) == "done"
    assert (await wake(kai2)).id == following.id


async def test_a_cancellation_that_races_a_deadline_leaves_no_stall_behind(rig, alita, kai):
    async def cancel_at(task, moment):
        await asyncio.sleep(moment - time.time())  # Spread over the moment at which the node acts.
        await alita.cancel(task.task_id)

    deadline = time.time() + 2.5
    tasks = [await delegate(alita, kai, response_by=datetime.fromtimestamp(deadline)) for _ in range(12)]
    await asyncio.gather(*(cancel_at(task, deadline + place * 0.03) for place, task in enumerate(tasks)))
    await monitor_has_looked(rig)
    waits = (await alita.waits(include_closed=True)).waits
    assert [(wait.state, wait.status) for wait in waits] == [("closed", "cancelled")] * 12
    assert await texts(alita) == await texts(kai) == []


@pytest.mark.settings(gone_grace_sec=3)
async def test_time_in_which_the_host_slept_does_not_count(rig, alita):
    worker = await Client.start(rig, "kai/one")
    task = await delegate(alita, worker)
    await worker.kill()
    await monitor_has_looked(rig)
    with frozen(rig.files.node.pid()):
        await asyncio.sleep(3)  # The sleep itself is what is tested.
    woke = time.monotonic()
    assert (await wake(alita)).task_id == task.task_id
    assert time.monotonic() - woke > 1


@pytest.mark.settings(stall_min=0.3 / 60)
async def test_tasks_are_tended_together_and_an_outage_resets_no_timer(rig, alita, kai, monkeypatch):
    host = alita.session.host
    node = rig.files.node.pid()
    freeze(node)
    rig.stack.callback(os.kill, node, signal.SIGCONT)
    *tasks, unlucky = [await delegate(alita, kai, task_id=name) for name in "abcd"]
    apply = host.judge.apply_as_seen
    together = asyncio.Barrier(len(tasks))

    async def apply_together_or_fail(seen, event):
        if seen.value.task_id == unlucky.task_id:
            raise Unreachable("The bus stopped answering.")
        await together.wait()
        await apply(seen, event)

    monkeypatch.setattr(host.judge, "apply_as_seen", apply_together_or_fail)
    monitoring = asyncio.create_task(persist(Monitor(host).run))
    try:
        for task in tasks:
            assert (await arrived(alita, task)).reason == "unread"
    finally:
        monitoring.cancel()
