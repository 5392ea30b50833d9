"""The node's watch over its clients' turns. It notices what no hook reports: a turn that has failed, or is silent."""

import asyncio
from functools import partial

from natsbus.bus.host import Host
from natsbus.bus.outages import persist
from natsbus.bus.session import Session
from natsbus.bus.waking.activity import Activity
from natsbus.clients.makes import CLIENTS
from natsbus.clients.transcript import Transcript
from natsbus.core.address import Address
from natsbus.core.client_registry import ClientRecord
from natsbus.core.presence import Presence
from natsbus.core.setback import Cause, Setback
from natsbus.home import bookmarks, client_registry

_LOOK_SEC = 0.5


async def watch_turns(host: Host) -> None:
    await persist(host.ready)
    watched: dict[tuple[str, str], _Turns] = {}
    while True:
        records = client_registry.read(host.home).records
        holders = {record.address: record for record in records if record.hooked and not record.ended}
        present = {(record.address, record.transcript): record for record in holders.values() if record.app in CLIENTS}
        watched = {key: watched.get(key) or _Turns(host, record) for key, record in present.items()}
        for key, turns in watched.items():
            await turns.look(present[key])
        await asyncio.sleep(_LOOK_SEC)


class _Turns:
    """One session's."""

    def __init__(self, host: Host, record: ClientRecord) -> None:
        self._host = host
        self._address = host.site.here(Address.exact(record.address))
        self._transcript = Transcript(record.transcript, CLIENTS[record.app])
        self._was_silent: bool | None = None

    async def look(self, record: ClientRecord) -> None:
        failure = self._transcript.new_failure()
        last_hook = bookmarks.touched(self._host.home, self._address)
        if failure and 0 < last_hook <= failure.at:
            await persist(partial(Activity(Session(self._host, self._address), record.app, None).set_back, failure))
            await asyncio.to_thread(client_registry.end_turn, self._host.home, record)
        elif failure and not last_hook:  # A hook has told of it, but could not know the reset.
            await self._change(partial(Presence.with_reset, limit=failure))
        elif last_hook:
            await self._mind_silence(max(last_hook, self._transcript.changed_at))

    async def _mind_silence(self, last_sign: float) -> None:
        clock = self._host.clock
        stall_sec = self._host.home.settings.stall_min * 60
        is_silent = clock.now() - last_sign >= stall_sec and clock.awake_since(last_sign) >= stall_sec
        if is_silent != self._was_silent:
            silence = Setback(Cause.SILENCE, at=last_sign) if is_silent else None
            await self._change(partial(Presence.with_silence, silence=silence))
            self._was_silent = is_silent

    async def _change(self, change: partial[Presence]) -> None:
        await persist(partial(self._host.presences.update, self._address, change))
