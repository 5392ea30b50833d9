"""Listing a stream's subjects without fetching its bodies. Only a consumer can leave them out."""

import asyncio
import os
import time

from nats.aio.msg import Msg

from natsbus.core.errors import Unreachable
from natsbus.store.change_signal import unsubscribe
from natsbus.store.connection import OVERLOADED, Connection, status
from natsbus.store.stream import ApiError, api

_BATCH = 2000
_LOOK_SEC = 0.2
_SILENCE_SEC = 15


async def subjects_after(connection: Connection, stream: str, pattern: str, after: int) -> list[str]:
    """The subject of each matching message past a sequence."""
    name = os.urandom(8).hex()
    config = {
        "name": name,
        "filter_subject": pattern,
        "deliver_policy": "by_start_sequence",
        "opt_start_seq": after + 1,
        "headers_only": True,
        "ack_policy": "none",
        "mem_storage": True,
        "inactive_threshold": _SILENCE_SEC * 10**9,
    }
    created = await api(connection, f"CONSUMER.CREATE.{stream}.{name}", {"stream_name": stream, "config": config})
    consumer = f"{stream}.{name}"
    subjects: list[str] = []
    try:
        while len(subjects) < created["num_pending"]:
            batch = await _fetch(connection, consumer, min(_BATCH, created["num_pending"] - len(subjects)))
            if not batch:  # The rest have been deleted since.
                break
            subjects += batch
    finally:
        await connection.publish(f"$JS.API.CONSUMER.DELETE.{consumer}")
    return subjects


async def _fetch(connection: Connection, consumer: str, count: int) -> list[str]:
    subjects: list[str] = []
    complete = asyncio.Event()

    async def note(message: Msg) -> None:
        if not status(message):
            subjects.append(message.subject)
        if status(message) or len(subjects) == count:
            complete.set()

    inbox = f"_INBOX.{os.urandom(8).hex()}"
    subscription = await connection.subscribe(inbox, note)
    give_up = time.monotonic() + _SILENCE_SEC
    try:
        request = b'{"batch": %d, "no_wait": true}' % count
        await connection.publish(f"$JS.API.CONSUMER.MSG.NEXT.{consumer}", request, reply=inbox)
        while not await _is_set_soon(complete):
            if time.monotonic() > give_up:
                raise Unreachable(OVERLOADED)
            await _require_consumer(connection, consumer)
    finally:
        await unsubscribe(subscription)
    return subjects


async def _is_set_soon(event: asyncio.Event) -> bool:
    try:
        await asyncio.wait_for(event.wait(), _LOOK_SEC)
    except TimeoutError:
        return False
    return True


async def _require_consumer(connection: Connection, consumer: str) -> None:
    """A request tells soon whether the server has gone, frozen or restarted."""
    try:
        await api(connection, f"CONSUMER.INFO.{consumer}")
    except ApiError:
        raise Unreachable("The bus has just restarted. Try again.") from None
