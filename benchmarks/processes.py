"""What the benchmarks of whole processes share."""

import json
import sys
from pathlib import Path

from natsbus.clients.setup.entries import HOOK_PROGRAM
from tests.rig import finished, line

SCRIPT = [Path(sys.executable).with_name("natsbus")]
"""The installed command."""
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "benchmark", "version": "1"}}


def run(rig, *arguments, program=SCRIPT, stdin=b"", silent=False, **options):
    """A call that starts a process and waits for it to succeed."""

    async def call():
        done = await finished(await rig.spawn(*arguments, program=program, **options), stdin)
        assert done.returncode == 0, done
        assert not silent or done.stdout == done.stderr == "", done
        return done

    return call


def bare_python(rig):
    return run(rig, "-c", "pass", program=[sys.executable])


async def claude_variables(rig):
    """What Claude Code gives its hooks. A process that only waits stands in for it."""
    client = await rig.spawn(program=["cat"])
    return {"CLAUDECODE": "1", "CLAUDE_PID": str(client.pid), "CLAUDE_PROJECT_DIR": str(rig.cwd)}


def hook(rig, variables, *arguments, silent=False):
    """A call of a hook as `setup` writes it."""
    payload = json.dumps({"session_id": "6f1c2a90", "cwd": str(rig.cwd), "tool_calls": []}).encode()
    return run(rig, "hook", *arguments, program=HOOK_PROGRAM, stdin=payload, silent=silent, env=variables)


class Server:
    """An MCP server, spoken to over raw stdio."""

    def __init__(self, rig, program):
        self.rig, self.program, self.number = rig, program, 0

    async def ask(self, method, **params):
        self.number += 1
        self.write({"id": self.number, "method": method, "params": params})
        result = json.loads(await line(self.process))["result"]
        assert not result.get("isError"), result
        return result

    def write(self, message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    async def start(self):
        self.process = await self.rig.spawn(program=self.program)
        await self.ask("initialize", **HELLO)
        self.write({"method": "notifications/initialized"})
        self.tools = await self.ask("tools/list")

    def call(self, name, **arguments):
        return lambda: self.ask("tools/call", name=name, arguments=arguments)
