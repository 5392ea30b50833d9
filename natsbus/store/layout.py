"""Creating the stream and the buckets. Safe to repeat, and to interrupt."""

import os
from typing import Any

from natsbus.errors import Refused
from natsbus.model import records
from natsbus.model.address import Site
from natsbus.model.wire import origin_filter
from natsbus.store.connection import Connection, NoResponders
from natsbus.store.store import FORMAT, META_KEY, Meta, Store
from natsbus.store.stream import api

OLDEST_SERVER = (2, 15)
WHY_NOT_OLDER = "natsbus needs 2.15 or newer, because older servers lose or stall its mail"


def mapping(host: str) -> tuple[str, str]:
    """The server rule that stores what plain clients publish."""
    return "bus.*.*", f"mail.{{{{wildcard(1)}}}}.{{{{wildcard(2)}}}}.{host}._._"


async def ensure(store: Store, site: Site, replicas: int, *, loading: bool = False, restored: bool = False) -> Meta:
    """Open the store, creating what it lacks. A store that exists keeps its host's name.

    While `loading` from an archive, the stream takes the mail of every origin.
    """
    version = (await store.connection.ready()).connected_server_version
    if (version.major, version.minor) < OLDEST_SERVER:
        raise Refused(f"The server is nats-server {version.major}.{version.minor}; {WHY_NOT_OLDER}.")
    try:
        existing = set((await api(store.connection, "STREAM.NAMES"))["streams"] or ())
    except NoResponders:
        raise Refused("The server has JetStream turned off. Start it with `-js`.") from None
    store.connection.clustered = replicas > 1
    meta = await store.read_meta() if store.state.stream.name in existing else None
    meta = meta or Meta(
        FORMAT, site.host, site.hub, os.urandom(12).hex(), epoch=os.urandom(4).hex() if restored else ""
    )
    meta = meta._replace(replicas=replicas, linked=site.linked)
    store.adopt(meta)
    for bucket in store.buckets:
        config = _bucket_config(bucket.name, announced=bucket not in (store.inboxes, store.wakes))
        await _declare(store.connection, config, replicas, existing)
    await _declare(store.connection, _mail_config(store, "*" if loading else meta.host), replicas, existing)
    # Written last: clients take its presence to mean that the rest is there.
    await store.state.update(META_KEY, lambda _: records.dump(meta), {})
    return meta


def _mail_config(store: Store, origin: str) -> dict[str, Any]:
    return {
        "name": store.mail.name,
        "subjects": [origin_filter(origin)],
        "republish": {"src": "mail.*.*.*.*.*", "dest": "bus.{{wildcard(1)}}.{{wildcard(2)}}"},
    }


def _bucket_config(name: str, announced: bool) -> dict[str, Any]:
    config = {
        "name": f"KV_{name}",
        "subjects": [f"$KV.{name}.>"],
        # Never reached, as each write rolls its key up. What a limit removes leaves no tombstone on disk,
        # so after a crash a deleted key would be back at an older revision.
        "max_msgs_per_subject": 64,
        "discard": "new",
        "allow_rollup_hdrs": True,
    }
    republish = {"src": f"$KV.{name}.>", "dest": f"changed.{name}.>", "headers_only": True}
    return config | {"republish": republish} if announced else config


async def _declare(connection: Connection, config: dict[str, Any], replicas: int, existing: set[str]) -> None:
    name = config["name"]
    config = config | {"storage": "file", "allow_direct": True, "num_replicas": replicas}
    if name not in existing:
        await api(connection, f"STREAM.CREATE.{name}", config)
        return
    current = (await api(connection, f"STREAM.INFO.{name}"))["config"]
    if current | config != current:  # an update drops whatever it is not given
        await api(connection, f"STREAM.UPDATE.{name}", current | config)
