"""Delivering events to a webhook: in order, signed, and at least once. Each webhook keeps its own place."""

import asyncio
import json
import logging
import time
from urllib.parse import urlsplit

from natsbus.bus.host import Host
from natsbus.core import ids, times
from natsbus.home.folder import Home
from natsbus.node.files import NodeFiles
from natsbus.outbound import events
from natsbus.outbound.events import Event, Position
from natsbus.outbound.http import DeliveryFailed, Poster
from natsbus.outbound.settings import Webhook
from natsbus.outbound.signing import signed_headers
from natsbus.store.change_signal import ChangeSignal

log = logging.getLogger(__name__)

KEYS = "webhook.*"
EDITED = "webhooks-edited"
_PAUSES_SEC = (0.5, 1, 2, 4, 8, 15, 30, 60, None)
"""The pause after each failed try. The last try has none."""
_ANSWER_SEC = 10
_GATHER_SEC = 0.1
_IDLE_SEC = 300
_STALE_SEC = 86400


def key(url: str) -> str:
    return f"webhook.{ids.digest(url, 16)}"


def secret(home: Home, url: str) -> str:
    return NodeFiles(home).secret(f"{key(url)}.secret")


def forget_secret(home: Home, url: str) -> None:
    (home.node_dir / f"{key(url)}.secret").unlink(missing_ok=True)


async def position_of(host: Host, url: str) -> Position:
    """How far a webhook has come. A new one starts at the present."""
    present = await events.now(host)
    stored = await host.store.state.update(key(url), lambda old: old or present._asdict(), {})
    return Position(**stored)


async def announce(host: Host, added: str | None) -> None:
    """Have the node look at the configuration now. A webhook that was added hears of all that follows this call."""
    if added:
        await position_of(host, added)
    await host.store.state.put(EDITED, {"at": time.time()})


async def serve(host: Host, webhook: Webhook) -> None:
    """Deliver a webhook's events as they happen, until cancelled."""
    store = host.store
    signing_key = secret(host.home, webhook.url)
    await store.ready()
    position = await position_of(host, webhook.url)
    async with Poster(_ANSWER_SEC) as poster, ChangeSignal(store.connection) as change_signal:
        while True:
            await store.ready()
            await change_signal.arm(["bus.*.*", store.marks.changed(">")])
            batch = await events.after(host, position)
            position = batch.position
            wanted = [event for event in batch.events if event.name in webhook.events]
            for event in wanted:
                await _deliver(poster, webhook.url, signing_key, event, host)
            # The position is saved after the delivery. A crash between the two repeats events and loses none.
            if wanted:
                await store.state.put(key(webhook.url), position._asdict())
            if not batch.more:
                await change_signal.wait(_IDLE_SEC)
                await asyncio.sleep(_GATHER_SEC)  # The sender gets the server's time first.


async def _deliver(poster: Poster, url: str, signing_key: str, event: Event, host: Host) -> None:
    """Post one event, trying again for a while. An event that cannot be delivered is logged and passed over."""
    payload = {
        "event": event.name,
        "id": event.id,
        "timestamp": times.stamp(event.at),
        "host": host.site.host,
        "data": event.data,
    }
    body = json.dumps(payload).encode()
    about = {"X-Natsbus-Event": event.name, "X-Natsbus-Delivery": event.id}
    for pause in _PAUSES_SEC:
        headers = about | signed_headers(signing_key, event.id, body, time.time())
        try:
            await poster.post(url, body, headers)
            return
        except DeliveryFailed as error:
            # Old events get one try, or a receiver that was long away would never see the backlog end.
            stale = host.clock.awake_since(event.at) > _STALE_SEC
            if error.final or stale or pause is None:
                log.warning("webhook at %s missed %s %s: %s", urlsplit(url).hostname, event.name, event.id, error)
                return
            await asyncio.sleep(pause)
