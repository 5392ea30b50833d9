"""Creating the streams and the buckets. Safe to repeat, and to interrupt."""

import os
from typing import Any

from natsbus.core import records
from natsbus.core.address import Site
from natsbus.core.errors import Refused
from natsbus.core.wire import origin_filter
from natsbus.store import migration, plain
from natsbus.store.connection import Connection, NoResponders
from natsbus.store.store import FORMAT, META_KEY, Meta, Store
from natsbus.store.stream import api, write_subject

OLDEST_SERVER = (2, 15)
WHY_NOT_OLDER = "natsbus needs 2.15 or newer, because older servers lose or stall its mail"
_REPEATS_NS = 7 * 86_400 * 10**9
"""How long the server remembers a message, so as not to copy a repeat of it from a linked host."""


def mapping(host: str) -> tuple[str, str]:
    """The subject mapping that makes the server store what plain clients publish: its source and its destination."""
    return "bus.*.*", f"mail.{{{{wildcard(1)}}}}.{{{{wildcard(2)}}}}.{host}._._"


async def ensure(
    store: Store,
    site: Site,
    replicas: int,
    *,
    loading: bool = False,
    restored: bool = False,
    if_lost: Meta | None = None,
) -> Meta:
    """Open the store, creating what it lacks and migrating what is older. A store that exists keeps its host's name.

    While `loading` from an archive or from a linked host, the stream takes the mail of every origin.
    `if_lost` takes the place of a description that damage has cost the store.
    """
    connection = store.connection
    await _require_recent_server(connection)
    existing = await stream_names(connection)
    connection.clustered = replicas > 1
    meta = None
    if store.state.stream.name in existing:
        meta = await store.read_meta()
    if meta is None:
        meta = if_lost or _new_meta(site, restored)
    store.adopt(meta._replace(replicas=replicas, linked=site.linked))
    for bucket in store.buckets:
        config = _bucket_config(bucket.name, announced=bucket not in (store.inboxes, store.wakes))
        await _declare(connection, config, replicas, existing)
    if meta.format < FORMAT or meta.migrating:
        await migration.begin(store)
    origin = "*" if loading else meta.host
    await _declare(connection, _mail_config(store, origin), replicas, existing)
    await _declare(connection, _plain_config(store), replicas, existing)
    await plain.connect(store)
    if store.meta.migrating:
        await migration.finish(store)
    # This is written last, because clients take its presence to mean that the rest is there.
    await store.state.update(META_KEY, lambda _: records.dump(store.meta), {})
    return store.meta


async def reopen(store: Store) -> None:
    """`ensure`, for a store that exists and is to stay where it is."""
    meta = await store.read_meta()
    if meta is None:
        raise NoResponders("The server has no natsbus store. Run `natsbus up`.")
    await ensure(store, Site(meta.host, meta.hub, meta.linked), meta.replicas)


async def _require_recent_server(connection: Connection) -> None:
    client = await connection.ready()
    version = client.connected_server_version
    if (version.major, version.minor) < OLDEST_SERVER:
        raise Refused(f"The server is nats-server {version.major}.{version.minor}; {WHY_NOT_OLDER}.")


async def stream_names(connection: Connection) -> set[str]:
    try:
        answer = await api(connection, "STREAM.NAMES")
    except NoResponders:
        raise Refused("The server has JetStream turned off. Start it with `-js`.") from None
    return set(answer["streams"] or ())


def _new_meta(site: Site, restored: bool) -> Meta:
    secret = os.urandom(12).hex()
    epoch = os.urandom(4).hex() if restored else ""
    return Meta(FORMAT, site.host, site.hub, secret, epoch=epoch)


def _mail_config(store: Store, origin: str) -> dict[str, Any]:
    # Copies pass through the transform too. With `>` in it, mail to an agent named like the version would match.
    stored = "mail.{{wildcard(1)}}.{{wildcard(2)}}.{{wildcard(3)}}.{{wildcard(4)}}.{{wildcard(5)}}"
    return {
        "name": store.mail.name,
        "subjects": [write_subject(origin_filter(origin))],
        "subject_transform": {"src": write_subject(origin_filter("*")), "dest": stored},
        "duplicate_window": _REPEATS_NS,
        "republish": {"src": origin_filter("*"), "dest": "bus.{{wildcard(1)}}.{{wildcard(2)}}"},
    }


def _plain_config(store: Store) -> dict[str, Any]:
    return {"name": store.plain.name, "subjects": [plain.subjects(store.site.host)], "duplicate_window": _REPEATS_NS}


def _bucket_config(name: str, announced: bool) -> dict[str, Any]:
    """The server tells of each write to an `announced` bucket on a `changed.` subject."""
    subjects = f"$KV.{name}.>"
    config: dict[str, Any] = {
        "name": f"KV_{name}",
        "subjects": [write_subject(subjects)],
        "subject_transform": {"src": write_subject(subjects), "dest": subjects},
        # This limit is never reached, because each write rolls its key up. A limit of 1 cannot do that job:
        # what a limit removes leaves no tombstone on disk, so after a crash a deleted key would be back
        # at an older revision.
        "max_msgs_per_subject": 64,
        "discard": "new",
        "allow_rollup_hdrs": True,
    }
    if announced:
        config["republish"] = {"src": subjects, "dest": f"changed.{name}.>", "headers_only": True}
    return config


async def _declare(connection: Connection, config: dict[str, Any], replicas: int, existing: set[str]) -> None:
    """Create a stream, or bring an existing one in line with `config`."""
    name = config["name"]
    config = config | {"storage": "file", "allow_direct": True, "num_replicas": replicas}
    if name not in existing:
        await api(connection, f"STREAM.CREATE.{name}", config)
        return
    info = await api(connection, f"STREAM.INFO.{name}")
    # An update drops whatever it is not given, so it starts from the present settings.
    updated = info["config"] | config
    if updated != info["config"]:
        await api(connection, f"STREAM.UPDATE.{name}", updated)
