"""The node's socket. Whether a call runs here is decided before it starts, and then it runs to its end."""

import asyncio
import logging
import resource
import select
import socket
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from natsbus.home.folder import Home
from natsbus.ipc import protocol, unreadable
from natsbus.ipc.hosts import Hosts
from natsbus.ipc.invocation import Invocation
from natsbus.ipc.remote_call import RemoteCall, read_frame
from natsbus.ipc.request import Request

log = logging.getLogger(__name__)

_REQUEST_SEC = 10
_REQUEST_BYTES = 4 * protocol.MAX_TEXT_BYTES
_MOST_CALLERS = 1000
_FILES_PER_CALLER = 3
_OWN_FILES = 100
_FAREWELL_SEC = 5


class Plan(NamedTuple):
    """A call that has been parsed, and has done nothing yet."""

    home: Home
    run: Callable[[], Awaitable[int]]
    """Gives the exit code."""


Face = Callable[[Invocation], Plan | None]
"""Parses a call. None stands for one that only the caller's own process can run."""


class SocketServer:
    def __init__(self, home: Home, face: Face, *, in_node: bool = True) -> None:
        """Outside the node it serves one relay, as the fallback server."""
        self._in_node = in_node
        self.installation = protocol.installation()
        """What this process has imported, whatever is on the disk by now."""
        self._home = home
        self._face = face
        self._hosts = Hosts(home)
        self._surroundings = protocol.surroundings(dict(home.caller.variables))
        self._server: asyncio.Server | None = None
        self._connections: set[asyncio.Task[None]] = set()
        self._calls: set[RemoteCall] = set()
        self._most_callers = 0

    async def open(self) -> None:
        """Listen, unless it does already. This replaces any socket that is there, so hold the node's lock."""
        if self._server:
            return
        self._most_callers = _make_room_for_callers()
        # Each caller may wait in a thread, as for a lock. Threads start only when all others are busy.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_MOST_CALLERS))
        file = self._home.node_dir / protocol.SOCKET_NAME
        file.unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        try:
            with protocol.ShortPath(str(file.parent)) as path:
                listener.bind(path)
            file.chmod(0o600)  # Nobody can connect before it listens.
        except OSError as error:  # Some file systems have no sockets. Callers then run their own calls.
            listener.close()
            log.warning("no socket, so calls are slower: %s", error)
            return
        self._server = await asyncio.start_unix_server(self._on_connection, sock=listener, backlog=_MOST_CALLERS)

    async def close(self) -> None:
        """Send all callers on to their own processes. Their sessions have not ended."""
        if self._server:
            self._server.close()
            (self._home.node_dir / protocol.SOCKET_NAME).unlink(missing_ok=True)
        for call in self._calls:
            call.has_moved = True
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)
        await self._hosts.close()

    def _on_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._connections) >= self._most_callers:
            writer.close()
            return
        connection = asyncio.create_task(self.serve(reader, writer))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Run the call of one connection, and close it."""
        try:
            request = await _read_request(reader)
            call = RemoteCall(request, reader, writer, self._hosts, self._in_node)
            plan = await self._admit(request, call)
            if plan and not _has_hung_up(writer):
                await self._run(call, plan)
            else:
                writer.write(protocol.frame(protocol.DECLINED))
            writer.close()
            with suppress(TimeoutError):
                await asyncio.wait_for(writer.wait_closed(), _FAREWELL_SEC)
        except (EOFError, ConnectionError, TimeoutError):
            pass
        except ValueError as error:
            log.warning("caller refused: %s", error)
        except Exception:
            log.exception("call failed")
        finally:
            writer.transport.abort()

    async def _admit(self, request: Request, call: RemoteCall) -> Plan | None:
        """The call's plan, if it would do here just what it does in the caller's own process."""
        if not self._in_node:  # A relay that is older than an upgrade has nowhere else to go.
            return self._face(call)
        if (request.installation, request.surroundings) != (self.installation, self._surroundings):
            return None
        if request.arguments[0] == unreadable.CALL:
            return Plan(self._home, partial(unreadable.answer, call))
        plan = self._face(call)
        if plan is None or not self._hosts.serves(plan.home):
            return None
        # macOS may hold the look up while it asks the user.
        if await asyncio.to_thread(unreadable.is_callers_denied, request.caller):
            return None
        return plan

    async def _run(self, call: RemoteCall, plan: Plan) -> None:
        time.tzset()  # A laptop changes its time zone while the node runs.
        self._calls.add(call)
        try:
            await call.serve(plan.run)
        finally:
            self._calls.discard(call)


def _make_room_for_callers() -> int:
    """Raise the limit of open files, which is 256 on macOS. Gives how many callers fit within it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OWN_FILES + _MOST_CALLERS * _FILES_PER_CALLER
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < allowed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    return (allowed - _OWN_FILES) // _FILES_PER_CALLER


async def _read_request(reader: asyncio.StreamReader) -> Request:
    async with asyncio.timeout(_REQUEST_SEC):
        kind, payload = await read_frame(reader, _REQUEST_BYTES)
    if kind != protocol.REQUEST:
        raise ValueError("A connection must begin with a request.")
    return Request.parse(payload)


def _has_hung_up(writer: asyncio.StreamWriter) -> bool:
    """A node that was frozen finds the requests of callers who gave up long ago. Those must not run."""
    if writer.is_closing():
        return True
    poll = select.poll()
    poll.register(writer.get_extra_info("socket"), select.POLLHUP)
    return bool(poll.poll(0))
