"""What the owner has been told, so that neither a restart nor a linked host tells it again.

The record is a file, since a damaged store is itself among the news. Linked hosts get a summary in a report.
"""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager, suppress
from typing import IO, Any, NamedTuple

from natsbus.bus.host import Host
from natsbus.core.errors import StoreFull
from natsbus.core.views import Need
from natsbus.home.folder import write_file
from natsbus.home.locks import try_lock
from natsbus.outbound.notify import faults, targets
from natsbus.outbound.notify.targets import Target, records_folder

_MOST_PAST = 1000
_FORGET_SEC = 86400
"""An item may leave the list and come back, as when its host sleeps."""
_FULL_AGAIN_SEC = 600
"""A disk that has had room for this long is news when it fills again."""
_LOCK_POLL_SEC = 0.2


def _report_key(host_name: str) -> str:
    return f"{host_name}.told"


class DeliveryLog:
    """This host's own record."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._folder = records_folder(host.home)
        self._file = self._folder / "told.json"
        self._told: dict[str, list[str]] = {}
        """For the id of each item, the keys of the targets that have had it. The oldest items come first."""
        with suppress(OSError, ValueError, TypeError):
            self._told = dict(json.loads(self._file.read_bytes()))
        self._missing_since: dict[str, float] = {}
        self._posted: dict[str, Any] = {}

    def has(self, need: Need, target: Target | None = None) -> bool:
        """Whether this target, or else any, has had the item."""
        keys = self._told.get(need.id, [])
        return target.key in keys if target else bool(keys)

    @asynccontextmanager
    async def receipts(self, target: Target) -> AsyncIterator[IO[str]]:
        """The file in which a target's sender sign for what they have delivered.

        No write spans a service and this record, but a sender outlives the node. It inherits the lock on the file,
        so the next node waits for it, and learns whether it has succeeded.
        """
        self._folder.mkdir(mode=0o700, exist_ok=True)
        with (self._folder / f"{target.key}.receipts").open("a+") as receipts:
            while not try_lock(receipts):
                await asyncio.sleep(_LOCK_POLL_SEC)
            receipts.seek(0)
            self.add(receipts.read().split(), target, receipts)
            yield receipts

    def add(self, ids: Iterable[str], target: Target, receipts: IO[str]) -> None:
        """DeliveryLog what a target has had, which settles its receipts."""
        for one in ids:
            self._told[one] = sorted({*self._told.get(one, ()), target.key})
        with suppress(OSError):  # A full disk is news too, so it holds nothing up.
            self._save()
            receipts.truncate(0)

    def forget_past(self, listed: Collection[str]) -> None:
        """Drop the items that have long left the list."""
        now = time.monotonic()
        self._missing_since = {one: self._missing_since.get(one, now) for one in self._told if one not in listed}
        past = set(list(self._missing_since)[:-_MOST_PAST])
        for one, since in self._missing_since.items():
            if now - since > (_FULL_AGAIN_SEC if one.startswith("full-") else _FORGET_SEC):
                past.add(one)
        if past:
            self._told = {one: keys for one, keys in self._told.items() if one not in past}
            with suppress(OSError):
                self._save()

    def _save(self) -> None:
        write_file(self._file, json.dumps(self._told))

    async def post(self) -> None:
        """Let linked hosts know whether this one has a target, and what it has told.

        A target that can fail unnoticed does not count, so that no other host keeps quiet because of it.
        """
        host = self._host
        if not host.site.linked:
            return
        found = targets.load(host.home)
        unsure = {target.key for target in found if faults.caveat(host.home, target)}
        surely_told = [one for one, keys in self._told.items() if not unsure.issuperset(keys)]
        report = {"tells": len(found) > len(unsure), "told": surely_told}
        if report == self._posted:
            return
        key = _report_key(host.site.host)
        with suppress(StoreFull):
            await host.store.host_reports.update(key, lambda _: report, absent={"tells": False, "told": []})
            self._posted = report


class Others(NamedTuple):
    """What the linked hosts have posted."""

    tellers: frozenset[str] = frozenset()
    """Those that have a target."""
    reachable: frozenset[str] = frozenset()
    told: frozenset[str] = frozenset()

    @classmethod
    async def read(cls, host: Host) -> "Others":
        contacts = await host.peers.contacts()
        host_reports = {name: await host.store.host_reports.get(_report_key(name)) or {} for name in contacts}
        return cls(
            tellers=frozenset(name for name, report in host_reports.items() if report.get("tells")),
            reachable=frozenset(name for name, contact in contacts.items() if contact.reachable),
            told=frozenset(one for report in host_reports.values() for one in report.get("told", ())),
        )

    def leave_to(self, here: str, need: Need) -> bool:
        """Whether this host is to tell. The item's own host does if it has a target, and else the first by name.

        Nobody stands in for a host that has a target and is out of reach, since it may be telling behind a cut link.
        """
        if need.id in self.told or need.host in self.tellers:
            return False
        return here == need.host or here == min({here} | (self.tellers & self.reachable))
