"""However a turn ends, its executor is woken again or its task stalls."""

import asyncio
import json
import os
import signal
import time
from datetime import datetime

import pytest
from hypothesis import given, strategies

from natsbus import Bus
from natsbus.clients.makes import CLIENTS
from natsbus.clients.transcript import Transcript
from natsbus.core import times
from natsbus.core.presence import LIMITED, Presence
from natsbus.core.setback import TRIES, Cause, Setback
from tests.clients import StandIn, woken_by
from tests.hosts import another_host, link
from tests.notified import Service
from tests.rig import finished, session_of, until, woken
from tests.tasks import Client, delegate, emptied, monitor_has_looked, reaches, rows, status_of, wait_of, wake

SHOP = "shop/shop"
NOW = 2e9


def claude_line(error, **more):
    text = [{"type": "text", "text": "API Error"}]
    return {
        "isApiErrorMessage": True,
        "error": error,
        "message": {"content": text},
    } | more


def codex_line(kind, **payload):
    return {"type": "event_msg", "payload": {"type": kind, **payload}}


def codex_end(info):
    return codex_line("task_complete", error={"message": "No", "codex_error_info": info})


def gemini_line(code):
    return {"type": "error", "content": f'[API Error: {{"error":{{"code":{code}}}}}]'}


def append(path, *lines):
    with path.open("a") as file:
        file.writelines(f"{json.dumps(line)}\n" for line in lines)


WINDOWS = {"primary": {"used_percent": 100, "resets_at": NOW + 60}, "secondary": {"used_percent": 9, "resets_at": 3e9}}
SPENT = {"status": "rejected", "resetsAt": NOW + 60}


@pytest.mark.parametrize(
    ("client", "lines", "told"),
    [
        ("claude", [claude_line("rate_limit", quotaLimits=SPENT)], (Cause.LIMIT, NOW + 60)),
        ("claude", [claude_line("rate_limit", quotaLimits=SPENT | {"status": "allowed"})], (Cause.LIMIT, 0)),
        ("claude", [claude_line("rate_limit", quotaLimits=SPENT | {"resetsAt": "soon"})], (Cause.LIMIT, 0)),
        ("claude", [claude_line("billing_error")], (Cause.ACCOUNT, 0)),
        ("claude", [claude_line("rate_limit"), claude_line("overloaded")], (Cause.ERROR, 0)),
        ("claude", [claude_line("rate_limit", isSidechain=True)], None),
        ("claude", [{"message": claude_line("rate_limit")}], None),
        ("claude", [claude_line("rate_limit", message=7)], None),
        (
            "codex",
            [codex_line("token_count", rate_limits=WINDOWS), codex_end("usage_limit_exceeded")],
            (Cause.LIMIT, NOW + 60),
        ),
        ("codex", [codex_end({"http_connection_failed": {"http_status_code": 401}})], (Cause.ACCOUNT, 0)),
        ("codex", [codex_end("internal_server_error")], (Cause.ERROR, 0)),
        ("codex", [codex_line("token_count", rate_limits=WINDOWS), codex_line("task_complete")], None),
        ("codex", [["task_complete"]], None),
        ("gemini", [gemini_line(401)], (Cause.ACCOUNT, 0)),
        ("gemini", [gemini_line(400) | {"type": "user"}], None),
    ],
)
def test_a_transcript_tells_of_a_failure_once_or_of_nothing(tmp_path, client, lines, told):
    path = tmp_path / "transcript"
    transcript = Transcript(str(path), CLIENTS[client], lambda: 0)
    assert transcript.new_failure(NOW) is None
    append(path, {"text": "x" * 3_000_000}, *lines)
    failure = transcript.new_failure(NOW)
    assert (failure and (failure.cause, failure.resumes_at)) == told
    append(path, {})
    assert transcript.new_failure(NOW) is None


def test_a_line_that_is_written_in_two_parts_is_read_whole(tmp_path):
    path = tmp_path / "transcript"
    transcript = Transcript(str(path), CLIENTS["claude"], lambda: 0)
    line = json.dumps(claude_line("overloaded")) + "\n"
    path.write_text(line[:40])
    assert transcript.new_failure(NOW) is None
    path.write_text(line)
    assert transcript.new_failure(NOW).text == "API Error"


def test_geminis_dialog_gives_the_reset_and_the_key_that_stops():
    lines = [
        "Usage limit reached for gemini-2.5-pro.",
        "Access resets at 12:05 AM CET.",
        "● 1. Switch to flash",
        "  2. Stop",
    ]
    screen = "\n".join(["╭──╮", *(f"│ {line} │" for line in lines), "╰──╯"])
    gemini = CLIENTS["gemini"]
    dialog = gemini.limit_dialog(screen, NOW)
    reset = datetime.fromtimestamp(dialog.limit.resumes_at).astimezone()
    assert (dialog.stop_key, reset.hour, reset.minute) == ("2", 0, 5)
    assert gemini.limit_dialog(f"{screen}\n > {gemini.empty_input}", NOW) is None  # A model has merely printed it.


@given(strategies.floats(0.1, 1e5))
def test_the_tries_after_errors_fit_into_the_time_of_a_stall(stall_sec):
    presence = Presence()
    now = 0
    for _ in range(TRIES):
        error = Setback(Cause.ERROR, at=now)
        presence = presence.prompted().set_back(error).set_back(error)  # A hook and a transcript both tell of it.
        assert not presence.is_refused
        now = presence.setback.next_try(stall_sec)
    assert now < stall_sec
    assert presence.prompted().set_back(Setback(Cause.ERROR, at=now)).is_refused


async def at_work(rig, alita):
    """Claude Code in the middle of a task, and its transcript."""
    project = rig.cwd / "shop"
    project.mkdir()
    await rig.cli("setup", "claude", cwd=project)
    claude = await StandIn.start(rig, project)
    transcript = project / "transcript.jsonl"
    await claude.fire("SessionStart", source="startup", transcript_path=str(transcript))
    await until(lambda: woken_by(alita, SHOP))
    task = await delegate(alita, SHOP)
    await claude.woken()
    append(transcript, claude_line("billing_error"))  # It is from before the prompt, so it is over.
    await claude.fire("UserPromptSubmit", transcript_path=str(transcript))
    await rig.cli("read", task.id, "--as", SHOP)
    await reaches(alita, task, "in_progress")
    return claude, transcript, task


async def test_a_limit_stalls_at_once_and_spends_no_wake_before_the_reset(rig, alita, kai):
    claude, transcript, task = await at_work(rig, alita)
    kept = await delegate(alita, SHOP)
    await claude.fire("StopFailure", error="rate_limit", transcript_path=str(transcript))
    await reaches(alita, task, "stalled: limited")
    await reaches(alita, kept, "stalled: limited")
    assert (await session_of(alita, SHOP)).activity == LIMITED
    assert "usage limit" in (await alita.send(SHOP, "Hello?", type="chat")).warnings[0]
    await alita.reply(task.task_id, "You do it", hand_to=kai.address)
    await monitor_has_looked(rig)
    assert claude.wakes.empty()

    def limited_until(reset):
        append(transcript, claude_line("rate_limit", quotaLimits=SPENT | {"resetsAt": reset}))

    reset = int(time.time()) + 3600
    limited_until(reset)

    async def knows_reset():
        return (await wait_of(alita, kept)).resumes_at == times.stamp(reset)

    await until(knows_reset)
    assert times.stamp(reset) in (await rig.cli("waits", "--as", alita.address)).stdout
    assert times.stamp(reset) in [row["resumes_at"] for row in (await rig.json("tasks"))["tasks"]]
    assert "\tlimited\t" in (await rig.cli("tasks")).stdout
    limited_until(time.time() + 0.5)
    heard = await claude.woken()
    heard += json.dumps(await claude.fire("UserPromptSubmit", transcript_path=str(transcript)))
    assert f"Stop work on {task.id}" in heard and "ended by a usage limit" in heard
    assert await status_of(alita, kept) == "stalled: limited"  # The model may refuse again.
    await claude.fire("PostToolBatch", transcript_path=str(transcript))
    await emptied(alita)


async def test_a_turn_that_is_silent_or_cut_short_stalls_and_a_prompt_shows_what_it_asks(cold):
    cold.configure(stall_min=1.5 / 60)
    rig = await cold.up()
    alita = await rig.bus("alita/work-hub")
    claude, transcript, task = await at_work(rig, alita)
    await reaches(alita, task, "stalled: silent")

    async def goes_on():
        append(transcript, {})
        return await status_of(alita, task) == "in_progress"

    await until(goes_on)
    await claude.fire("PermissionRequest", tool_name="Bash", tool_input={"command": "rm -r build"})
    await reaches(alita, task, "stalled: blocked")
    assert [(need.kind, need.text) for need in (await alita.attention()).items] == [("blocked", "Bash: rm -r build")]
    await claude.fire("Interrupt")
    await reaches(alita, task, "stalled: idle")
    assert claude.wakes.empty()


async def test_a_program_that_leaves_with_a_task_open_is_noticed_also_after_the_node_has_died(cold):
    cold.configure(stall_min=1 / 60, gone_grace_sec=0)
    rig = await cold.up()
    alita = await rig.bus("alita/work-hub")

    async def take_and_leave(address, error=None):
        async with Bus.connect(address, home=rig.home.path) as worker:
            tasks.append(await delegate(alita, worker))
            await worker.read(tasks[-1].id)
            if error:
                raise error

    tasks = []
    await take_and_leave("kai/tidy")
    with pytest.raises(KeyError):
        await take_and_leave("kai/faulty", KeyError())
    os.kill(rig.files.node.pid(), signal.SIGKILL)
    await reaches(alita, tasks[0], "stalled: idle")
    await reaches(alita, tasks[1], "stalled: gone")

    await rig.down()
    await rig.cli("status", code=None)
    await rig.cli("up", "--if-dead")
    assert not rig.files.node.held()


async def test_a_timer_goes_on_through_a_restart_of_the_node(rig, alita, kai):
    task = await delegate(alita, kai)
    file = rig.home.node_dir / "timers.json"
    await until(lambda: file.exists() and task.id in file.read_text())
    await rig.down()
    long_ago = [[*timer[:-1], timer[-1] - 15 * 60] for timer in json.loads(file.read_text())]
    file.write_text(json.dumps(long_ago))
    await rig.up()
    await reaches(alita, task, "stalled: unread")


async def test_a_death_after_an_expiry_wakes_and_a_question_to_a_dead_delegator_reaches_the_owner(cold):
    cold.configure(gone_grace_sec=0)
    rig = await cold.up()
    lead, worker = await asyncio.gather(Client.start(rig, "alita/lead"), Client.start(rig, "kai/one"))
    task = await delegate(lead.bus, worker, response_by="1s")
    await worker.bus.read(task.id)
    await lead.bus.close((await wake(lead.bus)).id)
    await worker.kill()
    assert (await wake(lead.bus)).reason == "gone"

    kai = await rig.bus("kai/one")
    await emptied(lead.bus)
    question = await kai.reply(task.id, "Which name?", type="question")
    assert (await kai.attention()).items == []
    await lead.kill()
    assert [(need.message_id, need.notifies) for need in (await kai.attention()).items] == [(question.id, True)]
    await rig.cli("reply", question.id, "The old one", "--as", "owner")
    assert (await wake(kai)).summary == "The old one"
    assert (await kai.attention()).items == []


async def test_a_failure_that_a_waiting_command_has_printed_is_attended(rig, kai):
    sending = await rig.spawn(
        "send", "--to", kai.address, "--type", "request", "--wait", "5m", "Try", "--as", "alita/shell"
    )
    await kai.reply((await wake(kai)).id, "No luck", status="failed")
    assert "No luck" in (await finished(sending)).stdout
    assert [(need.kind, need.notifies) for need in (await kai.attention()).items] == [("failure", False)]


@pytest.mark.long
async def test_the_host_that_is_awake_carries_on_and_the_owner_hears_of_each_cause_once(cold):
    settings = {"stall_min": 3 / 60, "gone_grace_sec": 0}
    cold.configure(**settings)
    pair = await link(await cold.up(), await another_host(cold, "mini", **settings))
    phone = await Service.start(cold)
    for rig in (pair.hub, pair.mini):
        await rig.cli("notify", "add", phone.url)
    alita = await pair.hub.bus("alita/work-hub")
    kai = await pair.mini.bus("kai/one")
    vera = await Client.start(pair.mini, "vera/one")

    async def taken(worker, **options):
        task = await delegate(alita, worker, **options)
        await worker.read((await wake(worker)).id)
        return task

    async def is_attended_on_the_mini(task):
        return [need.attended for need in (await kai.attention()).items if need.task_id == task.task_id] == [True]

    seen, unseen, first, failing, asking = [await taken(kai) for _ in range(5)]
    waiting = asyncio.create_task(alita.wait([seen.task_id]))
    await kai.reply(seen.id, "Printed already", status="failed")
    await waiting
    await alita.session.beat(Presence.prompted)  # Its stop hook would tell it, but the laptop is closed first.
    await kai.reply(unseen.id, "Too late", status="failed")
    await until(lambda: is_attended_on_the_mini(seen))
    await until(lambda: is_attended_on_the_mini(unseen))
    stopped = [await taken(vera.bus) for _ in range(2)]
    second = await delegate(alita, kai, "then this", after=[first.task_id])
    await until(lambda: kai.session.host.mail.held(second.id, kai.session.me, "laptop"))
    third = await delegate(alita, kai, "last of all", after=[stopped[1].task_id])
    await until(lambda: kai.session.host.mail.held(third.id, kai.session.me, "laptop"))
    await until(lambda: kai.session.host.tasks.everywhere(third.task_id))
    await pair.cut()

    await kai.reply(first.id, "the first is ready", status="done")
    released = await kai.read((await wake(kai)).id)
    assert (released.id, released.reply_to) == (second.id, "alita@laptop/work-hub")
    assert "the first is ready" in released.summary
    await kai.reply(second.id, "so is the second", status="done")
    await kai.reply(failing.id, "No luck", status="failed")
    question = await kai.reply(asking.id, "Which name?", type="question")
    await vera.kill()
    for words in ("Too late", "No luck", "Which name?", "is gone, which stops 1 more task"):
        await phone.hears(words)
    assert await is_attended_on_the_mini(seen)
    await pair.mini.cli("reply", question.id, "The old one", "--as", "owner")
    await kai.read((await wake(kai)).id)
    assert question.id not in [need.message_id for need in (await kai.attention()).items]

    await pair.mini.cli("reply", stopped[1].task_id, "You do it", "--hand-to", kai.address, "--as", "owner")
    moved = await wake(kai)
    await phone.hears("has not read it")
    await kai.reply(moved.id, "taken over", status="done")
    assert "taken over" in (await kai.read((await wake(kai)).id)).summary

    await pair.mend()
    await reaches(alita, second, "done")
    await reaches(alita, third, "in_progress")
    await reaches(alita, stopped[0], "stalled: gone")
    await reaches(alita, asking, "in_progress")
    assert question.id not in [row.id for row in await rows(alita)]
    await alita.send("owner", "The last word", type="question")
    await monitor_has_looked(pair.hub, 6)  # A host that is back waits 5 s before it tells of anything.
    await phone.hears("The last word")
    for words in ("Too late", "No luck", "Which name?", "is gone"):
        assert sum(words in line for line in phone.lines) == 1, phone.lines
    assert second.id not in await woken(kai)
