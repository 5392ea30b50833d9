"""Requests to Codex's daemon, in the JSON-RPC of its app server."""

import asyncio
import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple

from websockets.asyncio.client import ClientConnection, unix_connect
from websockets.exceptions import WebSocketException

from natsbus import __version__
from natsbus.core.errors import BusError

_ANSWER_SEC = 15


class Thread(NamedTuple):
    id: str
    folder: str
    idle: bool


class Queued(NamedTuple):
    id: str
    text: str


class Daemon:
    def __init__(self, connection: ClientConnection) -> None:
        self._connection = connection

    @classmethod
    @asynccontextmanager
    async def asked(cls, codex_home: Path) -> AsyncIterator["Daemon"]:
        """Connect for a moment. The daemon may count a connection that stays as a reason to keep threads loaded."""
        socket = os.path.realpath(codex_home / "app-server-control/app-server-control.sock")  # The link's path is long.
        try:
            async with (
                asyncio.timeout(_ANSWER_SEC),
                unix_connect(socket, compression=None, max_size=None) as connection,
            ):
                daemon = cls(connection)
                about = {"name": "natsbus", "version": __version__}
                await daemon._ask("initialize", clientInfo=about, capabilities={"experimentalApi": True})
                yield daemon
        except (OSError, WebSocketException, ValueError, LookupError, TypeError) as error:
            raise BusError(f"Codex's daemon did not answer as expected: {error!r}") from None

    async def threads(self) -> list[Thread]:
        """The users' own conversations that are loaded. A subagent or the making of a title is none."""
        threads = []
        for thread_id in (await self._ask("thread/loaded/list"))["data"]:
            found = (await self._ask("thread/read", threadId=thread_id))["thread"]
            if not (found.get("ephemeral") or found.get("parentThreadId") or found.get("attachedToThreadId")):
                idle = found["status"]["type"] in ("idle", "systemError")
                threads.append(Thread(thread_id, os.path.realpath(found["cwd"]), idle))
        return threads

    async def queued(self, thread_id: str) -> list[Queued]:
        listed = (await self._ask("thread/queue/list", threadId=thread_id))["data"]
        return [Queued(item["id"], "".join(part.get("text", "") for part in item["input"])) for item in listed]

    async def start_queued(self, thread_id: str, queued: Queued) -> None:
        await self._ask("thread/queue/start", threadId=thread_id, queuedSubmissionId=queued.id)

    async def hook_commands(self, folder: str) -> list[str]:
        """The commands of the hooks that run in a folder. One that the user has not trusted does not."""
        listed = (await self._ask("hooks/list", cwds=[folder]))["data"]
        hooks = [hook for entry in listed for hook in entry["hooks"]]
        running = [hook for hook in hooks if hook["enabled"] and hook["trustStatus"] in ("trusted", "managed")]
        return [hook["command"] for hook in running if hook.get("command")]

    async def _ask(self, method: str, **params: object) -> Any:
        await self._connection.send(json.dumps({"id": method, "method": method, "params": params}))
        while True:
            answer = json.loads(await self._connection.recv())
            if answer.get("id") == method:
                return answer["result"]
