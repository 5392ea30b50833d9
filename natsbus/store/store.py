"""One host's store: its stream and its buckets. `subjects.md` describes them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from natsbus.core import records
from natsbus.core.address import Address, Site
from natsbus.core.channel import Member, Setting
from natsbus.core.errors import NotMigrated, Refused, Unreachable
from natsbus.core.links import Box, LastArrival, Report
from natsbus.core.mark import Mark
from natsbus.core.presence import Client, Presence
from natsbus.core.setback import Setback
from natsbus.core.task import Task
from natsbus.core.wake import Wakes, Woke
from natsbus.home.receipts import Receipts
from natsbus.store.bucket import Bucket
from natsbus.store.connection import Connection, NoResponders
from natsbus.store.mail_stream import MailStream
from natsbus.store.stream import Stream

FORMAT = 2
META_KEY = "store"
ROUTES_KEY = "routes"
RETURNED_KEY = "returned"


class Meta(NamedTuple):
    format: int
    host: str
    hub: str
    secret: str
    """Ends each consumer's name, so that a linked host cannot address one."""
    replicas: int = 1
    linked: bool = False
    epoch: str = ""
    """Ends the stream's name after a restore, so that no peer resumes from its place in the old one."""
    restored_at: int = 0
    """The last sequence that came from the backup."""
    migrating: bool = False
    """Whether some records may still have the format before."""


class Store:
    meta: Meta
    site: Site
    mail: MailStream
    plain: Stream

    def __init__(self, url: Callable[[], str], folder: Path | None = None) -> None:
        """With the `folder` that holds the server's files, each write leaves a receipt there."""
        self._folder = folder
        self.connection = connection = Connection(url)
        self.generation = 0
        self.state: Bucket[dict[str, Any]] = Bucket(connection, "bus_state", dict)
        self.inboxes: Bucket[dict[str, Any]] = Bucket(connection, "bus_inboxes", dict)
        self.waits = Bucket(connection, "bus_waits", Task.load, remembers=True)
        self.wakes = Bucket(connection, "bus_wakes", partial(records.load, Wakes, recent=Woke), remembers=True)
        self.marks = Bucket(connection, "bus_marks", Mark.load, remembers=True)
        load_presence = partial(records.load, Presence, clients=Client, setback=Setback)
        self.presence = Bucket(connection, "bus_presence", load_presence, remembers=True)
        self.reports = Bucket(connection, "bus_reports", partial(records.load, Report, boxes=Box, arrivals=LastArrival))
        self.host_reports: Bucket[dict[str, Any]] = Bucket(connection, "bus_reports", dict)
        """Beside each host's report: what needs the owner there, and what the owner has been told."""
        self.members = Bucket(connection, "bus_channels", Member.load, remembers=True)
        self.settings = Bucket(connection, "bus_channels", partial(records.load, Setting))
        self.private: tuple[Bucket[Any], ...] = (self.state, self.inboxes, self.wakes)
        self.shared: tuple[Bucket[Any], ...] = (self.marks, self.presence, self.waits, self.reports, self.members)
        """Their keys start with the host that writes them, and linked hosts copy each other's."""
        self.buckets: tuple[Bucket[Any], ...] = (*self.private, *self.shared)

    async def ready(self) -> None:
        """Connect if need be. A new connection may lead to a store that has changed, so ask it again."""
        await self.connection.ready()
        if self.generation != (generation := self.connection.generation):
            meta = await self.read_meta()
            if meta is None:
                raise NoResponders("The server has no natsbus store. Run `natsbus up`.")
            _require_migrated(meta)
            self.adopt(meta)
            self.generation = generation

    async def read_meta(self) -> Meta | None:
        document = await self.state.get(META_KEY)
        if document and document["format"] > FORMAT:
            raise Refused(
                f"The store has format {document['format']}, and this natsbus reads up to {FORMAT}. Upgrade natsbus."
            )
        return records.load(Meta, document) if document else None

    def adopt(self, meta: Meta) -> None:
        self.meta = meta
        self.site = Site(meta.host, meta.hub, meta.linked)
        name = f"BUS_{meta.host}_{meta.epoch}" if meta.epoch else f"BUS_{meta.host}"
        self.mail = MailStream(self.connection, name)
        self.plain = Stream(self.connection, f"PLAIN_{meta.host}")
        self.connection.clustered = meta.replicas > 1
        if self._folder:
            receipts = Receipts(self._folder, meta.secret)
            self.connection.acknowledged = receipts.leave
            self.connection.deleting = receipts.void_count

    def shared_key(self, address: Address, *more: str) -> str:
        return ".".join((self.site.host_of(address), address.key, *more))

    def consumer_name(self, session: Address) -> str:
        return f"{session.agent}_{session.slug}_{self.meta.secret}"

    async def close(self) -> None:
        await self.connection.aclose()


def _require_migrated(meta: Meta) -> None:
    if meta.format < FORMAT:
        raise NotMigrated(
            f"The store has format {meta.format}, and this natsbus needs {FORMAT}. "
            "Run `natsbus up --renew`, which migrates it."
        )
    if meta.migrating:
        raise Unreachable(f"The store is being migrated to format {FORMAT}. Run `natsbus up`, which sees that through.")
