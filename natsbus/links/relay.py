"""A loopback TCP relay that can be cut or slowed, for showing and testing outages."""

import asyncio
import math
import time
from contextlib import suppress

_CHUNK_BYTES = 16384
_PACKET_BYTES = 1400
"""A slow relay passes data on in pieces of this size, as a network does."""
_CHUNKS_IN_FLIGHT = 1024
_QUEUE_SEC = 0.05
"""How far the relay reads ahead of its rate. It keeps a late timer from leaving the wire idle."""

_InFlight = asyncio.Queue[tuple[float, bytes]]
"""Pieces of data, each with the time at which it arrives. An empty piece is the close."""


class Wire:
    """One direction of the relay, whose rate all connections share."""

    def __init__(self) -> None:
        self.allowance = math.inf
        """How many more bytes may arrive. The rest wait until it is raised."""
        self._free_at = 0.0

    async def admit(self, size: int) -> None:
        while self.allowance <= 0:
            await asyncio.sleep(_QUEUE_SEC)
        self.allowance -= size

    def send(self, size: int, bytes_per_sec: float | None) -> float:
        """Take the wire for some bytes, and give the time at which the last of them has left."""
        now = time.monotonic()
        if bytes_per_sec:
            self._free_at = max(self._free_at, now) + size / bytes_per_sec
        else:
            self._free_at = now
        return self._free_at


class Relay:
    def __init__(self, port: int, target: int) -> None:
        self.port = port
        self.bytes_per_sec: float | None = None
        """The rate of each direction, or None for no limit. Like the delay, it may be changed at any time."""
        self.delay_sec = 0.0
        """How long data takes each way."""
        self.connections = 0
        """How many connections have been made through the relay."""
        self.outward = Wire()
        """The direction from the side that dials."""
        self.homeward = Wire()
        self._target = target
        self._server: asyncio.Server | None = None
        self._writers: set[asyncio.StreamWriter] = set()
        self._flowing = asyncio.Event()

    async def open(self) -> None:
        self._flowing.set()
        if self._server is None:
            self._server = await asyncio.start_server(self._connect, "127.0.0.1", self.port)

    def cut(self) -> None:
        """Close every connection, and refuse new ones."""
        if self._server:
            self._server.close()
        self._server = None
        for writer in self._writers:
            writer.transport.abort()
        self._flowing.set()

    def swallow(self) -> None:
        """Keep the connections and pass nothing on, as when a laptop has changed networks."""
        self._flowing.clear()

    async def _connect(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        ends = {writer}
        self._writers |= ends
        with suppress(OSError, asyncio.CancelledError):
            await self._flowing.wait()
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target)
            self.connections += 1
            ends.add(far_writer)
            self._writers |= ends
            outward = self._pump(reader, far_writer, self.outward)
            homeward = self._pump(far_reader, writer, self.homeward)
            await asyncio.gather(outward, homeward)
        self._writers -= ends
        for end in ends:
            end.close()

    async def _pump(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, wire: Wire) -> None:
        in_flight: _InFlight = asyncio.Queue(_CHUNKS_IN_FLIGHT)
        taking = asyncio.create_task(self._take(reader, wire, in_flight))
        try:
            await self._deliver(in_flight, wire, writer)
        finally:
            taking.cancel()

    async def _take(self, reader: asyncio.StreamReader, wire: Wire, in_flight: _InFlight) -> None:
        """Read no faster than the rate allows."""
        with suppress(OSError):
            while data := await reader.read(_PACKET_BYTES if self.bytes_per_sec else _CHUNK_BYTES):
                await self._flowing.wait()
                left = wire.send(len(data), self.bytes_per_sec)
                await in_flight.put((left + self.delay_sec, data))
                await _sleep_until(left - _QUEUE_SEC)
        await in_flight.put((time.monotonic() + self.delay_sec, b""))

    async def _deliver(self, in_flight: _InFlight, wire: Wire, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while True:
                arrival, data = await in_flight.get()
                await _sleep_until(arrival)
                await self._flowing.wait()  # A relay that swallows does not pass on the close either.
                if not data:
                    break
                await wire.admit(len(data))
                writer.write(data)
                await writer.drain()
        writer.close()


async def _sleep_until(moment: float) -> None:
    remaining = moment - time.monotonic()
    if remaining > 0:
        await asyncio.sleep(remaining)
