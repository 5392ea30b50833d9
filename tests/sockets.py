"""Getting between a thin client and its node."""

import asyncio
import socket
from contextlib import asynccontextmanager

from natsbus.ipc import protocol
from natsbus.ipc.remote_call import read_frame


def socket_of(rig):
    return rig.home.node_dir / protocol.SOCKET_NAME


@asynccontextmanager
async def connected(rig, name=protocol.SOCKET_NAME):
    """A reader and a writer on the node's socket, however long the scratch folder's path is."""
    with protocol.ShortPath(str(rig.home.node_dir)) as path:
        client = _socket_at(path.removesuffix(protocol.SOCKET_NAME) + name)
    reader, writer = await asyncio.open_unix_connection(sock=client)
    try:
        yield reader, writer
    finally:
        writer.transport.abort()


def _socket_at(path):
    client = socket.socket(socket.AF_UNIX)
    client.connect(path)
    return client


@asynccontextmanager
async def losing_the_answer(rig, is_answer):
    """The node carries out each call, and seems to die just before the frame that `is_answer` picks.

    It gives the list of the frames that were lost. After the first, the node's own socket is back in its place.
    """
    lost = []
    ours = socket_of(rig)
    real = ours.with_name("real")

    async def forward(source, sink):
        while data := await source.read(1 << 16):
            sink.write(data)

    async def come_between(from_caller, to_caller):
        async with connected(rig, real.name) as (from_node, to_node):
            upwards = asyncio.create_task(forward(from_caller, to_node))
            try:
                while not is_answer(*(frame := await read_frame(from_node, protocol.MAX_FRAME_BYTES))):
                    to_caller.write(protocol.frame(*frame))
                lost.append(frame)
                real.rename(ours)
                to_node.write(protocol.frame(protocol.MOVING))  # A node that dies says no goodbye either.
                await from_node.read()
            except EOFError:
                pass
            finally:
                upwards.cancel()
                to_caller.close()

    ours.rename(real)
    listener = socket.socket(socket.AF_UNIX)
    with protocol.ShortPath(str(rig.home.node_dir)) as path:
        listener.bind(path)
    server = await asyncio.start_unix_server(come_between, sock=listener)
    try:
        yield lost
    finally:
        server.close()
        if real.exists():
            real.rename(ours)
