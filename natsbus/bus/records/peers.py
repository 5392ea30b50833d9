"""The other hosts: whether they are reachable, what they last reported, and how much of our mail they have."""

import asyncio
import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from natsbus.bus.records.messages import Mail
from natsbus.core import records, times, wire
from natsbus.core.address import Address
from natsbus.core.links import WATCH_SEC, Contact, Contacts, Report
from natsbus.core.mark import Mark
from natsbus.core.message import Envelope
from natsbus.home.folder import Home
from natsbus.store.store import Store
from natsbus.store.subjects import subjects_after

CONTACTS_KEY = "contacts"
CALM_SEC = 1
"""After this long with no more mail, a host's queue counts as delivered."""
_LATE_SEC = 0.5


class Peers:
    def __init__(self, store: Store, mail: Mail, home: Home) -> None:
        self._watched_file = home.links_watched_file
        self._store = store
        self._mail = mail

    async def contacts(self) -> dict[str, Contact]:
        if not self._store.site.linked:
            return {}
        document = await self._store.state.get(CONTACTS_KEY)
        stored = records.load(Contacts, document or {}, hosts=Contact)
        watched = self._last_watched()
        now = self._mail.clock.now()
        return {one.name: one.as_of(now, watched) for one in stored.hosts}

    async def reaches(self, box: Address) -> bool:
        """Whether mail gets to the box's host now."""
        site = self._store.site
        if site.holds(box):
            return True
        contact = (await self.contacts()).get(site.host_of(box))
        return contact is not None and contact.reachable

    def _last_watched(self) -> float | None:
        try:
            return self._watched_file.stat().st_mtime
        except FileNotFoundError:
            return None

    async def keep_vouching(self) -> None:
        """Show, until cancelled, that the stored contacts are being kept true. A node that dies cannot say so."""
        while True:
            now = self._mail.clock.now()
            with suppress(OSError):  # A full disk must not stop the links.
                self._watched_file.touch(0o600)
                os.utime(self._watched_file, (now, now))  # The file system may have a clock of its own.
            await asyncio.sleep(WATCH_SEC)

    async def save_contacts(self, contacts: Iterable[Contact]) -> None:
        await self._store.state.put(CONTACTS_KEY, records.dump(Contacts(tuple(contacts))))

    async def reports(self) -> dict[str, Report]:
        site = self._store.site
        found = await self._store.reports.all("*.report") if site.linked else []
        return {host: one.value for one in found if (host := one.key.partition(".")[0]) != site.host}

    async def job_projects(self, host: str) -> tuple[str, ...]:
        """The projects in which that host's dispatcher takes jobs now."""
        report = await self._store.reports.get(f"{host}.jobs") or Report()
        return report.projects

    async def save_job_projects(self, projects: tuple[str, ...]) -> None:
        await self._store.reports.put(f"{self._store.site.host}.jobs", Report(projects=projects))

    async def workers(self, host: str) -> list[dict[str, Any]]:
        """The clients that were spawned on that host, each with the fields of a `WorkerView`."""
        listed = (await self._store.host_reports.get(f"{host}.workers") or {}).get("workers")
        return [one for one in listed if isinstance(one, dict)] if isinstance(listed, list) else []

    async def save_workers(self, workers: list[dict[str, Any]]) -> None:
        key = f"{self._store.site.host}.workers"
        await self._store.host_reports.update(key, lambda _: {"workers": workers}, {"workers": []})

    async def delivered(self, host: str, origin: str) -> int:
        """That host has the origin's mail up to this sequence of our stream."""
        report = await self._store.reports.get(f"{host}.report") or Report()
        newest_id = dict(report.arrivals).get(origin, "")
        if newest := await self._mail.find(newest_id):
            return newest.seq
        return self._store.meta.restored_at if newest_id else 0  # it is ahead of our backup

    async def has_arrived(self, message: Envelope, mark: Mark) -> bool:
        """Whether the recipient's host has the message."""
        site = self._store.site
        if site.holds(message.to) or message.to.channel or mark != Mark():
            return True
        return message.seq <= await self.delivered(site.host_of(message.to), site.host_of(message.sender))

    async def came_late(self, message: Envelope, arrived: float | None = None) -> bool:
        """Whether a message from another host was queued on its way. It `arrived` just now unless that is given."""
        site = self._store.site
        if site.holds(message.sender):
            return False
        origin = site.host_of(message.sender)
        contact = (await self.contacts()).get(origin, Contact(origin))
        sent = times.unstamp(message.ts) + contact.offset
        return (arrived or self._mail.clock.now()) - sent > _LATE_SEC

    async def catching_up(self, host: str) -> bool:
        """Whether mail that had been queued on that host is still coming in."""
        newest = await self._store.mail.last(wire.origin_filter(host))
        if newest is None:
            return False
        arrived = times.unstamp(newest.time)
        return self._mail.clock.now() - arrived < CALM_SEC and await self.came_late(self._mail.decode(newest), arrived)

    async def queued(self, host: str) -> int:
        """How many messages from here wait to reach that host."""
        site = self._store.site
        store = self._store
        delivered = await self.delivered(host, site.host)
        waiting = await subjects_after(store.connection, store.mail.name, wire.origin_filter(site.host), delivered)
        boxes = [wire.box_of(subject) for subject in waiting if not subject.endswith("._")]
        return sum(box.channel or site.host_of(box) == host for box in boxes)
