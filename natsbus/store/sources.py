"""How linked hosts copy each other's mail and shared buckets, and what else may not cross.

Every request across a link names the store's format in its subject, so hosts of different formats copy nothing from
each other. Only the greeting has the same subject in all formats.
"""

import asyncio
import time
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from natsbus.core import times
from natsbus.core.address import Site
from natsbus.core.wire import origin_filter
from natsbus.store.store import FORMAT, Store
from natsbus.store.stream import Stream, api

_LOCAL = ["bus.>", "mail.>", "changed.>", "_INBOX.>", "$SYS.>", "$JS.EVENT.>", "$JS.ACK.>", "$JS.S.>"]
_LOCAL += ["$KV.>", "$O.>"]
_STALLED_NS = 3_000_000_000
_WATCH_SEC = 0.1
_REST_SEC = 0.5
"""A source that has stored nothing for this long has no more messages in hand."""


Source = dict[str, Any]
"""One entry of a stream's `sources`, as JetStream spells it."""


def request_subject(verb: str, leaf: str, peer: str) -> str:
    """Where a node asks its neighbour. It names the link by its leaf, so that the hub can keep each leaf to its own."""
    return f"link.{verb}-v{FORMAT}.{leaf}.{peer}"


def greeting_subject(leaf: str, peer: str) -> str:
    """Where a node asks for its neighbour's format."""
    return f"link.ping.{leaf}.{peer}"


def _api_prefix(host: str) -> str:
    return f"$JS.{host}.v{FORMAT}"


def copy_subject(host: str) -> str:
    """The start of a request for a consumer on that host, which is the one call that copying needs."""
    return f"{_api_prefix(host)}.CONSUMER.CREATE"


def copy_mappings(host: str) -> dict[str, str]:
    """Have the server take that call under the format's subject, and not under its domain's, which names no format.

    The server adds its domain's own mappings after these, and uses the first that matches.
    """
    return {
        f"{copy_subject(host)}.*.*.>": "$JS.API.CONSUMER.CREATE.{{wildcard(1)}}.{{wildcard(2)}}.>",
        f"$JS.{host}.API.CONSUMER.CREATE.>": f"$JS.{host}.refused.>",
    }


class Forbidden(NamedTuple):
    """The subjects that may not cross one link."""

    to_leaf: list[str]
    from_leaf: list[str]


def forbidden(hub: str, leaf: str, leaves: Collection[str]) -> Forbidden:
    """Keep each host's own traffic at home, keep the leaves apart, and let no leaf manage the hub."""
    of_other_leaves = []
    for other in leaves:
        if other != leaf:
            of_other_leaves += [f"$JS.{other}.>", f"feed.{other}.>", f"link.*.{other}.>"]
    return Forbidden(to_leaf=_LOCAL + of_other_leaves, from_leaf=_LOCAL + _managing(hub) + of_other_leaves)


def _managing(hub: str) -> list[str]:
    """The hub's JetStream API, and any consumer on a bucket that it does not share."""
    unconnected = Store(url=lambda: "")
    private = [f"{copy_subject(hub)}.{bucket.stream.name}.>" for bucket in unconnected.private]
    return [f"$JS.{hub}.API.>", *private]


class CopyRoute(NamedTuple):
    """How the writes of one origin host get here."""

    via: str
    """The neighbour to copy from."""
    stream: str
    """The name of that neighbour's mail stream."""
    after: int = 0
    """The sequence in that stream after which the copying starts."""


def _source(site: Site, stream: str, pattern: str, route: CopyRoute, after: int = 0) -> Source:
    """The start is always given. Without it, a server that finds no place of its own skips all that was stored
    over there before its last write here. It can also overlook its place while a source is being added.
    """
    leaf = route.via if site.host == site.hub else site.host
    external = {"api": _api_prefix(route.via), "deliver": f"feed.{leaf}"}
    return {"name": stream, "filter_subject": pattern, "external": external, "opt_start_seq": after + 1}


def _wanted(store: Store, routes: Mapping[str, CopyRoute]) -> list[tuple[Stream, list[Source]]]:
    """Each stream that is copied, with the sources that these routes give it."""
    mail_sources = [
        _source(store.site, route.stream, origin_filter(origin), route, route.after) for origin, route in routes.items()
    ]
    wanted: list[tuple[Stream, list[Source]]] = [(store.mail, mail_sources)]
    for bucket in store.shared:
        bucket_sources = [
            _source(store.site, bucket.stream.name, f"$KV.{bucket.name}.{origin}.>", route)
            for origin, route in routes.items()
        ]
        wanted.append((bucket.stream, bucket_sources))
    return wanted


def _linked(sources: list[Source]) -> list[Source]:
    """Those that copy from a neighbour. The stream of mail also copies this host's plain stream."""
    return [source for source in sources if source.get("external")]


def _names(sources: list[Source]) -> set[tuple[str, str]]:
    return {(source["name"], source["filter_subject"]) for source in sources}


def _neighbour(source: Source) -> str:
    """The host in a source's API prefix."""
    return str(source["external"]["api"].split(".")[1])


async def set_sources(store: Store, routes: Mapping[str, CopyRoute], renew: str | None = None) -> None:
    """Copy along these routes and no others.

    The sources from the neighbour `renew` are removed and added again, which makes them resume at once
    from where they were. Left to itself, the server backs off for up to a minute.
    """
    await asyncio.gather(*(_set_sources_of(store, stream, wanted, renew) for stream, wanted in _wanted(store, routes)))


async def _set_sources_of(store: Store, stream: Stream, wanted: list[Source], renew: str | None) -> None:
    """A source that is storing is not renewed, and one that is removed comes to rest before it is added again.

    Otherwise the server may fetch the old source's last message again, or the whole stream. If such a source does
    turn out dead, `stalled` tells.
    """
    config = (await stream.info())["config"]
    every_source = config.get("sources") or []
    current = _linked(every_source)
    own = [source for source in every_source if source not in current]

    async def update(sources: list[Source]) -> None:
        await api(store.connection, f"STREAM.UPDATE.{stream.name}", config | {"sources": own + sources})

    renewed = [source for source in current if _neighbour(source) == renew]
    if renewed and not await _is_storing(stream, renewed):
        current = [source for source in wanted if _neighbour(source) != renew]
        await update(current)
        while await _is_storing(stream, renewed):
            pass
    if _names(wanted) != _names(current):
        await update(wanted)


async def _is_storing(stream: Stream, sources: list[Source]) -> bool:
    await asyncio.sleep(_WATCH_SEC)  # A server that has just woken needs a moment to go on.
    for source in sources:
        newest = await stream.last(source["filter_subject"])
        if newest and 0 <= time.time() - times.unstamp(newest.time) < _REST_SEC:
            return True
    return False


async def stalled(store: Store) -> set[str]:
    """The neighbours with a source that has gone silent. A live one has a heartbeat each second."""
    neighbours = set()
    for stream in (store.mail, *(bucket.stream for bucket in store.shared)):
        info = await stream.info()
        for source in _linked(info.get("sources") or []):
            # This is negative for a source that has never been heard from.
            silent_ns = source["active"]
            if not 0 <= silent_ns < _STALLED_NS:
                neighbours.add(_neighbour(source))
    return neighbours
