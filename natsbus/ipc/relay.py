"""`natsbus mcp` as a relay of lines between an agent client and the tools in the node.

A client never restarts an MCP server that has died, so the relay outlives the node. While there is none, a fallback
server has the tools. At each change the relay repeats the handshake, and then the unanswered calls under their
old keys, so that nothing is sent twice.
"""

import _socket
import json
import os
import select
import sys
import time

from natsbus.ipc import jsonrpc, protocol
from natsbus.ipc.call import STOP_SIGNALS, Stopped, raise_at_signals, restore_signals
from natsbus.ipc.connection import FIRST_PING_SEC, PING_SEC, PONG_SEC, Connection, Lost, dial, request

_LOOK_SEC = 1
"""How often a relay without the node looks for it."""
_REFUSED_SEC = 10
_FINISH_SEC = 20
_MOST_TRIES = 3
_QUICK_METHODS = ("initialize", "server/discover", "tools/list", "ping")
_STANDING_METHOD = "subscriptions/listen"
"""This request stays unanswered for as long as its client runs."""
_REPLAYED_ID = "natsbus-handshake"
_TOO_LONG = f"A line of MCP has at most {protocol.MAX_FRAME_BYTES // 2**20} MiB. Send a file's path instead."
_GAVE_UP = (
    "natsbus stopped {tries} times in this call, which may have been carried out. "
    "A send or a reply is safe to repeat only with key {key}. Run `natsbus doctor`."
)


class _Unanswered:
    def __init__(self, line: bytes, method: object) -> None:
        self.key = _new_key()
        self.method = method
        self.line = line
        self.tries = 0


class _Server:
    """The node, or a fallback server, at the other end of a connection."""

    def __init__(self, connection: Connection, fallback_pid: int | None = None) -> None:
        self.connection = connection
        self.fallback_pid = fallback_pid
        self.is_serving = fallback_pid is None
        """Whether it has accepted the arguments."""
        self.heard_at = time.monotonic()
        self.pinged_at: float | None = None

    def leave(self) -> None:
        self.connection.move_on()
        if self.fallback_pid:
            os.waitpid(self.fallback_pid, 0)


class _Refused(Exception):
    """The arguments are not those of a server. With no exit code, this process has yet to say why."""

    def __init__(self, code: int | None) -> None:
        self.code = code


class Relay:
    def __init__(self, arguments: list[str]) -> None:
        self._arguments = arguments
        self._server: _Server | None = None
        self._has_served = False
        self._handshake: dict[str, bytes] = {}
        self._unanswered: dict[jsonrpc.Identifier, _Unanswered] = {}
        self._batches = jsonrpc.Batches()
        self._look_at = 0.0
        self._partial_line = bytearray()
        self._skipping_line = False

    def run(self) -> int | None:
        """Serve until the client leaves. Gives the exit code, or None if this process has to run the command."""
        raise_at_signals(STOP_SIGNALS)
        try:
            self._connect()
            while self._turn():
                pass
            self._finish()
        except _Refused as refused:
            restore_signals(STOP_SIGNALS)
            return refused.code
        except (Stopped, BrokenPipeError):
            pass
        if self._server:
            self._server.connection.hang_up()
        return 0

    def _turn(self) -> bool:
        """Wait for one thing to happen, and deal with it. False once the client has closed its end."""
        server = self._server
        sources = [0, server.connection.socket.fileno()] if server else [0]
        readable, _, _ = select.select(sources, [], [], self._patience_sec())
        try:
            # The server comes first: a call that goes to one that is known to be gone would count as a repeat.
            if server and sources[-1] in readable:
                self._from_server(server)
            elif server:
                self._check_pulse(server)
        except Lost:
            # If a call has held up the node, it would do so again. So the fallback server gets it.
            self._look_at = time.monotonic() + _LOOK_SEC
            self._lose_server()
        if 0 in readable and not self._from_client():
            return False
        self._keep_connected()
        return True

    def _finish(self) -> None:
        """A script may close its end before it reads. It gets its answers, except those of tools, which can block."""
        server = self._server
        try:
            while server and (not server.is_serving or self._owes_quick_answer()):
                self._from_server(server, _FINISH_SEC)
        except Lost:
            pass
        _write(1, self._batches.take_output(is_last=True))

    @property
    def _is_busy(self) -> bool:
        return any(call.method != _STANDING_METHOD for call in self._unanswered.values())

    def _owes_quick_answer(self) -> bool:
        return any(call.method in _QUICK_METHODS for call in self._unanswered.values())

    def _patience_sec(self) -> float | None:
        server = self._server
        if server is None or server.fallback_pid:
            return _LOOK_SEC
        if self._is_busy:
            return FIRST_PING_SEC
        return None

    def _check_pulse(self, server: _Server) -> None:
        """A node that is silent during a call gets a ping. The last resort is waited for."""
        if server.fallback_pid or not self._is_busy:
            return
        now = time.monotonic()
        if server.pinged_at is None:
            if now - server.heard_at >= PING_SEC / 2:
                server.pinged_at = now
                server.connection.send(protocol.PING)
        elif now - server.pinged_at >= PONG_SEC:
            raise Lost

    def _lose_server(self) -> None:
        if self._server:
            self._server.leave()
        self._server = None

    def _keep_connected(self) -> None:
        """Get a server if a call waits for one, and go back to the node when no call is under way."""
        if self._server and not self._server.fallback_pid:
            return
        if self._is_busy:
            if self._server is None:
                self._connect()
        elif time.monotonic() >= self._look_at:
            node = self._node()
            if node:
                self._lose_server()
                self._begin(node)

    def _connect(self) -> None:
        node = self._node() if time.monotonic() >= self._look_at else None
        try:
            self._begin(node or self._fallback())
        except (OSError, Lost) as error:  # An upgrade may be under way. The next turn tries again.
            _write(2, protocol.encode(f"natsbus: the tools did not start: {error!r}\n"))

    def _node(self) -> _Server | None:
        """The node, if it agrees to serve this client."""
        connection = dial(self._arguments)
        if connection is None:
            return None
        try:
            self._introduce(connection)
            # The node's first word is an empty line, or else its refusal.
            kind, _ = connection.receive()
        except Lost:
            kind = protocol.DECLINED
        if kind == protocol.LINE:
            return _Server(connection)
        connection.move_on()
        self._look_at = time.monotonic() + _REFUSED_SEC
        return None

    def _fallback(self) -> _Server:
        ours, theirs = _socket.socketpair()
        command = [sys.executable, "-P", "-m", "natsbus", protocol.FALLBACK_COMMAND]
        # The socket is its standard input. Standard output is the client's, so it gets standard error for that too.
        streams = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0), (os.POSIX_SPAWN_DUP2, 2, 1)]
        pid = os.posix_spawn(sys.executable, command, os.environ, file_actions=streams, setpgroup=0)
        theirs.close()
        connection = Connection(ours, patient=True)
        self._introduce(connection)
        return _Server(connection, pid)

    def _introduce(self, connection: Connection) -> None:
        connection.send(protocol.REQUEST, request(self._arguments, _new_key(), repeats=self._has_served))

    def _begin(self, server: _Server) -> None:
        """Bring a new server to where the last one was."""
        self._server = server
        self._has_served = True
        try:
            if "initialize" in self._handshake:
                for _, line in sorted(self._handshake.items()):
                    self._forward(_new_key(), line)
            for identifier, call in list(self._unanswered.items()):
                if call.tries < _MOST_TRIES or call.method == _STANDING_METHOD:
                    self._try(call)
                else:
                    del self._unanswered[identifier]
                    advice = _GAVE_UP.format(tries=call.tries, key=call.key)
                    self._to_client(identifier, jsonrpc.error_line(identifier, jsonrpc.INTERNAL_ERROR, advice))
        except Lost:
            self._lose_server()

    def _from_client(self) -> bool:
        data = os.read(0, 1 << 20)
        *endings, rest = (data or b"\n").split(b"\n")  # The last line may lack its end.
        for ending in endings:
            self._collect(ending)
            if self._partial_line.strip():
                # Each call of a batch needs a key of its own, so the server gets them one by one.
                for single in self._batches.split(bytes(self._partial_line)):
                    self._on_client_line(single)
                _write(1, self._batches.take_output())
            self._partial_line.clear()
            self._skipping_line = False
        self._collect(rest)
        return bool(data)

    def _collect(self, piece: bytes) -> None:
        if self._skipping_line:
            return
        self._partial_line += piece
        if len(self._partial_line) > protocol.MAX_FRAME_BYTES - 100:
            self._partial_line.clear()
            self._skipping_line = True
            self._to_client(None, jsonrpc.error_line(None, jsonrpc.INVALID_REQUEST, _TOO_LONG))

    def _on_client_line(self, line: bytes) -> None:
        message = jsonrpc.parse(line)
        method = message.get("method")
        identifier = jsonrpc.identifier_of(message)
        if method == jsonrpc.CANCELLED:
            cancelled = jsonrpc.cancelled_by(message)
            self._unanswered.pop(cancelled, None)
            self._batches.answer(cancelled)
        elif method == "notifications/initialized":
            self._handshake["initialized"] = line
        try:
            if method and identifier is not None:
                if self._server and not self._is_busy:
                    self._server.heard_at = time.monotonic()
                    self._server.pinged_at = None
                call = self._unanswered[identifier] = _Unanswered(line, method)
                self._try(call)
            else:
                self._forward(_new_key(), line)
        except Lost:
            self._lose_server()

    def _try(self, call: _Unanswered) -> None:
        if self._server:
            call.tries += 1
            self._forward(call.key, call.line, repeats=call.tries > 1)

    def _forward(self, key: str, line: bytes, *, repeats: bool = False) -> None:
        if self._server:
            self._server.connection.send(protocol.LINE, b"%s %d %s" % (key.encode(), repeats, line))

    def _from_server(self, server: _Server, seconds: float = PONG_SEC) -> None:
        if not server.connection.listen(seconds):
            raise Lost
        server.heard_at = time.monotonic()
        server.pinged_at = None
        while found := server.connection.take():
            kind, payload = found
            if kind == protocol.LINE:
                server.is_serving = True
                if payload:
                    self._on_server_line(payload)
            elif kind == protocol.ERRORS:
                _write(2, payload)
            elif kind in (protocol.DECLINED, protocol.EXIT) and server.fallback_pid:
                raise _Refused(int(payload) if kind == protocol.EXIT else None)

    def _on_server_line(self, line: bytes) -> None:
        message = jsonrpc.parse(line)
        identifier = jsonrpc.answered_by(message)
        if identifier == _REPLAYED_ID:
            return
        call = self._unanswered.pop(identifier, None)
        # Only the older revisions of MCP have a handshake. In the newer ones, each call stands alone.
        if call and call.method == "initialize" and "result" in message:
            self._handshake["initialize"] = json.dumps(jsonrpc.parse(call.line) | {"id": _REPLAYED_ID}).encode()
        self._to_client(identifier, line)

    def _to_client(self, answered: jsonrpc.Identifier, line: bytes) -> None:
        self._batches.answer(answered, line)
        _write(1, self._batches.take_output())


def _new_key() -> str:
    return os.urandom(8).hex()


def _write(descriptor: int, data: bytes) -> None:
    unwritten = memoryview(data)
    while unwritten:
        unwritten = unwritten[os.write(descriptor, unwritten) :]
