"""The node's HTTP port. The app is loaded at the first connection."""

import asyncio
import socket
from collections.abc import Callable
from typing import Any

from natsbus.server.process import require_port


class HttpPort:
    def __init__(self, port: int, make_app: Callable[[], Any]) -> None:
        require_port(port, "--http-port")
        self._socket = socket.create_server(("127.0.0.1", port), backlog=1024)
        # Each connection inherits this. Without it, every response on a kept-alive connection waits 40 ms.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._make_app = make_app

    async def serve(self) -> None:
        await self._first_connection()
        # The imports take seconds. They run in a thread, so that the links are kept up meanwhile.
        server = await asyncio.to_thread(self._load)
        await server.startup([self._socket])
        await asyncio.Future()

    async def _first_connection(self) -> None:
        """Wait until somebody connects, and leave the connection for the server to accept."""
        loop = asyncio.get_running_loop()
        called = asyncio.Event()
        loop.add_reader(self._socket, called.set)
        try:
            await called.wait()
        finally:
            loop.remove_reader(self._socket)

    def _load(self) -> Any:
        import uvicorn

        from natsbus.node.http_connection import HttpConnection

        config = uvicorn.Config(
            self._make_app(),
            http=HttpConnection,
            timeout_keep_alive=3600,  # Only a connection that the client closes shows whether it has read all.
            log_config=None,
            log_level="warning",
            ws="none",
            lifespan="off",
            access_log=False,
        )
        config.load()
        server = uvicorn.Server(config)
        server.lifespan = config.lifespan_class(config)
        return server
