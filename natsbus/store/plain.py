"""What plain NATS clients publish goes to a stream of its own, which the stream of mail copies.

The server does a stream's writes in one line, and copies between any two of them. So a flood holds up no send.
"""

import asyncio
import base64
import re
import time

from natsbus.core.errors import Unreachable
from natsbus.store.connection import OVERLOADED
from natsbus.store.store import Store
from natsbus.store.stream import NO_MESSAGE, ApiError, api

_STALL_SEC = 15
_LOOK_SEC = 0.05


def subjects(host: str) -> str:
    return f"mail.*.*.{host}._._"


async def connect(store: Store) -> None:
    """Have the stream of mail copy the plain stream, besides what it copies from linked hosts."""
    config = (await store.mail.info())["config"]
    sources = config.get("sources") or []
    if any(source["name"] == store.plain.name for source in sources):
        return
    source = {"name": store.plain.name, "filter_subject": subjects(store.site.host), "opt_start_seq": 1}
    await api(store.connection, f"STREAM.UPDATE.{store.mail.name}", config | {"sources": [*sources, source]})


async def trim(store: Store) -> None:
    """Remove what the stream of mail has on disk.

    A plain stream that has lost its tail is thereby moved past the lost sequences, which would not be copied again.
    """
    copied = await _last_copied(store)
    if copied:
        await api(store.connection, f"STREAM.PURGE.{store.plain.name}", {"seq": copied + 1})


async def _last_copied(store: Store) -> int:
    """The server notes in a header of each copy where it came from: the stream's name, then the sequence."""
    query = {"last_by_subj": subjects(store.site.host)}
    try:
        answer = await api(store.connection, f"STREAM.MSG.GET.{store.mail.name}", query)
    except ApiError as error:
        if error.code in NO_MESSAGE:
            return 0
        raise
    headers = base64.b64decode(answer["message"].get("hdrs", "")).decode(errors="replace")
    found = re.search(rf"\r\nNats-Stream-Source: {store.plain.name} (\d+)", headers)
    return int(found[1]) if found else 0


async def wait_until_copied(store: Store) -> None:
    """Return when the stream of mail has every plain publish that was answered before this call."""
    state = (await store.plain.info())["state"]
    if not state["messages"]:
        return
    reached = -1
    give_up = 0.0
    while (position := await _position(store)) < state["last_seq"]:
        if position > reached:
            reached = position
            give_up = time.monotonic() + _STALL_SEC
        if time.monotonic() > give_up:
            raise Unreachable(OVERLOADED)
        await asyncio.sleep(_LOOK_SEC)


async def _position(store: Store) -> int:
    """How far the copying has come. It also counts the repeats that the stream of mail has turned away."""
    for source in (await store.mail.info()).get("sources") or []:
        if source["name"] == store.plain.name:
            return int(source.get("seq", 0))
    return 0
