"""Tasks through the command line, the tools and the hooks."""

import asyncio
import json
import subprocess

import pytest

from tests.rig import PATIENCE, finished, texts
from tests.tasks import delegate, rows, status_of, wait_of, wake


@pytest.mark.both_paths
async def test_wait_tells_its_outcomes_apart(rig, alita, kai):
    def wait(task, code, *more):
        return rig.cli("wait", task.task_id, *more, "--as", alita.address, code=code)

    task = await delegate(alita, kai)
    assert "time is up" in (await wait(task, 5, "--timeout", "100ms")).stderr
    question = await kai.reply(task.id, "which branch?", type="question")
    assert (await wait(task, 6)).stdout == "which branch?\n"
    await alita.reply(question.id, "main")
    waiting = asyncio.create_task(wait(task, 0))
    await kai.reply(task.id, "long " * 500)
    assert (await waiting).stdout == "long " * 500 + "\n"

    declined = await delegate(alita, kai)
    await rig.cli("update-status", declined.id, "declined", "--note", "not mine", "--as", kai.address)
    both = json.loads((await wait(task, 4, declined.task_id, "--json")).stdout)
    assert [one["status"] for one in both["waits"]] == ["done", "declined"]
    cancelled = await delegate(alita, kai)
    assert "cancelled" in (await rig.cli("cancel", cancelled.id, "--note", "no", "--as", alita.address)).stdout
    await wait(cancelled, 4)
    assert "No task" in (await rig.cli("wait", "t-nothing", "--as", alita.address, code=1)).stderr


async def test_send_reaches_every_recipient_and_can_wait_for_them(rig, alita, kai, kai2):
    to_both = ("--to", kai.address, "--to", kai2.address, "--as", alita.address)
    sending = await rig.spawn("send", *to_both, "--gather", "--wait", "10m", "work", warm=True)
    first = await wake(kai)
    await rig.cli("reply", first.id, "you too", "--hand-to", kai2.address, "--as", kai.address)
    held = await rig.json("send", "--to", kai.address, "--after", first.task_id, "next", "--as", alita.address)
    assert held["status"] == "held"
    for row, result in zip(await rows(kai2), ("two", "one"), strict=True):
        await kai2.reply(row.id, result)
    done = await finished(sending)
    assert (done.returncode, done.stdout) == (0, "one\ntwo\n")
    assert (await wake(kai)).id == held["id"]

    notices = (await rig.json("send", *to_both, "news"))["sent"]
    assert [one["to"] for one in notices] == [kai.address, kai2.address]
    await rig.cli("close", "--notices", "--as", kai2.address)
    await rig.cli("close", *(row.id for row in await rows(alita)), "--as", alita.address)
    assert await texts(kai2) == await texts(alita) == []


async def test_the_tools_can_do_all_of_it(rig, kai, kai2):
    async with rig.mcp("--as", "alita/lead") as lead, rig.mcp("--as", kai.address) as worker:
        sent = await lead.bus_send(to=[kai.address, kai2.address], summary="work", gather=True)
        mine, other = sent["sent"]
        held = await lead.bus_send(to=kai.address, summary="next", after=[other["task_id"]])
        await worker.bus_reply(message_id=mine["id"], summary="On it", status="in_progress")
        waits = (await lead.bus_inbox())["waits"]
        assert [wait["status"] for wait in waits] == ["in_progress", "sent", "held"]

        ticks = asyncio.Queue()

        async def on_progress(*tick):
            ticks.put_nowait(tick)

        arguments = {"tasks": [mine["task_id"]], "wait_sec": PATIENCE}
        waiting = asyncio.create_task(lead.client.call_tool_mcp("bus_inbox", arguments, progress_handler=on_progress))
        await asyncio.wait_for(ticks.get(), PATIENCE)
        handed = await worker.bus_reply(message_id=mine["id"], summary="yours", hand_to=kai2.address)
        await kai2.reply(handed["id"], "no disk", status="failed")
        waited = json.loads((await waiting).content[0].text)
        assert (waited["outcome"], waited["messages"][0]["status"]) == ("failed", "failed")

        for task in (held, other):
            closed = await lead.bus_close(task_id=task["task_id"], outcome="cancelled", note="no need")
            assert closed["status"] == "cancelled"
        assert await texts(kai) == await texts(kai2) == []
        assert (await lead.bus_read(sender="kai"))["count"] == 2


async def test_the_tool_attaches_only_what_the_workspace_would_commit(rig, kai, tmp_path):
    subprocess.run(["git", "init", "-q", rig.cwd], check=True)
    for name, text in {"notes.md": "plan\r\n", ".env": "SECRET", ".gitignore": ".env\n"}.items():
        (rig.cwd / name).write_text(text, "utf-8-sig" if name == "notes.md" else "utf-8")
    (tmp_path / "outside").write_text("SECRET")
    (rig.cwd / "way-out").symlink_to(tmp_path / "outside")
    (rig.cwd / "way-in").symlink_to(".env")
    refusals = {
        ".env": "git ignores",
        "way-in": "git ignores",
        ".git/config": "git ignores",
        "way-out": "outside the workspace",
        "../outside": "outside the workspace",
        "missing": "not a file",
    }
    async with rig.mcp("--as", "alita/lead") as lead:
        for name, cause in refusals.items():
            assert cause in await lead.refused("bus_send", to=kai.address, summary="x", kind="notice", files=[name])
        sent = await lead.bus_send(to=kai.address, summary="x", files=["notes.md"], model="opus")
        assert "This is no job" in sent["warnings"][-1]
        await kai.join(["#auth"])
        await (await rig.bus("alita/lead")).join(["#auth"])
        await lead.bus_send(to="#auth", summary="the plan", pin=True)
    message = await kai.read(sent["id"])
    assert [(file.name, file.content) for file in message.files] == [("notes.md", "plan\n")]
    assert message.job == {"model": "opus"} and await texts(kai) == ["x", "the plan"]
    assert (await kai.join(["#auth"])).channels[0].pin.summary == "the plan"


async def test_a_greeting_tells_started_tasks_from_new_ones_and_names_what_the_session_holds(rig, alita, kai):
    started = await delegate(alita, kai, "begun", response_by="2h")
    await delegate(alita, kai, "untouched")
    await kai.read(started.id)
    await kai.join(["#auth"])
    await rig.cli("reserve", "src/", "--as", kai.address)
    compacted = json.dumps({"source": "compact"}).encode()
    done = await rig.cli("hook", "session-start", "--as", kai.address, stdin=compacted)
    greeting = json.loads(done.stdout)["hookSpecificOutput"]["additionalContext"]
    order = ["has started", ", due ", "begun", "Pending mail, new", "untouched", "reserved: src/**", "channels: #auth"]
    assert sorted(order, key=greeting.index) == order
    assert await status_of(alita, started) == "in_progress" and (await wait_of(alita, started)).deadline
