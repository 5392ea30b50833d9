"""Whatever befalls the bus, the settings or the dispatcher, a job's agent starts no more often than it must."""

import os
import shutil
import signal
from pathlib import Path

import psutil
import pytest

import natsbus
from natsbus.core import ids
from natsbus.core.address import Address
from natsbus.runners.jobs import intake, overview
from natsbus.runners.jobs import job as jobs
from tests.hosts import another_host, link
from tests.rig import freeze, until
from tests.yard import CLIENTS_OWN, Yard


async def test_a_job_runs_once_through_a_server_restart_and_a_new_link(yard):
    """The yard is on the host that joins a hub, which rewrites its store. The hub has a job of its own."""
    hub = await another_host(yard.rig, "hub")
    hubs_yard = Yard(hub, await hub.bus("alita/work-hub"))
    running = {}
    for one in (yard, hubs_yard):
        await one.start()
        running[one] = await one.send(test="sh -c true")
        await until(one.started)
    queued = await yard.send()
    await yard.until(queued, "pending")
    dispatchers = [one.files.dispatcher.pid() for one in running]

    await yard.rig.kill_server()
    await link(hub, yard.rig)
    for one, job in running.items():
        assert one.alive(job)
        assert (await one.finish(job)).details["status"] == "done"
        assert await one.tally(job) == ("done", 1, 1)
    assert (await yard.finish(queued)).details["status"] == "done"
    assert yard.started() == [running[yard], queued]
    assert [one.files.dispatcher.pid() for one in running] == dispatchers

    # A dispatcher takes these at once, so their senders are not warned that nobody listens.
    yard.set("allow", "docs", to={"from": ["alita", "alita@hub"]})
    sender = hubs_yard.sender

    async def warnings(**job):
        return (await sender.send("docs@laptop", "x", type="request", job=job, dry_run=True)).warnings

    async def is_not_warned():
        return not await warnings()

    await until(is_not_warned)
    assert "no live session" in (await warnings(dispatch=False))[0]
    assert not (await sender.send("docs@laptop", "do it", type="request")).warnings

    async def hub_has_said_so():
        return "memory" in await hubs_yard.host.peers.job_projects("hub")

    await until(hub_has_said_so)
    task = await sender.send("kai/desk", "do it", type="request")
    assert not (await sender.reply(task.id, "yours", hand_to="memory@hub")).warnings
    await yard.stop()
    await until(warnings)
    await hubs_yard.stop()


@pytest.mark.parametrize(
    ("name", "typo"),
    [("AGENT_MAP.json", "{,"), ("config.toml", "[dispatch]\nmax_jobs = two")],
    ids=["roster", "config"],
)
async def test_unreadable_settings_hold_jobs_and_end_none(yard, name, typo):
    yard.rig.configure(stall_min=0.001)  # The node has read its settings, so only the dispatcher takes this.
    await yard.start()
    tested = await yard.send(test="sh -c true")
    untested = await yard.send(to="memory")
    queued = await yard.send()
    await until(lambda: {tested, untested} <= set(yard.started()))
    await yard.until(queued, "pending")
    # A send reads the settings too, so this one is made beforehand and stored while they are broken.
    sent = await yard.host.mail.find(queued)
    new_id = "0" * 10
    arriving = sent._replace(id=new_id, thread_id=ids.thread_of(new_id), task_id=None, to=Address("docs"))

    file = yard.rig.home.path / name
    correct = file.read_text()
    file.write_text(typo)
    await yard.host.mail.append(arriving)
    yard.release(tested)
    yard.release(untested, "memory")
    yard.release(arriving.id, "docs")
    await until(lambda: yard.results(untested))
    await until(lambda: yard.answers(tested, "event"))
    await until(lambda: yard.answers(queued, "event"))
    notes = {job.id: job.note for job, _ in await jobs.stored(yard.host)}
    assert notes[tested] == notes[queued] == intake.held_note(yard.host)
    assert sorted(yard.started()) == sorted([tested, untested])

    file.write_text(correct)
    yard.release(queued)
    for job in (tested, untested, queued, arriving.id):
        assert await yard.tally(job) == ("done", 1, 1)
    held = [row.summary.split()[1] for row in await yard.sender.watch(0) if "is held" in row.summary]
    assert sorted(held) == sorted([tested, queued])


async def test_a_killed_dispatcher_comes_back_with_its_variables_and_repeats_no_finished_work(cold, monkeypatch):
    with monkeypatch.context() as starting_client:
        for name, value in (CLIENTS_OWN | {"ONLY_THE_NODES": "1"}).items():
            starting_client.setenv(name, value)
        await cold.up()
    for process in (cold.files.node, cold.files.server):
        assert not CLIENTS_OWN.keys() & psutil.Process(process.pid()).environ().keys()
    yard = Yard(cold, await cold.bus("alita/work-hub"))
    await yard.start(API_KEY="only in this shell", **CLIENTS_OWN)

    # It is killed while the agent runs, and then while the test does.
    job = await yard.send(test="sh -c 'echo >> tests; until test -e passes; do sleep 0.02; done'")
    await until(yard.started)
    first = yard.variables(job)
    assert first["API_KEY"] == "only in this shell" and not CLIENTS_OWN.keys() & first.keys()
    await yard.until(job, "in_progress")
    await yard.kill()
    await until(lambda: yard.started() == [job, job])
    assert yard.variables(job) == first and "ONLY_THE_NODES" not in first
    assert yard.files.wanted.stat().st_mode & 0o777 == 0o600
    yard.release(job)
    await until((cold.cwd / "scillm/tests").exists)
    await yard.kill()
    (cold.cwd / "scillm/passes").touch()
    assert (await yard.wake()).details["verified"]
    assert await yard.tally(job) == ("done", 2, 1)


async def test_a_dispatcher_that_dies_before_the_result_is_stored_only_sends_it(yard):
    await yard.start()
    job = await yard.send()
    await yard.until(job, "in_progress")
    await until(yard.started)
    server = yard.rig.files.server.pid()
    freeze(server)
    yard.release(job)
    await until(lambda: "done: unverified" in yard.files.job_log(job).read())
    await yard.kill()
    os.kill(server, signal.SIGKILL)
    assert (await yard.wake()).summary.startswith("done: unverified")
    assert await yard.tally(job) == ("done", 1, 1)


async def test_a_send_draws_no_warning_a_queued_job_is_not_running_and_a_cancelled_one_keeps_its_progress(yard):
    await yard.start()
    by_command = await yard.rig.json("send", "--as", yard.sender.address, "--to", "scillm", "--type", "bug", "first")
    by_library = await yard.sender.send("scillm", "second", type="request")
    assert not by_command.get("warnings") and not by_library.warnings
    job = by_command["id"]
    queued = by_library.id
    await yard.until(job, "in_progress")
    await yard.until(queued, "pending")

    async def counted():
        return await overview.count(yard.host) == overview.Count(running=1, queued=1)

    await until(counted)
    for cancelled in (queued, job):
        await yard.sender.cancel(cancelled)

    async def recorded_endings():
        records = [record for record, _ in await jobs.stored(yard.host)]
        return all(record.ended for record in records) and {record.id: record.progress for record in records}

    assert await until(recorded_endings) == {job: 50, queued: 0}
    assert (await overview.find(yard.host, job)).progress == 50


@pytest.mark.long
async def test_an_upgraded_dispatcher_runs_the_new_code_and_its_jobs_go_on(cold, tmp_path, monkeypatch):
    package = shutil.copytree(Path(natsbus.__file__).parent, tmp_path / "installed" / "natsbus")
    monkeypatch.setenv("PYTHONPATH", str(package.parent))
    yard = Yard(await cold.up(), await cold.bus("alita/hub"))
    cold.stack.push_async_callback(yard.stop)
    yard.set("max_jobs", to=3)
    yard.set("models", "echoing", to=["echo", "old code"])
    await yard.start()
    gate = "until test -e go; do sleep 0.02; done"
    in_agent = await yard.send(script=f"echo early; echo $NATSBUS_JOB >> ../started; {gate}")
    in_test = await yard.send(to="docs", script="true", test=f"sh -c 'echo >> runs; {gate}'")
    await yard.until(in_agent, "in_progress")
    await until((cold.cwd / "docs/runs").exists)
    pid = yard.files.dispatcher.pid()

    with (package / "runners/jobs/config.py").open("a") as module:
        module.write('\nConfig.command = lambda *_: ["echo", "new code"]\n')
    (package / "__init__.py").touch()

    async def a_new_job_gets_the_new_code():
        await yard.send(to="memory", model="echoing")
        return "new code" in (await yard.wake()).summary

    await until(a_new_job_gets_the_new_code)

    (cold.cwd / "scillm/go").touch()
    assert (await yard.wake()).summary.endswith("early")
    (cold.cwd / "docs/go").touch()
    assert (await yard.wake()).details["verified"]
    assert (await yard.tally(in_agent), await yard.tally(in_test)) == (("done", 1, 1), ("done", 0, 1))
    assert ((cold.cwd / "docs/runs").read_text(), yard.files.dispatcher.pid()) == ("\n", pid)


async def test_a_dispatcher_of_another_installation_is_named_and_replaced_between_jobs(yard):
    await yard.start()
    job = await yard.send()
    await yard.until(job, "in_progress")
    pid = yard.files.dispatcher.pid()
    (yard.files.folder / "installation").unlink()  # An earlier release keeps no such record.
    assert "may refuse newer settings" in (await yard.rig.cli("doctor", code=None)).stdout
    await yard.finish(job)
    await until(lambda: yard.files.dispatcher.pid() not in (None, pid))
    assert await yard.tally(job) == ("done", 1, 1)
