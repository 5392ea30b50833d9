"""The node's watch over its clients' turns. It notices what no hook reports: a turn that has failed, or is silent."""

import asyncio
from functools import partial

from natsbus.bus.host import Host
from natsbus.bus.outages import persist
from natsbus.bus.session import Session
from natsbus.bus.waking.activity import Activity
from natsbus.clients.makes import CLIENTS, DEFAULT_CLIENT
from natsbus.clients.transcript import Transcript
from natsbus.core.address import Address
from natsbus.core.client_registry import ClientRecord
from natsbus.core.presence import Presence
from natsbus.core.setback import Cause, Setback
from natsbus.home import bookmarks, client_registry

_LOOK_SEC = 1


async def watch_turns(host: Host) -> None:
    await persist(host.ready)
    watched: dict[tuple[Address, str], _Turns] = {}
    while True:
        holders = _holders(host)
        present = {(session, record.transcript if record else ""): record for session, record in holders.items()}
        watched = {key: watched.get(key) or _Turns(host, key[0], record) for key, record in present.items()}
        for key, turns in watched.items():
            await turns.look(present[key])
        await asyncio.sleep(_LOOK_SEC)


def _holders(host: Host) -> dict[Address, ClientRecord | None]:
    """The sessions that have hooks. A hook that cannot tell its client's process leaves no record."""
    holders: dict[Address, ClientRecord | None] = dict.fromkeys(bookmarks.sessions_in_turn(host.home))
    for record in client_registry.read(host.home).records:
        if record.hooked and not record.ended and record.app in CLIENTS:
            holders[Address.exact(record.address)] = record
    return holders


class _Turns:
    """One session's."""

    def __init__(self, host: Host, session: Address, record: ClientRecord | None) -> None:
        self._host = host
        self._address = host.site.here(session)
        path, client = (record.transcript, CLIENTS[record.app]) if record else ("", DEFAULT_CLIENT)
        self._transcript = Transcript(path, client, partial(bookmarks.noted_length, host.home, session))
        self._was_silent: bool | None = None

    async def look(self, record: ClientRecord | None) -> None:
        failure = self._transcript.new_failure(self._host.clock.now())
        last_hook = bookmarks.touched(self._host.home, self._address)
        if failure and last_hook and record:
            await persist(partial(Activity(Session(self._host, self._address), record.app, None).set_back, failure))
            await asyncio.to_thread(client_registry.end_turn, self._host.home, record)
        elif failure:  # A hook has told of it, but perhaps before the reset was written.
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
