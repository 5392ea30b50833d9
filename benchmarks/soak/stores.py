"""What the hosts have stored, read with plain nats-py by the wire contract."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

import nats
from nats.js.errors import NotFoundError

from benchmarks.soak import cast

_AT_ONCE = 100


class Stored(NamedTuple):
    id: str
    to: str
    text: str


class Store(NamedTuple):
    mail: list[Stored]
    waits: list[dict]


@asynccontextmanager
async def jetstream(folder, host, timeout=60):
    async def ignore(_):
        """The call that failed raises."""

    url = (folder / f"{host}-home/node/url").read_text().strip()
    once = {"allow_reconnect": False, "max_reconnect_attempts": 1, "reconnect_time_wait": 0}
    client = await nats.connect(url, connect_timeout=timeout, error_cb=ignore, **once)
    try:
        yield client.jetstream(timeout=timeout)
    finally:
        await client.close()


async def contents(js, stream):
    async def get(seq):
        with suppress(NotFoundError):
            return await js.get_msg(stream, seq)

    state = (await js.stream_info(stream)).state
    seqs, found = range(max(state.first_seq, 1), state.last_seq + 1), []
    for start in range(0, len(seqs), _AT_ONCE):
        found += filter(None, await asyncio.gather(*map(get, seqs[start : start + _AT_ONCE])))
    return found


def _stored(message):
    _, owner, slug, _, _, own_id = message.subject.split(".")
    if "@" not in owner and not cast.is_post(owner):
        owner += f"@{cast.HUB}"
    return Stored(own_id, owner if slug == "_all" else f"{owner}/{slug}", json.loads(message.data)["summary"])


async def read_stores(folder):
    stores = {}
    for host in cast.HOSTS:
        async with jetstream(folder, host) as js:
            mail, waits = await contents(js, f"BUS_{host}"), await contents(js, "KV_bus_waits")
        stores[host] = Store(list(map(_stored, mail)), [json.loads(wait.data) for wait in waits])
    return stores
