"""Setting the copying up again, as a node does after every outage, while messages are being copied.

The server doubles or skips messages if one is being stored at that moment. That race cannot be forced from outside,
so this tests what keeps a renewal away from it.
"""

import os
import signal
import time

from natsbus.core import times
from natsbus.store import sources
from natsbus.store.store import ROUTES_KEY
from tests.rig import freeze, texts, until


async def test_a_source_is_renewed_only_at_rest(pair, alita, monkeypatch):
    crew = await pair.mini.bus("kai/crew")
    store = crew.session.host.store
    sent = await alita.send("kai@mini/crew", "first")
    await until(lambda: texts(crew))
    routes = {origin: sources.CopyRoute(*route) for origin, route in (await store.state.get(ROUTES_KEY)).items()}
    node = pair.mini.files.node.pid()
    freeze(node)  # The test takes the place of its keeper.
    pair.mini.stack.callback(os.kill, node, signal.SIGCONT)
    api = sources.api
    updates = []

    async def noting(connection, verb, config):
        if verb != f"STREAM.UPDATE.{store.mail.name}":
            return await api(connection, verb, config)
        from_hosts = [source for source in config["sources"] if "external" in source]
        updates.append((len(from_hosts), time.time()))
        answer = await api(connection, verb, config)
        if not from_hosts:
            monkeypatch.setattr(sources, "_REST_SEC", time.time() - copied_at + 0.5)  # as if it had just stored more
        return answer

    copied_at = times.unstamp((await store.mail.last(f"mail.*.*.*.*.{sent.id}")).time)
    monkeypatch.setattr(sources, "api", noting)
    monkeypatch.setattr(sources, "_REST_SEC", 3600)
    await sources.set_sources(store, routes, renew="laptop")
    assert updates == []

    monkeypatch.setattr(sources, "_REST_SEC", 0)
    await sources.set_sources(store, routes, renew="laptop")
    (removed, removed_at), (added, added_at) = updates
    assert (removed, added) == (0, 1) and added_at - removed_at >= 0.5
    await alita.send("kai@mini/crew", "second")

    async def has_both():
        return await texts(crew) == ["first", "second"]

    await until(has_both)
