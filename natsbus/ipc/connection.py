"""The caller's end of the socket."""

import _socket
import os
import sys

from natsbus.ipc import protocol

FIRST_PING_SEC = 0.3
PING_SEC = 1.0
PONG_SEC = 0.8
"""A node that leaves a ping unanswered for this long counts as frozen."""


class Lost(Exception):
    """The node has gone, or is frozen. It may have carried the call out."""


class Connection:
    def __init__(self, socket: _socket.socket, *, patient: bool = False) -> None:
        """A `patient` connection waits for as long as it takes until the other end reads."""
        self.socket = socket
        self._send_sec = None if patient else PONG_SEC
        self._received = bytearray()

    def send(self, kind: bytes, payload: bytes = b"") -> None:
        unsent = memoryview(protocol.frame(kind, payload))
        self.socket.settimeout(self._send_sec)
        try:
            while unsent:
                unsent = unsent[self.socket.send(unsent) :]
        except OSError:
            raise Lost from None

    def listen(self, seconds: float) -> bool:
        """Take in what the node has sent. False if nothing came in time."""
        self.socket.settimeout(seconds)
        try:
            data = self.socket.recv(1 << 16)
        except TimeoutError:
            return False
        except OSError:
            raise Lost from None
        if not data:
            raise Lost
        self._received += data
        return True

    def take(self) -> tuple[bytes, bytes] | None:
        """The kind and the payload of the next frame, if it has arrived whole."""
        received = self._received
        end = protocol.HEADER_BYTES + int.from_bytes(received[1 : protocol.HEADER_BYTES])
        if len(received) < end:
            return None
        found = bytes(received[:1]), bytes(received[protocol.HEADER_BYTES : end])
        del received[:end]
        return found

    def receive(self) -> tuple[bytes, bytes]:
        """Wait for the next frame, for as long as the node answers pings."""
        quiet_sec = FIRST_PING_SEC
        while True:
            found = self.take()
            if found is None:
                if not self.listen(quiet_sec):
                    self.send(protocol.PING)
                    if not self.listen(PONG_SEC):
                        raise Lost
                quiet_sec = PING_SEC
            elif found[0] != protocol.PONG:
                return found

    def hang_up(self) -> None:
        """End the call, and give the node a moment to tidy up after it."""
        try:
            self.socket.shutdown(_socket.SHUT_WR)
            while self.listen(PING_SEC):
                pass
        except (Lost, OSError):
            pass
        self.socket.close()

    def move_on(self) -> None:
        """Leave the node, to go on elsewhere."""
        self.socket.setblocking(False)
        try:
            self.socket.send(protocol.frame(protocol.MOVING))
        except OSError:
            pass
        self.socket.close()


def dial(arguments: list[str]) -> Connection | None:
    """A connection to the node of the caller's home, if one is listening."""
    socket = _socket.socket(_socket.AF_UNIX)
    socket.settimeout(PONG_SEC)
    try:
        with protocol.ShortPath(f"{_home(arguments)}/node") as path:
            # The request holds the caller's variables, which are no business of another user's.
            if os.stat(path).st_uid == os.geteuid():
                socket.connect(path)
                return Connection(socket)
    except OSError:
        pass
    socket.close()
    return None


def _home(arguments: list[str]) -> str:
    """A quick guess at the home. The node applies the whole rule, and declines a call that is for another."""
    if arguments[0] == "hook" and "--home" in arguments[:-1]:
        chosen = arguments[arguments.index("--home") + 1]
    else:
        chosen = os.environ.get("NATSBUS_HOME") or os.environ.get("AB_HOME") or "~/.natsbus"
    return os.path.expanduser(chosen)


def request(arguments: list[str], key: str, *, repeats: bool = False) -> bytes:
    """The call and its caller, as `request.py` reads them. No field can hold a NUL."""
    variables = dict(os.environ)
    try:
        folder = os.getcwd()
    except FileNotFoundError:
        folder = ""
    fields = [
        protocol.installation(),
        protocol.surroundings(variables),
        key,
        "repeats" if repeats else "",
        str(os.getpid()),
        str(os.getppid()),
        folder,
        str(terminal_columns() or ""),
        str(len(arguments)),
        *arguments,
        *(f"{name}={value}" for name, value in variables.items()),
    ]
    return protocol.encode("\0".join(fields))


def terminal_columns() -> int | None:
    """The width of the terminal, or None if standard output is no terminal."""
    if not (sys.stdout and sys.stdout.isatty()):
        return None
    return os.get_terminal_size(sys.stdout.fileno()).columns or 80
