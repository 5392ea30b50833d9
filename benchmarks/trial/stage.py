"""The process behind a trial. Each session has a stand-in for Claude Code, with the real hooks and MCP server."""

import asyncio
import json
import time
from contextlib import suppress

from tests.clients import StandIn, context
from tests.rig import Rig

_TRIAL_SEC = 3600
_WAIT_SEC = 100
"""A model's shell gives a command about two minutes."""
_OVER = "The trial is over."


class Player:
    def __init__(self, role, client, log):
        self._role = role
        self._client = client
        self._log = log
        self._in_turn = False
        self._tools = None
        self._greeting = ""

    async def start(self, stack):
        self._tools = (await stack.enter_async_context(self._client.mcp())).client
        self._greeting = await self._hook("SessionStart", source="startup")

    async def guide(self):
        skill = (self._client.project / ".claude/skills/natsbus/SKILL.md").read_text()
        tools = [
            json.dumps({"name": tool.name, "description": tool.description, "input_schema": tool.input_schema})
            for tool in await self._tools.list_tools()
        ]
        return [skill, f"# Tools\n{self._tools.instructions}", *tools, self._greeting, *await self._begin_turn()]

    async def call(self, tool, typed):
        try:
            arguments = dict(json.loads(typed))
        except (ValueError, TypeError) as error:
            return [f"The arguments are no JSON object, so nothing was called: {error}"]
        before = [] if self._in_turn else await self._begin_turn()
        result = await self._tools.call_tool_mcp(tool, arguments)
        text = result.content[0].text
        self._note("calls", tool=tool, arguments=arguments, result=text, failed=bool(result.is_error))
        called = {"tool_name": f"mcp__natsbus__{tool}", "tool_input": arguments, "tool_response": [{"text": text}]}
        return [*before, text, *self._wakes(), await self._hook("PostToolBatch", tool_calls=[called])]

    async def end(self):
        if self._in_turn:
            # Claude Code would have put a wake before the model in mid-turn, and so ahead of the stop.
            going_on = self._wakes() or [await self._hook("Stop")]
            if any(going_on):
                return going_on
            self._in_turn = False
        try:
            wake = await asyncio.wait_for(self._client.wakes.get(), _WAIT_SEC)
        except TimeoutError:
            return ["(You are idle, and no mail has come yet. Run this command again.)"]
        self._note("hooks", event="wake", text=wake)
        return [wake, *await self._begin_turn()]

    async def _begin_turn(self):
        self._in_turn = True
        return [*self._wakes(), await self._hook("UserPromptSubmit")]

    def _wakes(self):
        wakes = [self._client.wakes.get_nowait() for _ in range(self._client.wakes.qsize())]
        for wake in wakes:
            self._note("hooks", event="wake", text=wake)
        return wakes

    async def _hook(self, event, **fields):
        output = await self._client.fire(event, session_id=self._role, transcript_path="", **fields)
        text = (output.get("reason") or context(output)) if output else ""
        self._note("hooks", event=event, text=text)
        return text

    def _note(self, file, **facts):
        with (self._log / f"{file}.jsonl").open("a") as log:
            print(json.dumps({"at": time.time(), "role": self._role, **facts}), file=log)


async def _cast(rig, folder, roles):
    project = folder / "shop"
    project.mkdir()
    await rig.cli("init", "-q", program=["git"], cwd=project)
    await rig.cli("setup", "claude", cwd=project)
    (folder / "calls.jsonl").touch()
    players = {}
    for role, address in roles.items():
        agent, slug = address.split("/")
        client = await StandIn.start(rig, project, AB_AGENT=agent, AB_SESSION_SLUG=slug)
        players[role] = Player(role, client, folder)
        await players[role].start(rig.stack)
    return players


async def _serve(folder, roles):
    over = asyncio.Event()

    async def answer(reader, writer):
        role, verb, *words = json.loads(await reader.readline())
        texts = [_OVER]
        if verb == "stop":
            over.set()
        else:
            with suppress(asyncio.CancelledError):
                texts = await getattr(players[role], verb)(*words)
        writer.write("\n".join(filter(None, texts)).encode())
        writer.close()

    rig = await Rig(folder).up()
    try:
        players = await _cast(rig, folder, roles)
        server = await asyncio.start_unix_server(answer, folder / "socket", limit=2**23)
        print("ready", flush=True)
        with suppress(TimeoutError):
            await asyncio.wait_for(over.wait(), _TRIAL_SEC)
        server.close()
    finally:
        await rig.close()


def serve(folder, roles):
    asyncio.run(_serve(folder, roles))
