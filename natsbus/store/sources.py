"""How linked hosts copy each other's mail and shared buckets, and what else may not cross."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from natsbus.model.wire import origin_filter
from natsbus.store.store import Store
from natsbus.store.stream import Stream, api

_LOCAL = ["bus.>", "mail.>", "changed.>", "_INBOX.>", "$KV.>", "$SYS.>", "$JS.EVENT.>", "$JS.ACK.>", "$JS.S.>"]
_MANAGING = ["INFO", "STREAM.>", "DIRECT.>", "META.>", "ACCOUNT.>", "SERVER.>", "$KV.>", "$OBJ.>"]
_CONSUMER_VERBS = ["DELETE", "DURABLE", "INFO", "LIST", "NAMES", "MSG", "PAUSE", "RESET", "UNPIN", "LEADER"]
_STALLED_NS = 3_000_000_000


def forbidden(hub: str, leaf: str, leaves: Collection[str]) -> tuple[list[str], list[str]]:
    """The subjects that the hub does not send to a leaf, and those that it does not take from it."""
    private = [bucket.stream.name for bucket in Store(str).private]
    consumers = [*(f"{verb}.>" for verb in _CONSUMER_VERBS), "CREATE.*", "CREATE.*.*"]
    consumers += [f"CREATE.{stream}.>" for stream in private]
    managing = [f"$JS.{hub}.API.{verb}" for verb in (*_MANAGING, *(f"CONSUMER.{verb}" for verb in consumers))]
    others = [
        subject
        for other in leaves
        if other != leaf
        for subject in (f"$JS.{other}.>", f"feed.{other}.>", f"link.*.{other}.>")
    ]
    return _LOCAL + others, _LOCAL + managing + others


class Route(NamedTuple):
    """How one origin's writes get here."""

    via: str
    stream: str
    after: int = 0


def _wanted(store: Store, routes: Mapping[str, Route]) -> list[tuple[Stream, list[dict[str, Any]]]]:
    """Each stream with its sources."""
    site = store.site

    def source(name: str, pattern: str, route: Route) -> dict[str, Any]:
        leaf = route.via if site.host == site.hub else site.host
        external = {"api": f"$JS.{route.via}.API", "deliver": f"feed.{leaf}"}
        return {"name": name, "filter_subject": pattern, "external": external}

    mail = [
        source(route.stream, origin_filter(origin), route) | ({"opt_start_seq": route.after + 1} if route.after else {})
        for origin, route in routes.items()
    ]
    return [(store.mail, mail)] + [
        (bucket.stream, [source(bucket.stream.name, f"$KV.{bucket.name}.{name}.>", routes[name]) for name in routes])
        for bucket in store.shared
    ]


def _names(sources: list[dict[str, Any]]) -> set[tuple[str, str]]:
    return {(source["name"], source["filter_subject"]) for source in sources}


def _neighbour(source: Mapping[str, Any]) -> str:
    return str(source["external"]["api"].split(".")[1])


async def set_sources(store: Store, routes: Mapping[str, Route], renew: str | None = None) -> None:
    """Copy along these routes and no others.

    The sources from `renew` are removed and added again. They resume where they were, and at once, where
    the server by itself backs off for up to a minute.
    """
    for stream, wanted in _wanted(store, routes):
        config = (await stream.info())["config"]
        current = _names(config.get("sources") or [])
        for sources in ([source for source in wanted if _neighbour(source) != renew], wanted):
            if _names(sources) != current:
                await api(store.connection, f"STREAM.UPDATE.{stream.name}", config | {"sources": sources})
                current = _names(sources)


async def stalled(store: Store) -> set[str]:
    """The neighbours with a source that has gone silent. A live one has a heartbeat each second."""
    return {
        _neighbour(source)
        for stream in (store.mail, *(bucket.stream for bucket in store.shared))
        for source in (await stream.info()).get("sources") or ()
        if not 0 <= source["active"] < _STALLED_NS
    }
