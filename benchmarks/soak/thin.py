"""Sending as agents do: by `natsbus send` and `natsbus mcp`, whose calls run in a node that is killed and paused."""

import asyncio
import json
import re
import sys
from itertools import count
from subprocess import PIPE

from benchmarks.soak import cast
from natsbus import Sent, Unreachable

_NATSBUS = (sys.executable, "-P", "-m", "natsbus")
_BY_COMMAND = cast.SESSIONS[:4]
_BY_TOOL = cast.SESSIONS[4:6]
_SHORT_RUN_SEC = 60
"""A shorter run would spend much of its time on importing fastmcp."""
_HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "soak", "version": "1"}}


def sender_for(session, plan):
    """What takes the place of `Bus.send` for a session, if anything does."""
    if session in _BY_COMMAND:
        return Command(session).send
    if session in _BY_TOOL and plan.seconds > _SHORT_RUN_SEC:
        return Tool(session).send
    return None


def _failure(words):
    """The error that a text stands for. An agent, too, has only the text to find the key in."""
    key = re.search(r"only with key (.+?) \(--key\)", words)
    if key:
        return Unreachable(words, key=key[1])
    if "Nothing was sent" in words:
        return Unreachable(words)
    return AssertionError(words)


class Command:
    def __init__(self, session):
        self._session = session

    async def send(self, to, text, *, type, priority, key):
        options = ["--as", self._session, "--to", to, "--type", type, "--priority", priority, "--no-triage", "--json"]
        if key:
            options += ["--key", key]
        process = await asyncio.create_subprocess_exec(
            *_NATSBUS, "send", *options, "-", stdin=PIPE, stdout=PIPE, stderr=PIPE
        )
        receipt, words = await process.communicate(text.encode())
        if process.returncode:
            raise _failure(words.decode())
        return Sent.model_validate_json(receipt)


class Tool:
    """One server for the whole run. It ends when this process does."""

    def __init__(self, session):
        self._session = session
        self._server = None
        self._numbers = count()

    async def send(self, to, text, *, type, priority, key):
        if self._server is None:
            command = (*_NATSBUS, "mcp", "--as", self._session)
            self._server = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE)
            await self._ask("initialize", _HELLO)
            self._write(method="notifications/initialized")
        kind = "delegation" if type == "request" else "notice"
        arguments = {"to": to, "summary": text, "message_type": type, "kind": kind, "priority": priority, "key": key}
        result = await self._ask("tools/call", {"name": "bus_send", "arguments": arguments})
        words = result["content"][0]["text"]
        if result.get("isError"):
            raise _failure(words)
        return Sent.model_construct(**json.loads(words))

    async def _ask(self, method, params):
        number = next(self._numbers)
        self._write(id=number, method=method, params=params)
        answer = json.loads(await self._server.stdout.readline())
        assert answer["id"] == number, answer
        return answer["result"]

    def _write(self, **message):
        self._server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
