"""The node's care of its store: watch it while the server runs, examine it before each start, and repair it."""

import asyncio
import logging
import shutil
import time
from contextlib import aclosing, suppress
from pathlib import Path

from natsbus.bus.host import Host
from natsbus.bus.outages import RETRY_SEC, persist
from natsbus.errors import BusError, Unreachable
from natsbus.home import receipts
from natsbus.home.links import read_links
from natsbus.home.pidfile import PidFile
from natsbus.node.archive import scratch_server
from natsbus.node.damage.asking import Neighbour
from natsbus.node.damage.mending import mend
from natsbus.node.damage.refilling import Returned, refill
from natsbus.node.damage.survey import Survey
from natsbus.node.damage.witness import Witness
from natsbus.node.files import NodeFiles
from natsbus.node.links.rehoming import finish_swap
from natsbus.node.recovery import report, tasks
from natsbus.node.recovery.report import MAIL, Damage, Loss
from natsbus.store import layout
from natsbus.store.store import Store
from natsbus.store.stream import Stream

log = logging.getLogger(__name__)

_LOOK_SEC = 2
_REACH_SEC = 3
"""How long a start after damage waits for the linked hosts, before it cancels the tasks that they might save."""
_FETCH_SEC = 60
"""How long it then spends on one of them. What is left is fetched while the bus runs."""


class Guard:
    def __init__(self, files: NodeFiles, host: Host, binary: Path) -> None:
        self._files = files
        self._host = host
        self._binary = binary
        self._witness = Witness(files.store)
        self._returned = Returned(files)
        self._next_look = 0.0

    @property
    def needs_the_store(self) -> bool:
        """Whether the server has to stop, so that a repair can go on."""
        damage = report.load(self._files.store)
        return damage is not None and (not damage.mended or self._returned.complete)

    async def watch(self, *, now: bool = False) -> None:
        """Keep the witness current. Call it only for a server that has opened the store."""
        if now or time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _LOOK_SEC
            with suppress(OSError):  # A full disk leaves the older witness, which is still true.
                await asyncio.to_thread(self._witness.look)

    async def before_start(self) -> None:
        """Examine the files of the stopped server, and repair them if need be."""
        files = self._files
        await asyncio.to_thread(_stop_scratch_servers, files)
        finish_swap(files)
        survey = await asyncio.to_thread(Survey, files.store)
        if survey.losses:
            report.note(files, survey.losses)
        damage = report.load(files.store)
        if damage and not damage.mended:
            log.warning("store damaged: %s", damage.losses)
            files.ready.unlink(missing_ok=True)
            self._returned.discard()
            await mend(files, self._binary, damage, survey.flaws)
        if survey.doubtful and await self._note_what_the_server_drops(survey):
            self._returned.discard()
            await mend(files, self._binary, self._damage(), [])
        elif damage and self._returned.complete:
            files.ready.unlink(missing_ok=True)
            await self._refill(damage)

    async def _note_what_the_server_drops(self, survey: Survey) -> bool:
        """The server finds the damage that the survey could not judge, and drops the rest of that block.

        It is asked where no client can reach it, because a write would use a lost sequence again and hide the loss.
        """
        losses = []
        # A full disk has no room for this, and must not keep the bus down.
        with suppress(BusError, OSError):
            async with scratch_server(self._files, self._binary, self._files.store) as store:
                losses = await _short_streams(self._files, store, survey)
        if losses:
            report.note(self._files, losses)
            self._files.ready.unlink(missing_ok=True)
        return bool(losses)

    async def _refill(self, damage: Damage) -> None:
        """The store is fit to serve without the returned mail, so a failure here does not keep the bus down."""
        files = self._files
        peer, _ = self._returned.plan()
        try:
            await refill(files, self._binary, damage)
        except (BusError, OSError) as error:
            finish_swap(files)
            if self._returned.complete:
                shutil.rmtree(files.store.with_name("store.new"), ignore_errors=True)
                self._returned.discard()
                fault = f"The mail that {peer} still has could not be put back: {error}"
                report.save(files.store, damage.having_asked(peer)._replace(fault=fault))

    async def after_start(self) -> None:
        """Go on with a repair that needs the running server. Afterwards `needs_the_store` may be true."""
        store = self._host.store
        if receipts.begin(self._files.store, store.meta.secret):  # A new store numbers its records anew.
            self._witness.forget()
        damage = report.load(self._files.store)
        if damage is None or damage.waits_settled or self.needs_the_store:
            return
        give_up = time.monotonic() + _REACH_SEC
        for peer in damage.unasked:
            with suppress(BusError, OSError):  # That includes a timeout. The host is asked again later.
                await asyncio.wait_for(self._ask(peer, give_up), _REACH_SEC + _FETCH_SEC)
            if self.needs_the_store:
                return
        await tasks.settle(self._host, self._damage())
        log.warning("%s", report.describe(self._damage()))

    async def ask_late_hosts(self) -> None:
        """Ask the hosts that were out of reach at the start, until none is left."""
        while (damage := report.load(self._files.store)) and damage.unasked:
            for peer in damage.unasked:
                if not self._returned.complete:
                    with suppress(Unreachable):
                        await self._ask(peer, give_up=time.monotonic() + _REACH_SEC)
            await asyncio.sleep(RETRY_SEC)
        await asyncio.Future()

    def _damage(self) -> Damage:
        return report.load(self._files.store) or Damage(0, ())

    async def _ask(self, peer: str, give_up: float) -> None:
        store = self._files.store
        link = read_links(self._files.home).to(peer)
        if link is None:  # The link has been removed since.
            report.save(store, self._damage().having_asked(peer))
            return
        async with aclosing(Neighbour(self._host, link)) as neighbour:
            await persist(neighbour.reach, until=give_up)
            damage = self._damage()
            # The marks come first. A mark that is written here meanwhile replaces that host's copy.
            if damage.to_ask_for("marks"):
                count = await neighbour.take_marks()
                damage = damage._replace(marks_recovered=damage.marks_recovered + count)
                report.save(store, damage)
            subjects = await neighbour.take_mail(damage, self._returned) if damage.to_ask_for(MAIL) else {}
        if subjects:
            await asyncio.to_thread(self._returned.finish, peer, subjects)
        else:
            self._returned.discard()
            report.save(store, damage.having_asked(peer))


async def _short_streams(files: NodeFiles, store: Store, survey: Survey) -> list[Loss]:
    meta = await store.read_meta()
    if meta and not receipts.folder_for(files.store, meta.secret).exists():
        return []  # The heights are those of a store that this one has replaced.
    losses = []
    for name in survey.doubtful & await layout.stream_names(store.connection):
        last = await Stream(store.connection, name).last_seq()
        if last < survey.heights[name]:
            losses.append(Loss(name, last + 1, survey.heights[name], since=0, at_end=True))
    return losses


def _stop_scratch_servers(files: NodeFiles) -> None:
    """A node that was killed during a repair has left them running."""
    for path in files.folder.glob("store*.pid"):
        PidFile(path).stop()
