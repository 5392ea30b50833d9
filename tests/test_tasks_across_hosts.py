"""Tasks between linked hosts, also through a cut link."""

import asyncio

from natsbus.bus.tasks import graph
from natsbus.home import projects
from natsbus.runners.jobs import config, control, overview
from tests.hosts import another_host, link
from tests.rig import texts, until
from tests.tasks import (
    Client,
    arrived,
    delegate,
    emptied,
    reaches,
    rows,
    status_of,
    stop_hook,
    wait_of,
    wake,
)


async def test_a_task_that_is_cancelled_across_a_cut_link_leaves_the_other_inbox(pair, alita):
    crew = await pair.mini.bus("kai/crew")
    begun = await delegate(alita, crew)
    await crew.read((await arrived(crew, begun)).id)
    await pair.cut()
    queued = await delegate(alita, crew)
    edges = (await graph.picture(alita.session.host)).edges
    assert (await wait_of(alita, queued)).progress == edges[-1].progress == "queued"
    for task in (begun, queued):
        assert "not reachable" in (await alita.cancel(task.task_id, "no need")).warnings[0]
    await pair.mend()

    async def only_the_stop():
        return await texts(crew) == [f"Stop work on {begun.id}: cancelled by {alita.address}: no need"]

    await until(only_the_stop)
    await crew.read((await wake(crew)).id)
    assert await stop_hook(crew) == await texts(alita) == []


async def test_a_job_that_is_cancelled_before_it_can_start_never_runs(pair, alita):
    mini = pair.mini
    ran = mini.cwd / "ran"
    projects.register(mini.home, "shop", mini.cwd)
    config.put(mini.home, ("allow", "shop"), lambda _: {"from": ["alita@laptop"]})
    config.put(mini.home, ("models", "fake"), lambda _: ["sh", "-c", "echo $NATSBUS_JOB >> ran"])

    def job():
        return delegate(alita, "shop@mini", job={"model": "fake"}, allow_unknown=True)

    async def all_has_crossed():
        return await alita.session.host.peers.queued("mini") == 0

    with_no_dispatcher = await job()
    await alita.cancel(with_no_dispatcher.task_id)
    await until(all_has_crossed)
    await asyncio.to_thread(control.start, mini.home)
    await pair.cut()
    with_no_link = await job()
    await alita.close(with_no_link.id)
    wanted = await job()
    await asyncio.sleep(1.3)  # Only mail that was queued for longer than the clocks can be misjudged is held back.
    await pair.mend()
    assert (await wake(alita)).task_id == wanted.task_id
    assert ran.read_text().split() == [wanted.id]
    assert all(job.ended for job in await overview.every_task(alita.session.host) if job.id != wanted.id)


async def test_a_hand_over_crosses_hosts_and_a_cancellation_follows_it(pair, alita, kai):
    crew = await pair.mini.bus("kai/crew")
    vera = await pair.mini.bus("vera/far")
    task = await delegate(alita, crew)
    await crew.reply((await arrived(crew, task)).id, "it is on the laptop", hand_to=f"{kai.address}@laptop")
    await kai.reply((await wake(kai)).id, "there")
    assert (await wake(alita)).status == "done" and (await wait_of(alita, task)).delegated_to == kai.address

    task = await delegate(alita, crew)
    await arrived(crew, task)
    await pair.cut()
    await crew.reply(task.id, "yours", hand_to=vera.address)
    await alita.cancel(task.task_id)
    await pair.mend()
    await emptied(vera)
    assert await status_of(alita, task) == "cancelled"


async def test_a_task_that_its_executors_host_has_released_can_be_handed_over(pair, alita):
    crew = await pair.mini.bus("kai/crew")
    vera = await pair.mini.bus("vera/far")
    first = await delegate(alita, crew)
    later = await alita.send(crew.address, "And then this", after=[first.task_id])
    await crew.reply((await arrived(crew, first)).id, "One is done.")
    await crew.reply((await arrived(crew, later)).id, "yours", hand_to=vera.address)
    moved = await wake(vera)
    assert moved.sender == "kai@mini"
    await vera.reply(moved.id, "Two is done.")
    await reaches(alita, later, "done")
    assert await texts(crew) == []


async def test_a_host_out_of_reach_and_a_death_on_it_each_stall_once(cold):
    cold.configure(gone_grace_sec=0.5, stall_min=0.02)
    pair = await link(await cold.up(), await another_host(cold, "mini"))
    alita = await cold.bus("alita/hub")
    worker = await Client.start(pair.mini, "kai/crew")
    task = await delegate(alita, worker)
    await worker.bus.read((await arrived(worker.bus, task)).id)
    await pair.cut()
    assert (await wake(alita)).reason == "unreachable"
    await pair.mend()
    await reaches(alita, task, "in_progress")
    await worker.kill()
    assert (await wake(alita)).reason == "gone"
    assert [row.reason for row in await rows(alita)] == ["gone"]


async def test_an_address_that_two_hosts_know_goes_to_the_hub_with_a_warning(pair):
    await pair.hub.bus("pay/pay")
    await pair.mini.bus("pay/pay")
    sender = await pair.mini.bus("kai/crew")

    async def warned():
        sent = await sender.send("pay/pay", "x", dry_run=True)
        return sent.to == "pay/pay" and sent.warnings

    (warning,) = await until(warned)
    assert "on laptop" in warning and "pay@mini/pay" in warning
    assert (await sender.send("pay@mini/pay", "x")).warnings == []
