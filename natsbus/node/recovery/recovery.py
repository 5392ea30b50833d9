"""The steps of a recovery, in order: check and repair before each start, then ask linked hosts and settle the tasks."""

import asyncio
import logging
import time
from contextlib import aclosing, suppress
from pathlib import Path

from natsbus.bus.host import Host
from natsbus.bus.outages import RETRY_SEC, persist
from natsbus.core.errors import BusError, Unreachable
from natsbus.home.folder import sync_folder
from natsbus.home.links import read_links
from natsbus.home.pidfile import PidFile
from natsbus.home.receipts import Receipts
from natsbus.node.archive import scratch_server
from natsbus.node.files import NodeFiles
from natsbus.node.host_rename import finish_swap
from natsbus.node.recovery import checking, repair, report, tasks
from natsbus.node.recovery.refetching import Refetcher
from natsbus.node.recovery.report import MAIL, Damage
from natsbus.store import layout, plain
from natsbus.store.connection import NoResponders

log = logging.getLogger(__name__)

COUNT_SEC = 10
_REACH_SEC = 3
"""How long a start after damage waits for the linked hosts, before it cancels the tasks that they might save."""
_FETCH_SEC = 60
"""How long it then spends on one of them. What is left is fetched while the bus runs."""


class Recovery:
    def __init__(self, files: NodeFiles, host: Host, binary: Path) -> None:
        self._files = files
        self._host = host
        self._binary = binary

    @property
    def _damage(self) -> Damage:
        return report.load(self._files.store) or Damage(0, (), mended=True, waits_settled=True)

    @property
    def expects_mail(self) -> bool:
        """Whether a linked host may yet give mail back. Until then the stream must take that of every origin."""
        return bool(self._damage.unasked)

    async def before_start(self) -> None:
        """Check the store of the stopped server, and repair it if need be."""
        files = self._files
        for path in files.folder.glob("store*.pid"):  # A node that was killed here has left its servers running.
            await asyncio.to_thread(PidFile(path).stop)
        finish_swap(files)
        if files.stored_host() is None:
            return
        try:
            await self._check_and_repair()
        except (BusError, OSError) as error:
            is_outage = isinstance(error, Unreachable) and not isinstance(error, NoResponders)
            if is_outage or not self._damage.mended:
                raise
            log.warning("store not checked: %s", error)  # A full disk must not keep the bus down.

    async def _check_and_repair(self) -> None:
        """It uses a server that no client can reach, because a write would take a lost sequence and hide the loss."""
        files = self._files
        started = time.time()
        async with scratch_server(files, self._binary, files.store) as store:
            meta = await repair.read_meta(files, store)
            if meta is None:
                return
            store.adopt(meta)
            receipts = Receipts(files.store, meta.secret)
            losses = await checking.find_losses(store, receipts, started)
            if losses:
                report.note(files, losses)
            repaired = None
            if not self._damage.mended:
                log.warning("store damaged: %s", losses)
                files.ready.unlink(missing_ok=True)
                repaired = await repair.repair(files, store, receipts, self._damage)
            if store.plain.name in await layout.stream_names(store.connection):
                await plain.trim(store)  # If that stream has lost its end, this moves it on.
        await asyncio.to_thread(sync_folder, files.store)  # That server does not sync each write.
        if repaired:
            if any(loss.unreadable for loss in losses):
                repaired = await repair.rebuild(files, self._binary, repaired)
            report.save(files.store, repaired)

    async def after_start(self) -> None:
        """Go on with a recovery that needs the running server and its links."""
        Receipts(self._files.store, self._host.store.meta.secret).begin()
        if not self._damage.waits_settled:
            give_up = time.monotonic() + _REACH_SEC
            for peer in self._damage.unasked:
                with suppress(BusError, OSError):  # That includes a timeout. The host is asked again later.
                    await asyncio.wait_for(self._ask(peer, give_up), _REACH_SEC + _FETCH_SEC)
            await self._settle()
        await self.take_counts()

    async def take_counts(self) -> None:
        store = self._host.store
        with suppress(BusError, OSError):  # The older counts are still true.
            await checking.take_counts(store, Receipts(self._files.store, store.meta.secret))

    async def ask_late_hosts(self) -> None:
        """Ask the hosts that were out of reach at the start, until none is left."""
        while self._damage.unasked or not self._damage.waits_settled:
            for peer in self._damage.unasked:
                with suppress(Unreachable):
                    await self._ask(peer, give_up=time.monotonic() + _REACH_SEC)
            if not self._damage.waits_settled:
                await self._settle()
            await asyncio.sleep(RETRY_SEC)
        await asyncio.Future()

    async def _settle(self) -> None:
        await tasks.settle(self._host, self._damage)
        log.warning("%s", report.describe(self._damage))

    async def _ask(self, peer: str, give_up: float) -> None:
        link = read_links(self._files.home).to(peer)
        if link:  # Otherwise it has been removed since.
            async with aclosing(Refetcher(self._host, link)) as refetcher:
                await persist(refetcher.reach, until=give_up)
                await self._take_back(refetcher)
        report.save(self._files.store, self._damage.having_asked(peer))

    async def _take_back(self, refetcher: Refetcher) -> None:
        damage = self._damage
        # The marks come first. A mark that is written here meanwhile replaces that host's copy.
        if damage.touches("marks"):
            damage = damage._replace(marks_recovered=damage.marks_recovered + await refetcher.take_marks())
            report.save(self._files.store, damage)
        if damage.touches(MAIL):
            count = await refetcher.take_mail(min(loss.first for loss in damage.losses if loss.part == MAIL))
            damage = damage._replace(messages_recovered=damage.messages_recovered + count, waits_settled=False)
            report.save(self._files.store, damage)
