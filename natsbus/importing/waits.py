"""Storing an older tool's waits."""

import time

from natsbus.bus.host import Host
from natsbus.bus.tasks import ledger
from natsbus.model import ids
from natsbus.model.wait import Wait


async def open_afresh(host: Host, wait: Wait) -> bool:
    """Open a wait unless its task is known here, and say whether it is new.

    Its old quiet hours, or a deadline that has passed, would end it on arrival, so neither counts.
    """
    if await host.waits.find(wait.owner(host.site), wait.task_id, ended=True):
        return False
    now = time.time()
    fresh = wait._replace(created=min(wait.created, now), touched=now)
    return await ledger.register(host, fresh.rearmed(now))


async def import_wait(host: Host, old: Wait) -> bool:
    """Store a wait, or end the one here if the older tool has ended it since. Says whether it is new."""
    # This record outlasts retention, so that a repeat does not bring back a wait that has ended and been removed.
    key = f"imported-wait.{old.agent}.{old.slug}.{ids.key_token(old.task_id)}"
    earlier = await host.store.state.get(key)
    if earlier == {"state": old.state}:
        return False
    is_new = not earlier and await open_afresh(host, old)

    def ended(wait: Wait) -> Wait:
        return wait._replace(state=old.state, verdict=old.verdict, reason=old.reason, note=old.note, ended=time.time())

    if old.state != "open":
        await ledger.amend(host, old, ended)
        await ledger.change(host, old, host.inboxes.entries)  # This moves it among the ended waits.
    await host.store.state.put(key, {"state": old.state})
    return is_new
