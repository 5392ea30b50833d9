"""A stand-in for an agent client. All that it knows of natsbus comes from the files that `setup` wrote."""

import asyncio
import json
import os
import signal
import subprocess
from contextlib import asynccontextmanager, suppress

from tests.rig import PATIENCE, SAMPLES, Tools, finished


def recording(client):
    """What the real client sent to its hooks and its MCP server. `real_clients/recording.py` makes these."""
    return json.loads((SAMPLES / f"clients/{client}.json").read_text())


class StandIn:
    """Claude Code, with the payloads that the real one sent."""

    def __init__(self, rig, project, process, variables):
        self.project = project
        self.process = process
        self.wakes = asyncio.Queue()
        self.background = []
        self._rig = rig
        self._settings = json.loads((project / ".claude/settings.json").read_text())
        self._env = os.environ | {"CLAUDE_PROJECT_DIR": str(project), "CLAUDE_PID": str(process.pid)} | variables

    @classmethod
    async def start(cls, rig, project, **variables):
        return cls(rig, project, await rig.spawn(program=["cat"]), variables)

    @asynccontextmanager
    async def mcp(self):
        from fastmcp import Client
        from fastmcp.client.transports import StdioTransport

        server = json.loads((self.project / ".mcp.json").read_text())["mcpServers"]["natsbus"]
        transport = StdioTransport(
            server["command"],
            server["args"],
            env=self._env | server.get("env", {}),
            cwd="/",
            keep_alive=False,
            log_file=self._rig.cwd / "mcp.log",
        )
        async with Client(transport, timeout=PATIENCE * 2) as client:
            yield Tools(client)

    async def fire(self, event, **fields):
        """Run an event's hooks, and give the JSON that they printed."""
        recorded = [call["input"] for call in recording("claude")["hooks"] if call["input"]["hook_event_name"] == event]
        common = recorded[0] if recorded else {"hook_event_name": event}
        payload = json.dumps(common | {"session_id": "s1", "cwd": str(self.project), **fields})
        output = {}
        for hook in (hook for group in self._settings["hooks"][event] for hook in group["hooks"]):
            process = await asyncio.create_subprocess_shell(
                hook["command"],
                cwd=self.project,
                env=self._env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
            self._rig.stack.push_async_callback(_end, process)
            if hook.get("asyncRewake"):
                self.background.append(asyncio.create_task(self._rewake(process, payload)))
            else:
                done = await finished(process, payload.encode())
                assert (done.returncode, done.stderr) == (0, "")
                output |= json.loads(done.stdout or "{}")
        return output

    async def _rewake(self, process, payload):
        _, text = await process.communicate(payload.encode())
        if process.returncode == 2:
            self.wakes.put_nowait(text.decode())

    def listeners(self):
        return sum(not task.done() for task in self.background)

    async def woken(self):
        return await asyncio.wait_for(self.wakes.get(), PATIENCE)


async def _end(process):
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()


def context(output):
    return output["hookSpecificOutput"]["additionalContext"]


async def woken_by(bus, address):
    return next((one.woken_by for one in (await bus.status()).sessions if one.address == address), None)
