"""Three agents work on one change in #auth, through the chat tools over HTTP.

Run `natsbus up` first. To put the tester on a linked host, pass that host's home as the argument.
"""

import asyncio
import json
import os
import re
import sys
from contextlib import AsyncExitStack

from fastmcp import Client

NATSBUS = (sys.executable, "-m", "natsbus")


async def natsbus(*arguments: str, home: str | None = None) -> asyncio.subprocess.Process:
    environment = os.environ | ({"NATSBUS_HOME": home} if home else {})
    return await asyncio.create_subprocess_exec(*NATSBUS, *arguments, env=environment, stdout=asyncio.subprocess.PIPE)


async def agent(stack: AsyncExitStack, handle: str, home: str | None = None):
    """A function that calls a tool as this handle, and prints the result."""
    output, _ = await (await natsbus("url", "--http", "--json", home=home)).communicate()
    endpoint = json.loads(output)
    client = await stack.enter_async_context(Client(endpoint["url"], auth=endpoint["token"]))

    async def call(tool: str, **arguments: object) -> str:
        text = (await client.call_tool(tool, {"agent": handle, **arguments})).content[0].text
        print(f"{handle} {tool}:", *(f"\n    {line}" for line in text.splitlines()))
        return text

    return call


async def main(second_home: str | None = None) -> None:
    async with AsyncExitStack() as stack:
        architect, api = await agent(stack, "architect"), await agent(stack, "api")
        qa = await agent(stack, "qa", second_home)
        await qa("join", channels=["#auth"], role="tester")
        await architect("join", channels=["#auth"], role="plans the change", topic="passkey login")
        await architect("send", to="#auth", text="Plan: the challenge endpoint first, then the tests.", pin=True)
        await api("join", channels=["#auth"], role="API developer")

        # The developer sleeps at no cost, through everything that is not meant for it.
        watch = await natsbus("watch", "-agent", "api", "-mentions", "-wait", "10m")
        await qa("read", wait_sec=30)
        await qa("send", to="#auth", text="I will test with the account test@api.example.")
        await architect("read", wait_sec=30)
        await architect("send", to="#auth", text="@api the schema is in; the endpoint is yours.")
        print("api wakes:", (await watch.communicate())[0].decode().strip())

        await api("send", to="#auth", text="@qa POST /challenge is ready.")
        ready = await qa("read", mentions_only=True, wait_sec=30)
        await qa(
            "send", to="#auth", text="expired challenge returns 500", reply_to=int(re.findall(r"#(\d+)", ready)[0])
        )
        await api("read", mentions_only=True, wait_sec=30)
        await api("send", to="@qa", text="Fixed; it is 410 now. Thanks.")
        await qa("read", wait_sec=30, **{"from": "@api"})
        await qa("leave", channels=["#auth"])


asyncio.run(main(*sys.argv[1:]))
