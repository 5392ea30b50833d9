"""A connection that is cancelled or lost leaves nothing running."""

import asyncio
import os
import signal
import socket

from natsbus.store.connection import Connection
from tests.rig import until


async def test_connecting_can_be_cancelled_at_any_moment():
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        for turns in range(30):
            task = asyncio.create_task(Connection(lambda: f"127.0.0.1:{refusing.getsockname()[1]}").ready())
            for _ in range(turns):
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
            assert task.cancelled(), turns


async def test_a_connection_that_dies_with_writes_pending_leaves_no_task(rig):
    before, connection = asyncio.all_tasks(), Connection(rig.home.url)
    await connection.ready()
    os.kill(rig.files.server.pid(), signal.SIGKILL)
    while connection.connected:
        await connection.publish("nowhere")
        await asyncio.sleep(0)
    await until(lambda: asyncio.all_tasks() == before, 5)
