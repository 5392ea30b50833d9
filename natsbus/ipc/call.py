"""Handing one command, hook or listener to the node.

Every call that the node takes is safe to run again under the same key. So whatever goes wrong with the node, the
remedy is the same: the call runs in this process.
"""

import _signal  # type: ignore[import-not-found]
import os
import sys
import time

from natsbus.ipc import protocol
from natsbus.ipc.connection import Connection, Lost, dial, request
from natsbus.ipc.input import Input

COMMANDS = frozenset("ack close hook inbox read reply report send trace update-status wait waits watch".split())  # noqa: SIM905
"""The commands that the node runs. Each must be short or asleep, and safe to repeat."""

_CARRIED_OVER = "NATSBUS_CARRIED_OVER"
STOP_SIGNALS = (_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP)


class Stopped(BaseException):
    """A signal has come, whose number is the argument."""


def raise_at_signals(numbers: tuple[int, ...]) -> None:
    def stop(number: int, _: object) -> None:
        restore_signals(numbers)
        raise Stopped(number)

    for number in numbers:
        _signal.signal(number, stop)


def restore_signals(numbers: tuple[int, ...]) -> None:
    for number in numbers:
        _signal.signal(number, _signal.default_int_handler if number == _signal.SIGINT else _signal.SIG_DFL)


class Call:
    """One start of `natsbus`, with what its own process needs to carry on where the node left off."""

    def __init__(self, arguments: list[str]) -> None:
        self.arguments = arguments
        self.began = time.monotonic()
        self.key = os.urandom(8).hex()
        self.input = Input()
        self.repeats = False
        """Whether the node may have carried out a part of it."""
        self._earned: int | None = None
        """The exit code, once all that matters has been printed."""
        self._installation = protocol.installation()
        carried_over = os.environ.pop(_CARRIED_OVER, None)
        if carried_over:
            self.key, began = carried_over.split()
            self.began = min(float(began), self.began)
            self.repeats = True

    def restart_if_upgraded(self) -> None:
        """A listener can sleep through an upgrade, and the modules that it has would not fit the new ones."""
        if protocol.installation() != self._installation:
            self.input.put_back()
            command = [sys.executable, "-P", "-m", "natsbus", *self.arguments]
            os.execve(sys.executable, command, os.environ | {_CARRIED_OVER: f"{self.key} {self.began}"})

    def in_node(self) -> int | None:
        """Have the node run the call. Gives the exit code, or None if this process has to run it."""
        connection = dial(self.arguments)
        if connection is None:
            return None
        command = self.arguments[0]
        listens = command == "watch" or (command == "hook" and "listen" in self.arguments)
        signals: tuple[int, ...] = ()
        if listens:
            signals = STOP_SIGNALS
        elif _signal.getsignal(_signal.SIGINT) != _signal.SIG_IGN:  # A script's background job ignores Ctrl-C.
            signals = (_signal.SIGINT,)
        raise_at_signals(signals)
        try:
            code = self._converse(connection)
        except Lost:
            self.repeats = True
            code = self._earned
        except Stopped as stopped:
            connection.hang_up()
            return (self._earned or 0) if command == "hook" else 128 + int(stopped.args[0])
        except OSError as error:  # The output reaches nobody, so the node must not hear that it was printed.
            connection.hang_up()
            if not isinstance(error, BrokenPipeError):
                _complain(error)
            return 0 if command == "hook" else 1
        finally:
            restore_signals(signals)
        if code is None:
            connection.move_on()
        return code

    def _converse(self, connection: Connection) -> int | None:
        connection.send(protocol.REQUEST, request(self.arguments, self.key, repeats=self.repeats))
        unprinted: list[tuple[bytes, bytes]] = []
        while True:
            kind, payload = connection.receive()
            if kind in (protocol.OUTPUT, protocol.ERRORS):
                # It is printed only when it is complete, so a node that dies leaves nothing half said.
                unprinted.append((kind, payload))
            elif kind == protocol.FLUSH:
                _print(unprinted)
                self._earned = int(payload) if payload else None
                connection.send(protocol.PRINTED)
            elif kind == protocol.EXIT:
                _print(unprinted)
                return int(payload)
            elif kind in (protocol.READ, protocol.READ_HOOK):
                data = self.input.whole(int(payload)) if kind == protocol.READ else self.input.of_hook()
                if len(data) > protocol.MAX_TEXT_BYTES:
                    return None
                connection.send(protocol.INPUT, data)
            else:
                return None


def _complain(error: OSError) -> None:
    try:
        print(f"natsbus: {error}.", file=sys.stderr, flush=True)
    except OSError:
        pass


def _print(texts: list[tuple[bytes, bytes]]) -> None:
    for kind, payload in texts:
        stream = sys.stdout if kind == protocol.OUTPUT else sys.stderr
        stream.buffer.write(protocol.decode(payload).encode(stream.encoding, "backslashreplace"))
        stream.buffer.flush()
    texts.clear()
