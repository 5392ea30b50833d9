"""`natsbus mcp` relays to the node, and outlives it."""

import asyncio
import json
import os
import signal
import sys

import psutil
import pytest

from natsbus.core.message import too_deep
from natsbus.ipc import protocol
from natsbus.store.plain import wait_until_copied
from tests.clients import recording
from tests.rig import PATIENCE, finished, frozen, line, texts, until
from tests.sockets import losing_the_answer
from tests.test_ipc import imports_of

KAI = "kai/x"


async def presence_of(observer, address=KAI):
    return await observer.session.host.presences.get(observer.session.me.exact(address))


@pytest.mark.parametrize(("mode", "number"), [("legacy", signal.SIGKILL), ("auto", signal.SIGTERM)])
async def test_a_server_outlives_the_node_with_its_session_and_its_claim(rig, alita, mode, number):
    task = await alita.send("kai", "shared work", kind="delegation")
    async with rig.mcp("--as", KAI, mode=mode) as tools:
        await tools.bus_read(message_id=task.id)
        before = await presence_of(alita)
        (server,) = before.clients

        async def is_blocked():
            return len((await presence_of(alita)).clients) == 2

        blocked = asyncio.create_task(tools.bus_inbox(unread_only=True, wait_sec=300))
        await until(is_blocked)
        os.kill(rig.files.node.pid(), number)
        await until(lambda: not rig.files.node.held())
        if number == signal.SIGTERM:  # That has stopped the server too.
            await rig.up()
        await alita.send(KAI, "after the node")
        assert [row["summary"] for row in (await blocked)["messages"]] == ["after the node"]

        await rig.up()
        await until(lambda: not psutil.Process(server.pid).children())  # It has gone back to the node.
        await tools.bus_reply(message_id=task.id, summary="done")
        after = await presence_of(alita)
        assert (after.life, after.ended, [one.kind for one in after.clients]) == (before.life, False, ["mcp"])
    assert await texts(alita) == ["done"]


async def test_a_send_whose_answer_is_lost_or_whose_node_is_frozen_is_stored_once(rig, alita):
    def is_receipt(kind, payload):
        return kind == protocol.LINE and b"thread_id" in payload and b"inputSchema" not in payload

    async with losing_the_answer(rig, is_receipt), rig.mcp("--as", KAI) as tools:
        first = await tools.bus_send(to=alita.address, summary="one", kind="delegation")
        with frozen(rig.files.node.pid()):
            second = await tools.bus_send(to=alita.address, summary="two", kind="notice")
        third = await tools.bus_send(to=alita.address, summary="two", kind="notice")
        assert "duplicate" not in first
        assert [row.id for row in (await alita.inbox()).messages] == [first["id"], second["id"], third["id"]]


def as_line(**message):
    return json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n"


async def test_what_each_real_client_asked_of_its_server_is_answered(rig, alita):
    for app in ("claude", "codex", "gemini", "opencode"):
        await alita.send(f"kai/{app}", f"for {app}")
        server = await rig.spawn("mcp", "--as", f"kai/{app}")
        answers = {}
        for request in recording(app)["servers"][0]["requests"]:
            server.stdin.write(as_line(**request))
            is_answered = "id" in request and request["method"] != "subscriptions/listen"
            while is_answered:
                answer = json.loads(await line(server))
                if answer.get("id") == request["id"]:
                    answers[request["method"]] = answer
                    break
        assert "bus_reply" in [tool["name"] for tool in answers["tools/list"]["result"]["tools"]]
        inbox = json.loads(answers["tools/call"]["result"]["content"][0]["text"])
        assert [row["summary"] for row in inbox["messages"]] == [f"for {app}"]
        assert (await finished(server)).stderr == ""


async def test_a_cancelled_call_stops_and_bad_lines_are_refused(rig, alita):
    async def kinds():
        presence = await presence_of(alita)
        return {client.kind for client in presence.clients} if presence else set()

    async def has(*wanted):
        return await kinds() == set(wanted)

    server = await rig.spawn("mcp", "--as", KAI)
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    server.stdin.write(as_line(id=1, method="initialize", params=hello) + as_line(method="notifications/initialized"))
    server.stdin.write(as_line(id=2, method="tools/call", params={"name": "bus_inbox", "arguments": {"wait_sec": 600}}))
    await until(lambda: has("mcp", "read"))
    server.stdin.write(as_line(method="notifications/cancelled", params={"requestId": 2}))
    await until(lambda: has("mcp"))

    too_long = b"x" * protocol.MAX_FRAME_BYTES + b"\n"
    server.stdin.write(b"\xff not JSON\n" + too_long + as_line(id=3, method="tools/list"))
    done = await finished(server, b"\n")
    answers = [json.loads(row) for row in done.stdout.splitlines()]
    assert [answer["id"] for answer in answers if "result" in answer] == [1, 3]
    assert any("32 MiB" in answer.get("error", {}).get("message", "") for answer in answers)
    assert (done.returncode, done.stderr) == (0, "")
    await until(has)


async def test_the_node_serves_a_session_with_very_much_mail_and_indexes_it(rig, alita):
    count = 2100
    plain = await rig.plain()
    for number in range(count - 1):
        await plain.publish("bus.kai.x", f"walrus {number}".encode())
    await plain.request("bus.kai.x", f"walrus {count - 1}".encode(), timeout=PATIENCE * 2)
    await wait_until_copied(alita.session.host.store)
    async with rig.mcp("--as", KAI) as tools:
        assert (await tools.bus_inbox())["count"] == count
        assert f"walrus {count - 1}" in await tools.text("bus_read", query=f"walrus {count - 1}")
    assert (await rig.cli("inbox", "--as", KAI)).stdout.count("\n") == count
    assert "asyncio" not in await imports_of(rig, "inbox", "--as", KAI)
    assert "Traceback" not in rig.files.node_log.read_text()


async def test_the_node_has_loaded_the_tools_before_its_first_client_comes(rig):
    await until(lambda: f"loaded fastmcp pid={rig.files.node.pid()}\n" in rig.files.node_log.read_text())


def test_the_depth_of_details_is_judged_without_a_call_for_each_value():
    calls = []
    sys.setprofile(lambda _, event, __: calls.append(event))
    try:
        assert not too_deep({"values": [0] * 100_000})
    finally:
        sys.setprofile(None)
    assert len(calls) < 100
    endless = []
    endless += [endless, endless]
    assert too_deep(endless)
