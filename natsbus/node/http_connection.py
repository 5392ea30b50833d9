"""A connection to the node's HTTP port that can tell whether its client has read what it was sent."""

import asyncio
import socket

from uvicorn.protocols.http.h11_impl import H11Protocol

STATE_KEY = "natsbus.connection"
"""The app finds the connection under this key in each request's `state`."""


class HttpConnection(H11Protocol):
    was_reset = False
    """A client that closes its socket with data unread resets the connection."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state = {STATE_KEY: self}

    def connection_lost(self, exc: Exception | None) -> None:
        # A response that crosses the client's goodbye leaves its error on the socket.
        error = self.transport.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        self.was_reset = bool(exc or error)
        super().connection_lost(exc)
