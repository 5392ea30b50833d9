"""Reading a neighbour's stream once, with no more rights than the copying has."""

import asyncio
import json
import os
from collections.abc import AsyncIterator

from nats.aio.msg import Msg

from natsbus.core.errors import Unreachable
from natsbus.core.times import stamp
from natsbus.core.wire import Stored
from natsbus.store.change_signal import unsubscribe
from natsbus.store.connection import Connection, status
from natsbus.store.sources import copy_subject

_ANSWER_SEC = 5
_SILENCE_SEC = 300
"""On a slow link, one large message keeps even the heartbeats waiting for minutes."""
_SECOND_NS = 1_000_000_000


async def read(
    connection: Connection, peer: str, leaf: str, stream: str, pattern: str, after: int = 0
) -> AsyncIterator[Stored]:
    """The matching messages that the neighbour has now. The replies to `connection` must be able to cross the link."""
    name = os.urandom(8).hex()
    inbox = f"feed.{leaf}.{name}"
    arrivals: asyncio.Queue[Msg] = asyncio.Queue()
    broken = Unreachable(f"{peer} stopped answering.")
    config = {
        "name": name,
        "deliver_subject": inbox,
        "deliver_policy": "by_start_sequence",
        "opt_start_seq": after + 1,
        "filter_subject": pattern,
        "ack_policy": "none",
        "flow_control": True,
        "idle_heartbeat": _SECOND_NS,
        "mem_storage": True,
    }
    request = json.dumps({"stream_name": stream, "config": config}).encode()
    subscription = await connection.subscribe(inbox, arrivals.put)
    try:
        subject = f"{copy_subject(peer)}.{stream}.{name}.{pattern}"
        answer = json.loads(await connection.ask(subject, request, _ANSWER_SEC) or "{}")
        if "num_pending" not in answer:
            raise broken
        if not answer["num_pending"] and not answer["delivered"]["consumer_seq"]:
            return
        received = 0
        while True:
            try:
                message = await asyncio.wait_for(arrivals.get(), _SILENCE_SEC)
            except TimeoutError:
                raise broken from None
            if message.reply.startswith("$JS.ACK."):
                metadata = message.metadata
                received += 1
                if metadata.sequence.consumer != received:
                    raise broken
                time = stamp(metadata.timestamp.timestamp())
                yield Stored(message.subject, metadata.sequence.stream, time, message.data)
                if not metadata.num_pending:
                    return
            elif message.reply:  # The server sends more only once this is answered.
                await connection.publish(message.reply)
            elif status(message):  # A heartbeat: the server has nothing to send.
                headers = message.headers or {}
                if headers.get("Nats-Last-Consumer") != str(received):
                    raise broken
                if "Nats-Consumer-Stalled" not in headers:
                    return
                await connection.publish(headers["Nats-Consumer-Stalled"])
    finally:
        await unsubscribe(subscription)
