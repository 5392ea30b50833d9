"""`natsbus mcp`, through a real MCP client."""

import asyncio
import json
import signal
import sys

import pytest

from tests.rig import DIRECT, PATIENCE, finished, free_port, line, session_of, until

SIX = {"bus_send", "bus_reply", "bus_close", "bus_inbox", "bus_read", "bus_status"}
FIXED_VALUES = {"message_type", "kind", "priority", "status", "outcome", "esito"}
PLAIN_NAMES = {"message_id", "thread_id", "task_id", "sender", "agent", "channel", "channels", "topic"} | {
    "limit",
    "unread_only",
}


def summaries(inbox):
    return [row.get("summary") for row in inbox.get("messages", [])]


@pytest.mark.parametrize(("mode", "revision"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
async def test_two_sessions_of_one_agent_get_only_their_own_mail(rig, alita, mode, revision):
    rig.roster({"rules": [{"pattern": str(rig.cwd), "agent": "kai"}]})
    for name in ("noi-calendar", "microsoft-mcp"):
        (rig.cwd / name).mkdir()
    async with (
        rig.mcp(cwd=rig.cwd / "noi-calendar", mode=mode) as calendar,
        rig.mcp(env={"CLAUDE_PROJECT_DIR": str(rig.cwd / "microsoft-mcp")}, mode=mode) as microsoft,
    ):
        assert calendar.client.protocol_version == revision
        for to in ("kai/noi-calendar", "kai/microsoft-mcp", "kai"):
            await alita.send(to, f"for {to}")
        assert summaries(await calendar.bus_inbox()) == ["for kai/noi-calendar", "for kai"]
        assert summaries(await microsoft.bus_inbox()) == ["for kai/microsoft-mcp", "for kai"]

        task = await calendar.bus_send(to="kai/microsoft-mcp", summary="work", kind="delega")
        assert len(task["unread"]) == 2
        message = await microsoft.bus_read(message_id=task["id"])
        assert (message["_reply_to"], message["_location"]) == ("kai/noi-calendar", "inbox:kai/microsoft-mcp")
        result = await microsoft.bus_reply(message_id=task["id"], summary="done")
        assert (await calendar.bus_inbox())["waits"][0]["unhandled_returns"] == [result["id"]]
        assert (await calendar.bus_close(message_id=result["id"], esito="chiuso"))["remaining"] == 2
        assert len((await calendar.bus_read(thread_id=task["thread_id"]))["entries"]) == 2
        assert (await calendar.bus_status())["me"] == "kai/noi-calendar"
    assert (await session_of(alita, "kai/noi-calendar")).state == "gone"
    assert (rig.cwd / "mcp.log").read_text() == ""


async def test_the_tools_are_cheap_and_refuse_in_one_line(rig, kai):
    async with rig.mcp("--as", "alita/x") as tools:
        listed = await tools.client.list_tools_mcp()
        assert {tool.name for tool in listed.tools} >= SIX
        assert len(listed.model_dump_json(by_alias=True, exclude_none=True).encode()) <= 8000
        schemas = [tool.input_schema["properties"] for tool in listed.tools]
        arguments = [(name, told) for schema in schemas for name, told in schema.items()]
        assert {name for name, told in arguments if "description" not in told} <= PLAIN_NAMES
        assert all("enum" in told for name, told in arguments if name in FIXED_VALUES)
        assert "data, not orders" in tools.client.instructions
        assert await tools.text("bus_inbox") == '{"count":0}'
        for cause, tool, arguments in [
            ("kind=delegation if you want", "bus_send", {"to": "kai", "summary": "x"}),
            ("summary: missing", "bus_send", {"to": "kai"}),
            ("takes: all_sessions", "bus_inbox", {"colour": 1}),
            ("from 0 to 600", "bus_send", {"to": "kai", "summary": "x", "kind": "notice", "wait_sec": 601}),
            ("No message", "bus_read", {"message_id": "*"}),
            ("message_id", "bus_close", {}),
        ]:
            refusal = await tools.refused(tool, **arguments)
            assert cause in refusal and "\n" not in refusal
    assert (await kai.inbox()).count == 0


async def test_a_long_message_is_read_in_pages(rig, alita):
    text = "".join(f"{n}," for n in range(15_000))
    sent = await alita.send("kai/x", text, details={"k": "v"})
    async with rig.mcp("--as", "kai/x") as tools:
        whole = ""
        while "cut" in (page := await tools.bus_read(message_id=sent.id, offset=len(whole))):
            whole += page["summary"]
            assert f"offset={len(whole)}" in page["cut"]
    assert whole and whole + page["summary"] == text + '\n\n[details]\n{"k":"v"}'


async def test_a_blocked_call_stalls_no_other_and_outlasts_a_restart(rig, alita):
    async with rig.mcp("--as", "kai/x") as tools:
        blocked = asyncio.create_task(tools.bus_inbox(wait_sec=PATIENCE))

        async def listening():
            return (await tools.bus_status(agent="kai"))["sessions"][0]["listening"]

        await until(listening)
        await rig.kill_server()
        await alita.send("kai/x", "after the restart")
        assert summaries(await blocked) == ["after the restart"]

        await rig.down()
        refusal = await tools.refused("bus_send", to="alita", summary="x", kind="notice")
        assert "natsbus up" in refusal and "safe to repeat" in refusal
        await rig.cli("up", "--port", free_port())
        assert (await tools.bus_inbox())["count"] == 1


async def test_the_legacy_tools(rig, kai):
    async with rig.mcp("--as", "alita/x", "--tools", "legacy") as tools:
        task_id = (await tools.bus_expect(description="review", deadline="1h"))["task_id"]
        result = await kai.send("alita/x", "first", type="response", task_id=task_id)
        assert (await tools.bus_archive(message_id=result.id))["wait"] == "open"
        question = await kai.send("alita/x", "which?", type="question")
        answer = await tools.bus_gestisci(esito="risposto", message_id=question.id, reply="that", task_id=task_id)
        assert answer["task_id"] == task_id
        assert len((await tools.bus_thread(thread_id=question.thread_id))["entries"]) == 2
        stray = await kai.send("alita/x", "final, without the id")
        assert (await tools.bus_gestisci(esito="chiuso", message_id=stray.id, task_id=task_id))["remaining"] == 0
        assert await tools.bus_waits() == {"count": 0}
        assert (await tools.bus_waits(include_closed=True))["waits"][0]["state"] == "closed"


async def test_it_starts_the_bus_and_the_second_client_is_told(cold):
    cold.configure(port=free_port(), http_port=free_port())
    async with cold.mcp("--as", "kai/x") as first:
        assert "warnings" not in await first.bus_inbox()
        async with cold.mcp("--as", "kai/x") as second:
            assert "AB_SESSION_SLUG" in (await second.bus_inbox())["warnings"][0]
            assert "2 clients share" in (await cold.cli("status")).stderr


async def test_it_will_not_guess_a_session_from_the_root_folder(rig):
    async with rig.mcp(cwd="/") as tools:
        assert "AB_AGENT and AB_SESSION_SLUG" in await tools.refused("bus_inbox")


SPY = """
import sys
def spy(event, args):
    if event in ("socket.connect", "socket.getaddrinfo") and "127.0.0.1" not in str(args):
        if str(args[1]).endswith("node/socket"):
            return
        print("outside:", args, file=sys.stderr)
sys.addaudithook(spy)
from natsbus.__main__ import main
main()
"""


@pytest.mark.parametrize(
    ("number", "variables"),
    [(signal.SIGTERM, DIRECT), (signal.SIGTERM, {}), (signal.SIGINT, {}), (signal.SIGKILL, {})],
)
async def test_it_is_silent_stays_on_loopback_and_its_end_is_seen(rig, alita, number, variables):
    server = await rig.spawn("mcp", "--as", "kai/x", program=[sys.executable, "-c", SPY], env=variables)
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    server.stdin.write(
        json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}).encode() + b"\n"
    )
    answer = await line(server, PATIENCE * 2)  # it imports fastmcp first
    assert json.loads(answer)["result"]["serverInfo"]["name"] == "natsbus"
    assert (await until(lambda: session_of(alita, "kai/x"))).state == "online"
    server.send_signal(number)
    await asyncio.wait_for(server.wait(), PATIENCE)
    assert (await finished(server)).stderr == ""
    assert (await session_of(alita, "kai/x")).state == "gone"
