"""What the chat tools cost: in bytes, in time over HTTP, and while 200 readers are blocked."""

import asyncio
import json
import sys
import time

import httpx2

from benchmarks.harness import EMPTY_SERVER, TEXT, cpu_sec, medians, running_rig
from tests.rig import free_port, until

READERS = 200
IDLE_SEC = 60
HEADERS = {"accept": "application/json, text/event-stream", "mcp-protocol-version": "2025-11-25"}
SERVE = "server.run('http', port={}, stateless_http=True, json_response=True, show_banner=False, log_level='error')"


def endpoint(http, url, token=""):
    async def ask(method, **params):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        response = await http.post(url, json=request, headers=HEADERS | {"authorization": f"Bearer {token or '-'}"})
        return response.json()["result"]

    async def call(name, **arguments):
        result = await ask("tools/call", name=name, arguments=arguments)
        assert not result.get("isError"), result
        return result["content"][0]["text"]

    return ask, call


async def measure(report):
    limits = httpx2.Limits(max_connections=None)
    async with running_rig() as rig, httpx2.AsyncClient(timeout=600, limits=limits, trust_env=False) as http:
        port = free_port()
        empty = await rig.spawn("-c", EMPTY_SERVER + SERVE.format(port), program=[sys.executable])
        ask, call = endpoint(http, f"{rig.http}/mcp", rig.files.http_token())
        _, call_empty = endpoint(http, f"http://127.0.0.1:{port}/mcp")
        size = len(json.dumps(await ask("tools/list"), separators=(",", ":")))
        report.figure("`tools/list` of the five chat tools", size, "bytes", 2500)

        for agent in ("api", "qa"):
            await call("join", agent=agent, channels=["#auth"])
        await call("send", agent="api", to="#auth", text=TEXT)
        await call("send", agent="qa", to="#auth", text=TEXT, reply_to=1)
        around = len((await call("read", agent="api")).encode()) - len(TEXT)
        report.figure("Around the text of a reply in a chat result", around, "bytes", 32)

        async def serving():
            try:
                return await call_empty("nothing")
            except httpx2.ConnectError:
                return False

        await until(serving)
        bare, ours = await medians(500, lambda: call_empty("nothing"), lambda: call("read", agent="api"))
        report.ratio("A caught-up chat `read` over HTTP", ours, "a no-op tool", bare, 1.5)
        empty.kill()

        readers, observer = [f"r{number}" for number in range(READERS)], await rig.bus("alita/x")
        for agent in readers:
            await call("join", agent=agent, channels=["#crowd"], tail=0)
        await observer.join("#crowd")
        reads = asyncio.gather(*(call("read", agent=agent, wait_sec=600) for agent in readers))

        async def all_blocked():
            return sum(session.listening for session in (await observer.status()).sessions) == READERS

        await until(all_blocked)
        await asyncio.sleep(2)
        pids = rig.files.pids().values()
        before = sum(map(cpu_sec, pids))
        await asyncio.sleep(IDLE_SEC)
        share = (sum(map(cpu_sec, pids)) - before) / IDLE_SEC * 100
        report.figure("Node and server with 200 blocked readers, idle", share, "% of a core", 2, digits=1)
        began = time.perf_counter()
        await observer.send("#crowd", TEXT)
        assert [result.count(TEXT) for result in await reads] == [1] * READERS
        report.figure("One post reaching all 200", (time.perf_counter() - began) * 1000, "ms")
        assert {await call("read", agent=agent) for agent in readers} == {"none"}
