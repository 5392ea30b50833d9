"""The dispatcher as a real process, with shell scripts for agents."""

import asyncio
import json
import os
import pty
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from natsbus import Attachment, Refused
from natsbus.core import ids
from natsbus.core.mark import Mark
from natsbus.home import projects
from natsbus.runners.jobs import control, overview
from natsbus.runners.jobs.dispatcher import KEPT_JOBS
from natsbus.runners.jobs.files import JOB_LOG_BYTES, DispatchFiles
from tests.rig import NATSBUS, line, until
from tests.warm import without_warm_starts
from tests.yard import CLIENTS_OWN


async def test_the_story_of_two_hosts(cold):
    story = Path(__file__).parents[1] / "examples" / "jobs" / "story.py"
    output = (await cold.cli(story, program=[sys.executable])).stdout
    test = "`pytest tests/test_providers.py -x`"
    expected = [
        f"woken: done: verified, {test} passed on attempt 2 of 3. start() did not look",
        "webhook: message_sent pending dispatched in_progress needs_verification in_progress needs_verification done "
        "message_acked",
        "monitor: registered 0/4 1/4 2/4 3/4 2/4 3/4 4/4",
        "woken: failed: timed out",
        f"woken: failed: {test} still fails after 3 attempts",
        f"woken: done: verified, {test} passed on attempt 1 of 3",
        "The test command 'make clean' is not allowed",
        "stranger@laptop is not allowed",
        "tasks: done failed failed done refused refused",
    ]
    told = [text for text in output.splitlines() if text.startswith("  ")]
    assert all(wanted in text for wanted, text in zip(expected, told, strict=True)), output


async def test_jobs_run_by_priority_one_to_a_project_and_two_in_all(yard):
    low, normal = await yard.send(priority="low"), await yard.send()
    crash = await yard.send("it crashes")
    second, third = await yard.send(to="memory", priority="high"), await yard.send(to="docs", priority="low")
    withdrawn = await yard.send(to="docs")
    await yard.start()
    await until(lambda: len(yard.started()) == 2)
    assert set(yard.started()) == {crash, second}
    await yard.sender.close(withdrawn)
    await yard.until(withdrawn, "cancelled")
    assert "withdrawn" in (await overview.find(yard.host, withdrawn)).note
    await yard.until(crash, "in_progress")
    await yard.until(third, "pending")
    progress = {wait.message_id: wait.progress for wait in (await yard.sender.waits()).waits}
    assert (progress[crash], progress[third]) == ("in_progress", "pending")
    listed = await yard.rig.json("list", "--status", "in_progress", "--project", "scillm")
    assert [row["id"] for row in listed["messages"]] == [crash]
    assert (await overview.find(yard.host, f"t-{crash}")).model == "opus"

    for job in (crash, normal, low):
        assert "unverified" in (await yard.finish(job)).summary
    await until(lambda: third in yard.started())
    assert yard.started()[2:] == [normal, low, third]


async def test_the_prompt_holds_the_message_its_thread_its_files_memory_and_the_failure(yard):
    yard.set("memory_command", to=["sh", "-c", "echo recalled: $(cat)"])
    await yard.start()
    await yard.send("the provider cache races", script="echo A lock around the cache cured it.")
    await yard.wake()
    await yard.send("the provider cache races too", script="echo A dead end.; exit 1")
    await yard.wake()

    yard.set("models", "scribe", to=["sh", "-c", "cat > prompt$NATSBUS_ATTEMPT"])
    earlier = await yard.sender.send("kai", "It began on Monday.")
    await yard.sender.send(
        "scillm",
        "another provider race",
        type="bug",
        thread_id=earlier.thread_id,
        details={"build": 77},
        files=[Attachment(name="trace.txt", content="line 12 in boot")],
        job={"model": "scribe", "test": "sh -c 'echo 2 is not $((1+2)) $0; test -e prompt2' '$(touch shell)'"},
    )
    result = await yard.wake()
    assert result.details == {"status": "done", "verified": True, "attempts": 2, "model": "scribe"}
    first, second = ((yard.rig.cwd / "scillm" / f"prompt{n}").read_text() for n in (1, 2))
    for part in (
        "It began on Monday.",
        '"build": 77',
        "line 12 in boot",
        "A lock around",
        "recalled: another provider",
    ):
        assert part in first and part in second
    assert "dead end" not in first and "2 is not 3" not in first and "2 is not 3 $(touch shell)" in second
    assert not (yard.rig.cwd / "scillm" / "shell").exists()


async def test_the_agent_can_ask_but_cannot_send_the_result_or_see_other_mail(yard):
    live = await yard.rig.bus("scillm/scillm")
    await yard.sender.send(live.address, "for the live session")
    other = await yard.send("for any live session", dispatch=False)
    await yard.start()
    natsbus = shlex.join(NATSBUS)
    script = f"""
        {natsbus} reply $NATSBUS_JOB 'Which port?' && {natsbus} watch && {natsbus} inbox
        {natsbus} reply $NATSBUS_JOB 'all done' --result 2>&1; {natsbus} close {other} 2>&1; true
    """
    job = await yard.send(script=script)
    question = await yard.wake()
    assert (question.summary, question.reply_to) == ("Which port?", f"scillm/job-{job}")
    await yard.sender.reply(question.id, "Port 8080.")
    result = await yard.wake()
    assert result.summary.startswith("done: unverified") and "Port 8080." in result.summary
    assert "The dispatcher reports on this job" in result.summary and "no part of this job" in result.summary
    assert "live session" not in result.summary
    assert [(row.read, row.claimed_by) for row in (await live.inbox()).messages] == [(False, None)] * 2

    async def tidy():
        sessions = [session.address for session in (await live.status("scillm")).sessions]
        return sessions == [live.address]

    await until(tidy)


async def test_a_job_and_a_live_session_share_one_claim(yard):
    taken = await yard.send()
    async with yard.rig.mcp(cwd=yard.rig.cwd / "scillm") as tools:
        await tools.bus_read(message_id=taken)
        await yard.start()
        job = await yard.send()
        await until(yard.started)
        assert f"job-{job} has claimed" in await tools.refused("bus_reply", message_id=job, summary="mine")
        await yard.finish(job)
        assert yard.started() == [job]
        assert (await overview.find(yard.host, taken)).note == "scillm/scillm has claimed it"
    await until(lambda: yard.started() == [job, taken])

    await yard.rig.cli("update-status", taken, "failed", "--note", "not now", "--as", "scillm/desk")
    assert (await yard.wake()).summary == "failed: not now"
    await until(lambda: not yard.alive(taken))
    await yard.until(taken, "failed")


async def test_every_bad_ending_wakes_the_sender_and_leaves_no_process(yard):
    yard.set("models", "absent", to=["no-such-agent"])
    await yard.start()
    flood = f"head -c {5 * JOB_LOG_BYTES} /dev/zero | tr '\\0' x; printf '\\033[2Jout of credit\\377' >&2; exit 7"
    for options, reason in (
        ({"model": "absent"}, "cannot run no-such-agent"),
        ({"script": "kill -9 $$"}, "was ended by signal 9"),
        ({"script": "true", "test": "no-such-test"}, "cannot run no-such-test"),
        ({"script": "true", "test": "sh -c 'sleep 600'", "timeout_min": 0.02}, "while the test ran"),
        ({"script": flood, "test": "sh -c 'touch tested'"}, "exited with 7"),
    ):
        job = await yard.send(**options)
        result = await yard.wake()
        assert result.summary.startswith("failed: ") and reason in result.summary and result.details["attempts"] == 1
    assert not (yard.rig.cwd / "scillm" / "tested").exists()
    log = (await yard.rig.cli("dispatch", "log", job[:6])).stdout
    assert "out of credit" in log and "\033" not in log and JOB_LOG_BYTES / 2 < len(log) < JOB_LOG_BYTES + 100

    for timeout_min in (0.03, 0.3):  # On a busy machine the shorter time can be up before the agent has started.
        job = await yard.send("deaf", timeout_min=timeout_min)
        assert "timed out" in (await yard.wake()).summary
        if job in yard.started():
            break
    assert job in yard.started() and not yard.alive(job)
    assert {wait.progress for wait in (await yard.sender.waits()).waits} == {"failed"}


async def test_a_job_runs_again_after_the_node_or_its_dispatcher_ends_but_not_for_ever(yard):
    await yard.start(API_KEY="only in this shell")
    job = await yard.send()
    await until(yard.started)
    await yard.rig.down()
    assert not yard.files.dispatcher.held() and not yard.alive(job)
    await yard.rig.up()

    async def recorded(interruptions):
        record = await overview.find(yard.host, job)
        return (record.step, record.interruptions) == ("in_progress", interruptions)

    for kills in range(3):
        await until(lambda kills=kills: yard.started().count(job) == 2 + kills)
        await until(lambda kills=kills: recorded(kills))
        if kills == 0:
            assert yard.variables(job)["API_KEY"] == "only in this shell"
            yard.files.wanted.unlink()  # From here on the node starts none, as with a dispatcher in the foreground.
        assert not CLIENTS_OWN.keys() & yard.variables(job).keys()
        await yard.kill()
        await until(lambda: not yard.alive(job))
        assert "dispatch start" in (await overview.find(yard.host, job)).note
        if kills == 0:
            # The next one is not reaped until the test ends, so it stays a zombie when it is killed.
            command = [*NATSBUS, "dispatch", "start", "--foreground"]
            unreaped = subprocess.Popen(command, env=without_warm_starts(yard.rig.env(**CLIENTS_OWN)))
            yard.rig.stack.callback(unreaped.wait)
            yard.rig.stack.callback(unreaped.kill)
        else:
            await yard.start()
            yard.files.wanted.unlink()
    assert "interrupted 3 times" in (await yard.wake()).summary
    assert await yard.tally(job) == ("failed", 4, 1)


async def test_a_job_goes_on_while_an_outdated_node_is_replaced(yard):
    await yard.start()
    job = await yard.send()
    await until(yard.started)
    old_pid = yard.rig.files.node.pid()
    (yard.rig.home.node_dir / "installation").unlink()  # The first release writes none.
    await yard.rig.cli("up", "--renew")
    assert yard.rig.files.node.pid() not in (None, old_pid)
    assert (await yard.finish(job)).details["status"] == "done"
    assert yard.started() == [job]


async def test_what_is_not_allowed_stays_ordinary_mail(yard, kai):
    await yard.start()
    nested = await yard.rig.bus(f"docs/job-{await yard.send(dispatch=False)}")
    for sender, to, job, reason in (
        (kai, "scillm", None, "natsbus dispatch allow scillm --from kai"),
        (yard.sender, "vera", {"test": "sh"}, "Jobs are not allowed in vera"),
        (yard.sender, "scillm", {"test": "make"}, "'make' is not allowed"),
        (yard.sender, "scillm", {"model": "sonet"}, "Did you mean sonnet?"),
        (yard.sender, "scillm", {"timeout_min": "soon"}, "timeout_min"),
        (nested, "scillm", None, "cannot start another job"),
    ):
        sent = await sender.send(to, "please", type="request", job=job)
        (notice,) = await sender.watch(30)
        assert reason in notice.summary and notice.task_id == sent.task_id
        assert (await sender.read(sent.id)).location == f"shared:{to}"
    assert all(not wait.unhandled_returns for wait in (await yard.sender.waits()).waits)

    plain = await yard.rig.plain()
    told = await plain.subscribe("bus.external.*")
    posing = {"summary": "x", "type": "bug", "kind": "delegation", "from": "alita", "reply_to": "alita/work-hub"}
    await plain.publish("bus.scillm._all", json.dumps(posing).encode())
    assert b"never starts a job" in (await told.next_msg(30)).data

    await yard.sender.send("vera", "an ordinary request", type="request")
    await yard.sender.send("scillm/desk", "for one session", type="bug")
    await yard.sender.send("scillm", "only a notice", type="bug", kind="notice")
    old = (await yard.host.mail.find(sent.id))._replace(id="0" * 10, sender=yard.sender.session.me, imported=True)
    await yard.host.mail.append(old, old.encode())

    # A refusal stands, whatever is allowed later.
    yard.set("allow", "scillm", to={"from": ["alita", "kai"], "test": ["make"]})
    await asyncio.to_thread(control.stop, yard.rig.home)
    await yard.start()
    await yard.finish(job := await yard.send())
    assert yard.started() == [job]
    assert len(await overview.every_task(yard.host, only_jobs=True)) == 8
    with pytest.raises(Refused, match="No job"):
        await overview.find(yard.host, old.id)


async def test_only_the_latest_jobs_keep_their_logs_and_a_record_that_is_junk_is_passed_over(yard):
    yard.files.create()
    old = [ids.digest(str(number), 10) for number in range(KEPT_JOBS + 2)]
    for number, job in enumerate(old):
        yard.files.job_log(job).write(b"output")
        os.utime(yard.files.jobs / f"{job}.log", (number, number))
    await yard.host.store.marks.put("mini.docs._all.junk", Mark(run={"summary": 7}))
    await yard.start()
    await yard.finish(newest := await yard.send())
    await asyncio.to_thread(control.stop, yard.rig.home)
    kept = {path.stem for path in yard.files.jobs.iterdir()}
    assert kept.issuperset([*old[3:], newest]) and kept.isdisjoint(old[:2])
    assert [job.id for job in await overview.every_task(yard.host)] == [newest]


async def test_the_commands_from_an_empty_configuration(rig):
    assert "natsbus register" in (await rig.cli("dispatch", "allow", "scillm", "--from", "kai", code=1)).stderr
    projects.register(rig.home, "scillm", rig.cwd)
    await rig.cli("dispatch", "allow", "SciLLM", "--from", "kai,vera", "--test", "true")
    allowed = await rig.json("dispatch", "allow", "scillm", "--remove", "--from", "vera")
    assert allowed == {"project": "scillm", "from": ["kai"], "test": ["true"]}
    await rig.cli("dispatch", "model", "sonnet", "--", "sh", "-c", "echo fixed")
    send = ("send", "--as", "kai/a", "--to", "scillm", "--type", "bug", "--test", "true", "[red]wrong\033[2J")
    assert "dispatch start" in (await rig.cli(*send)).stderr

    piped = await rig.spawn("tasks", "--follow", "--json")
    screen, terminal = pty.openpty()
    bars = await asyncio.create_subprocess_exec(
        *NATSBUS, "tasks", "--follow", stdout=terminal, env=rig.env(TERM="xterm", COLUMNS="100")
    )
    drawn = bytearray()
    asyncio.get_running_loop().add_reader(screen, lambda: drawn.extend(os.read(screen, 65536)))
    try:
        await until(lambda: b"0% sent (pending)" in drawn and b"dispatch start" in drawn)
        assert (await rig.json("dispatch", "start"))["started"]
        while json.loads(await line(piped))["status"] != "done":
            pass
        await until(lambda: b"100% done" in drawn and b"[red]wrong\\x1b[2J" in drawn)
    finally:
        bars.terminate()
        await bars.wait()
        asyncio.get_running_loop().remove_reader(screen)
        os.close(screen)
        os.close(terminal)
    assert not await asyncio.to_thread(control.start, rig.home)
    assert (await rig.json("dispatch", "status"))["running"]
    assert (await rig.json("dispatch", "stop"))["stopped"]
    assert not DispatchFiles(rig.home).wanted.exists()


async def test_nothing_more_starts_once_the_allowance_is_withdrawn(yard):
    await yard.start()
    job = await yard.send(test="sh -c 'touch tested'")
    await until(yard.started)
    yard.set("allow", "scillm", to=None)
    assert (await yard.finish(job)).summary.startswith("failed")
    assert not (yard.rig.cwd / "scillm" / "tested").exists()


async def test_a_jobs_agent_keeps_its_own_session_whatever_the_project_registered(rig):
    job = {"NATSBUS_JOB": "abcdefghjk", "AB_AGENT": "shop", "AB_SESSION_SLUG": "job-abcdefghjk"}
    async with rig.mcp("--as", "shop/desk", env=job) as tools:
        assert (await tools.bus_status())["me"] == "shop/job-abcdefghjk"
