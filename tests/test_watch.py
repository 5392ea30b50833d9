"""Waking, through real `watch` processes."""

import asyncio
import json
import os
import shlex
import signal
import sys
import time

import psutil
import pytest

from natsbus.bus.waking.listener import Listener
from natsbus.clients.waking.command import WakeCommand
from natsbus.core.wake import Wakes, Woke
from tests.rig import DIRECT, PATIENCE, finished, freeze, frozen, line, session_of, texts, until, woken


async def test_watch_sleeps_through_notices_and_exits_on_a_wake(rig, alita, kai):
    watch = await rig.watch(kai)
    assert (await session_of(alita, kai.address)).listening
    await alita.send(kai.address, "a notice")
    task = await alita.send(kai.address, "two\nlines \x1b[2J", type="request")
    done = await finished(watch)
    assert (done.returncode, task.warnings) == (0, [])
    assert done.stdout == f"{task.id} delegation from alita/work-hub: two\\nlines \\x1b[2J\n"
    assert len(await texts(kai, unread_only=True)) == 2
    assert not (await session_of(alita, kai.address)).listening


async def test_a_result_with_no_listener_wakes_the_next_watch_once(rig, alita, kai):
    result = await kai.reply((await alita.send(kai.address, "work", type="request")).id, "done")
    await rig.kill_server()
    assert (await rig.cli("watch", "--as", alita.address)).stdout.startswith(result.id)
    assert (await rig.cli("watch", "-agent", alita.address, "-wait", "0.2s")).stdout == ""


async def test_waiting_messages_make_one_wake_without_the_read_and_closed(rig, alita, kai):
    sends = [await alita.send(kai.address, str(n), type="question") for n in range(5)]
    await kai.read(sends[0].id)
    await kai.close(sends[1].id)
    notice = await alita.send(kai.address, "fyi")
    done = await rig.cli("watch", "--as", kai.address, "--json")
    assert [json.loads(row)["id"] for row in done.stdout.splitlines()] == [sent.id for sent in sends[2:]]
    assert (await rig.cli("watch", "--as", kai.address, "--all")).stdout.startswith(notice.id)


async def test_follow_keeps_going_through_a_server_restart(rig, alita, kai):
    watch = await rig.watch(kai, "--follow")
    for _ in range(3):
        sent = await alita.send(kai.address, "x", priority="urgent")
        assert (await line(watch)).startswith(sent.id)
        await rig.kill_server()


async def test_a_killed_listener_loses_no_wake(rig, alita, kai):
    watch = await rig.watch(kai)
    freeze(watch.pid)
    task = await alita.send(kai.address, "work", type="request")
    watch.kill()
    await watch.wait()
    assert not (await session_of(alita, kai.address)).listening
    assert await woken(kai) == [task.id]


async def test_a_new_watch_takes_over(rig, alita, kai):
    old = await rig.watch(kai)
    new = await rig.watch(kai)
    replaced = await finished(old)
    assert (replaced.returncode, replaced.stdout) == (0, "") and "taken over" in replaced.stderr
    sent = await alita.send(kai.address, "x", type="chat")
    assert (await line(new)).startswith(sent.id)


async def test_watch_ends_with_its_client(rig, kai):
    client = await rig.spawn("-c", "input()", program=[sys.executable])
    watch = await rig.watch(kai, env={"CLAUDE_PID": str(client.pid)})
    await finished(client, b"\n")
    assert (await finished(watch)).returncode == 0


async def test_a_shared_delegation_wakes_every_session_until_one_claims_it(rig, alita, kai, kai2):
    task = await alita.send("kai", "work", type="request")
    assert await woken(kai) == await woken(kai2) == [task.id]
    await kai.read(task.id)
    assert await woken(kai) == await woken(kai2) == await woken(await rig.bus("kai/third")) == []


async def test_a_result_in_the_shared_box_wakes_only_the_waits_owner(alita, kai, kai2):
    result = await alita.send("kai", "done", type="response", task_id=(await kai.expect("x")).task_id)
    assert (await woken(kai2), await woken(kai)) == ([], [result.id])


async def test_the_cap_postpones_all_but_a_first_result(cold):
    cold.configure(wake_cap=2)
    await cold.up()
    alita, kai, vera = [await cold.bus(f"{name}/x") for name in ("alita", "kai", "vera")]
    task = await alita.send(kai.address, "work", type="request")
    for expected in (True, True, False):
        question = await kai.reply(task.id, "?", type="question")
        assert await woken(alita) == ([question.id] if expected else [])
    assert "wake cap" in (await alita.waits()).waits[0].postponed
    first, _ = await kai.reply(task.id, "result"), await vera.send(alita.address, "other sender")
    assert await woken(alita) == [first.id]
    second, other = await kai.reply(task.id, "again"), await vera.send(alita.address, "?", type="question")
    assert await woken(alita) == [other.id]

    almost_an_hour_ago = time.time() - 3599
    await alita.session.host.store.wakes.put("alita.x", Wakes((Woke(kai.address, almost_an_hour_ago),) * 2))
    assert [row.id for row in await asyncio.wait_for(alita.watch(), PATIENCE / 2)] == [second.id]


async def test_exec_gets_the_wake_as_json_and_a_failure_keeps_it(rig, alita, kai):
    watch = await rig.watch(kai, "--exec", "false")
    assert (await session_of(alita, kai.address)).woken_by == "exec"
    sent = await alita.send(kai.address, "$(id); `id`", type="question")
    assert (await finished(watch)).returncode == 1
    wake = json.loads((await rig.cli("watch", "--as", kai.address, "--exec", "cat -")).stdout)
    assert [(row["id"], row["summary"]) for row in wake["messages"]] == [(sent.id, "$(id); `id`")]


async def test_exec_names_a_script_that_cannot_start_and_keeps_the_wake(rig, alita, kai, tmp_path):
    script = tmp_path / "nudge"
    script.write_bytes(b"#!/bin/sh\r\ncat\r\n")
    script.chmod(0o700)
    sent = await alita.send(kai.address, "?", type="question")
    done = await rig.cli("watch", "--as", kai.address, "--exec", script, code=1)
    assert f"{script} cannot be run" in done.stderr and "#!" in done.stderr
    assert await woken(kai) == [sent.id]


async def test_exec_can_be_cancelled_as_its_program_starts(rig, kai, tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    script = f"exec 3<&0; cat <&3 >/dev/null 4> {pipe} & wait"  # The child holds the input open until that ends.
    run = asyncio.create_task(WakeCommand(rig.home.caller, shlex.join(["sh", "-c", script])).run(kai.address, []))
    while not any(script in (one.info["cmdline"] or ()) for one in psutil.process_iter(["cmdline"])):
        await asyncio.sleep(0)
    with pipe.open("rb"):  # This holds up the event loop until the child runs.
        run.cancel()
        await until(lambda: run.done())
    assert run.cancelled()


async def test_watch_does_not_pass_off_a_dead_bus_as_a_quiet_one(rig, kai):
    watch = await rig.watch(kai, "--wait", "5s")
    freeze(watch.pid)
    await rig.down()
    watch.send_signal(signal.SIGCONT)
    assert (await finished(watch)).returncode == 3


@pytest.mark.parametrize("standby", [False, True])
async def test_a_listener_that_is_replaced_in_the_middle_of_a_look_leaves_the_wake_to_the_new_one(rig, alita, standby):
    kai = await rig.bus("kai/x")
    glance = kai.session.glance
    looking, replaced = asyncio.Event(), asyncio.Event()
    told = []

    async def slow_glance(*arguments, **options):
        looking.set()
        await replaced.wait()
        return await glance(*arguments, **options)

    async def hand_over(rows):
        told.extend(rows)

    kai.session.glance = slow_glance
    old = asyncio.create_task(Listener(kai.session, hand_over, standby=standby).run(0))
    await looking.wait()
    new = await rig.watch(kai, env=DIRECT)
    with frozen(new.pid):
        sent = await alita.send(kai.address, "for the new one", type="question")
        replaced.set()
        assert (await old, told) == (False, [])
    assert (await line(new)).startswith(sent.id)


@pytest.mark.parametrize("way", ["watch", "inbox"])
async def test_a_sender_is_not_warned_of_a_listener_that_its_message_has_already_woken(alita, kai, way, monkeypatch):
    listening = asyncio.create_task(kai.watch(PATIENCE) if way == "watch" else kai.inbox(wait_sec=PATIENCE))
    directory = alita.session.host.directory
    warnings_for = directory.warnings_for

    async def listens():
        return (await session_of(alita, kai.address)).listening

    async def slow_warnings(*arguments, **options):
        await listening
        assert not await listens()
        return await warnings_for(*arguments, **options)

    await until(listens)
    monkeypatch.setattr(directory, "warnings_for", slow_warnings)
    assert (await alita.send(kai.address, "now", type="question")).warnings == []
    assert "not listening" in (await alita.send(kai.address, "later", type="question")).warnings[0]
