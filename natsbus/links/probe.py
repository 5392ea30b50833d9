"""The probe connection, which the node on the side that dials opens as one more leaf of the neighbour's server."""

import asyncio
import json
import os
import ssl
from collections.abc import Callable
from contextlib import ExitStack, suppress

from natsbus.home.links import Link, endpoint
from natsbus.server.config import TlsPaths
from natsbus.store.sources import request_subject

_PING_SEC = 0.5
_TIMEOUT_SEC = 10
"""After this long with no answer the path counts as lost, as the server would judge it."""


async def run_probe(
    link: Link, leaf: str, tls: TlsPaths, payload: Callable[[], bytes], on_answer: Callable[[bytes], None]
) -> None:
    """Connect, and send pings until the connection is lost. They do not wait for each other's answers."""
    machine, port = endpoint(link.address)
    inbox = f"link.probe.{leaf}.{os.urandom(8).hex()}"
    subject = request_subject("ping", leaf, link.peer)
    login = {"user": f"link-{leaf}", "pass": link.password, "name": f"probe-{leaf}"}

    async def keep_pinging() -> None:
        while not writer.is_closing():
            data = payload()
            writer.write(f"LMSG {subject} {inbox} {len(data)}\r\n".encode() + data + b"\r\n")
            await asyncio.sleep(_PING_SEC)

    with suppress(OSError, EOFError, ValueError, asyncio.LimitOverrunError), ExitStack() as cleanup:
        async with asyncio.timeout(_TIMEOUT_SEC):
            reader, writer = await asyncio.open_connection(machine, port)
            cleanup.callback(writer.transport.abort)
            await reader.readuntil(b"\n")  # The server introduces itself before TLS begins.
            await writer.start_tls(_context(tls), server_hostname=machine)
        # It asks for the answers alone, so the server sends no mail this way.
        writer.write(f"CONNECT {json.dumps(login)}\r\nLS+ {inbox}\r\n".encode())
        pinging = asyncio.create_task(keep_pinging())
        cleanup.callback(pinging.cancel)
        while True:
            async with asyncio.timeout(_TIMEOUT_SEC):
                on_answer(await _next_message(reader, writer))


def _context(tls: TlsPaths) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(tls.trusted)
    context.load_cert_chain(tls.certificate, tls.key)
    return context


async def _next_message(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bytes:
    """Read up to the next message, and give its payload. The server's news of its subscriptions is passed over."""
    while True:
        line = await reader.readuntil(b"\n")
        if line.startswith(b"PING"):
            writer.write(b"PONG\r\n")
        elif line.startswith(b"LMSG "):
            size = int(line.split()[-1])
            return await reader.readexactly(size)
