"""What happens between an MCP client and the tools: answers that are lost on their way, and batches."""

import asyncio
import json
import os
import select
import socket
import subprocess
from contextlib import contextmanager

import httpx2
import pytest

from tests.rig import NATSBUS, PATIENCE, finished, kill_unnoticed, line, texts
from tests.warm import without_warm_starts

HELLO = {"protocolVersion": "2025-03-26", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
MAIL = ["direct", "post", "task"]


def message(method, identifier=None, **params):
    identified = {} if identifier is None else {"id": identifier}
    return {"jsonrpc": "2.0", "method": method, "params": params, **identified}


def call(identifier, tool, **arguments):
    return message("tools/call", identifier, name=tool, arguments=arguments)


def as_lines(*messages):
    return b"".join(json.dumps(one).encode() + b"\n" for one in messages)


def text_of(answer):
    return answer["result"]["content"][0]["text"]


def said(answer):
    return [row.rpartition(": ")[2] for row in text_of(answer).splitlines() if ": " in row]


def wait_for_data(source):
    assert select.select([source], [], [], PATIENCE)[0]


async def mail_for_qa(rig, alita):
    await rig.cli("join", "auth", "--agent", "qa")
    await alita.join("#auth")
    await alita.send("qa/chat", "direct", type="chat")
    await alita.send("#auth", "post")
    await alita.send("qa/chat", "task", type="request")


async def open_mail_of_qa(rig):
    inbox = await rig.json("inbox", "--as", "qa/chat")
    return [row["summary"] for row in inbox["messages"]]


def socket_pair():
    """Node.js gives its child processes sockets in place of pipes."""
    return [end.detach() for end in socket.socketpair()]


@contextmanager
def chat_server_with_an_answer(rig, make_pair=os.pipe, warm=True):
    """A chat server and its output, in which the answer to a `read` waits. Nothing takes it out unasked."""
    ours, theirs = make_pair()
    command = [*NATSBUS, "mcp", "--tools", "chat"]
    variables = rig.env() if warm else without_warm_starts(rig.env())
    server = subprocess.Popen(command, env=variables, bufsize=0, stdin=subprocess.PIPE, stdout=theirs)
    os.close(theirs)
    with server, os.fdopen(ours, "rb", buffering=0) as output:
        try:
            server.stdin.write(as_lines(message("initialize", 0, **HELLO)))
            output.readline()
            server.stdin.write(as_lines(message("notifications/initialized"), call(1, "read", agent="qa")))
            wait_for_data(output)
            yield server, output
        finally:
            server.kill()


async def test_chat_that_no_client_took_from_its_server_comes_again(rig, alita):
    await mail_for_qa(rig, alita)
    with chat_server_with_an_answer(rig, warm=False) as (server, output):
        server.kill()
    assert await open_mail_of_qa(rig) == ["direct", "task"]

    with chat_server_with_an_answer(rig) as (server, output):
        server.stdin.write(as_lines(call(2, "who", agent="qa")))  # A call that was sent blindly confirms nothing.
        server.terminate()
        assert server.wait(PATIENCE) == 0

    with chat_server_with_an_answer(rig, socket_pair) as (server, output):
        output.close()  # The client dies.
        server.stdin.close()
        server.wait(PATIENCE)

    with chat_server_with_an_answer(rig) as (server, output):
        assert said(json.loads(output.readline())) == MAIL
        # The client had given the call up just before its answer came.
        server.stdin.write(as_lines(message("notifications/cancelled", requestId=1), call(2, "read", agent="qa")))
        assert said(json.loads(output.readline())) == MAIL
        server.stdin.close()
        assert server.wait(PATIENCE) == 0
    assert await open_mail_of_qa(rig) == ["task"]
    async with rig.chat() as chat:
        assert await chat.read(agent="qa") == "none"


def http_headers(rig):
    return {
        "Authorization": f"Bearer {rig.files.http_token()}",
        "Accept": "application/json, text/event-stream",
        "Content-Type": "application/json",
    }


@contextmanager
def unread_http_answer(rig, request):
    body = json.dumps(request)
    headers = http_headers(rig) | {"Host": "127.0.0.1", "Content-Length": len(body)}
    lines = ["POST /mcp HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", body]
    with socket.create_connection(("127.0.0.1", rig.home.settings.http_port)) as connection:
        connection.sendall("\r\n".join(lines).encode())
        wait_for_data(connection)
        yield


async def test_chat_that_no_client_took_over_http_comes_again(rig, alita):
    await mail_for_qa(rig, alita)
    with unread_http_answer(rig, call(1, "read", agent="qa")):
        await kill_unnoticed(rig.files.node)
    await rig.up()
    with unread_http_answer(rig, call(1, "send", agent="qa", to="#auth", text="mine")):
        pass  # The client hangs up.

    async def post(request):
        """Each call has a connection of its own, as with curl."""
        async with httpx2.AsyncClient(headers=http_headers(rig), trust_env=False) as http:
            return await http.post(f"{rig.http}/mcp", json=request)

    async def read(identifier, **arguments):
        response = await post(call(identifier, "read", agent="qa", **arguments))
        return said(response.json())

    assert await read(1) == MAIL
    await post(message("notifications/cancelled", requestId=1))
    assert await read(2, **{"from": "#auth"}) == ["post"]
    assert await read(3, limit=1) == ["direct"]
    assert await read(4) == ["task"]
    assert await read(5) == []
    assert await open_mail_of_qa(rig) == ["task"]


def by_id(answers):
    return {answer["id"]: answer for answer in answers}


@pytest.mark.both_paths
async def test_a_batch_of_lines_gets_one_answer(rig, alita):
    server = await rig.spawn("mcp", "--as", "kai/x", warm=True)

    async def answer_to(*messages):
        server.stdin.write(as_lines(*messages))
        return json.loads(await line(server))

    assert (await answer_to(message("initialize", 0, **HELLO)))["result"]["protocolVersion"] == "2025-03-26"
    sends = [call(name, "bus_send", to=alita.address, summary="twice", kind="notice") for name in ("a", "b")]
    only_notifications = [message("notifications/initialized")]
    answers = await answer_to(only_notifications, [*sends, message("ping", 1), message("nonesuch", 2), 7])
    assert len(answers) == 5
    assert {key for key, answer in by_id(answers).items() if "error" in answer} == {2, None}
    assert await texts(alita) == ["twice", "twice"]
    assert (await answer_to([]))["error"]["code"] == -32600

    # A call that blocks holds up only its own batch, until it is cancelled.
    blocking = [call(3, "bus_inbox", wait_sec=600), message("ping", 4)]
    assert (await answer_to(blocking, message("ping", 5)))["id"] == 5
    assert list(by_id(await answer_to(message("notifications/cancelled", requestId=3)))) == [4]

    done = await finished(server, as_lines([message("tools/list", 6), call(7, "bus_inbox", wait_sec=600)]))
    assert "result" in by_id(json.loads(done.stdout))[6]
    assert (done.returncode, done.stderr) == (0, "")


async def test_a_batch_over_http_gets_one_answer(rig):
    async with httpx2.AsyncClient(base_url=rig.http, headers=http_headers(rig), trust_env=False) as http:
        await http.post("/mcp", json=call(0, "who", agent="qa"))
        batch = [
            call(1, "read", agent="qa", wait_sec=PATIENCE),
            message("notifications/initialized"),
            call(2, "send", agent="api", to="@qa", text="hello"),
            7,
        ]
        answers = by_id((await http.post("/mcp", json=batch)).json())
        assert said(answers.pop(1)) == ["hello"]
        assert text_of(answers.pop(2)).startswith("sent")
        assert [list(answer) for answer in answers.values()] == [["jsonrpc", "id", "error"]]
        assert text_of((await http.post("/mcp", json=call(3, "read", agent="qa"))).json()) == "none"

        responses = await asyncio.gather(
            http.post("/mcp", json=[message("notifications/initialized")]),
            http.post("/mcp", json=[]),
            http.post("/mcp", json=batch, headers={"Origin": "http://evil.test"}),
            http.post("/mcp", json=["x" * 5_000_000]),
        )
        assert [response.status_code for response in responses] == [202, 400, 403, 413]
