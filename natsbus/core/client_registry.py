"""One client, one session: which running client holds which address.

A client's hooks and its MCP server start as separate processes, in any order. Each of them is an `Arrival`, and
`ClientRegistry.admit` leads all that belong to one client to the same `ClientRecord`.
"""

from collections.abc import Callable, Iterator
from itertools import count, product
from string import ascii_lowercase
from typing import NamedTuple

from natsbus.core.address import MAX_NAME, Address

_CONVERSATIONS = 16
_PAST_RECORDS = 100
_STARTING_SEC = 15
"""For this long a client that has shown only its MCP server may still turn out to be a resumed one."""


class Process(NamedTuple):
    pid: int
    started: float
    """When it started, in the system's own unit. It tells the process from a later one with the same pid."""


class StoredRoute(NamedTuple):
    """A hook's request that the node wake its client once. It holds what the node cannot know of the client."""

    kind: str
    since: float
    """It tells one request from the next."""
    server: str = ""
    """A digest of the client's NATSBUS_URL, if it has one."""
    socket: str = ""
    pane: str = ""
    search_path: str = ""
    """Where the client finds `tmux` and `ps`."""
    reads_screen: bool = False
    in_turn: bool = False
    """Whether the screen or the transcript must first show that the turn has ended, which it may with no hook."""


class ClientRecord(NamedTuple):
    """A client and its address. It is remembered after its end, so that a resume finds the address again."""

    address: str
    first: str
    """The first address of the workspace in which it started."""
    folder: str
    process: Process
    since: float
    app: str = ""
    shares_process: bool = False
    """Whether its process also runs other clients, so that only its conversation's id names it."""
    hooked: bool = False
    """Whether one of its hooks has run. If not, only its MCP server has been seen."""
    conversations: tuple[str, ...] = ()
    """The client's own session ids, with the current one last. A clear adds one."""
    servers: tuple[Process, ...] = ()
    ended: bool = False
    nested: bool = False
    """Whether it was started by the client at `first`, whose address it has inherited and must not use."""
    route: StoredRoute | None = None
    listener: Process | None = None
    """Its `hook listen`, of which only one may sleep."""
    transcript: str = ""
    """The file in which it records its present conversation."""

    @property
    def conversation(self) -> str:
        return self.conversations[-1] if self.conversations else ""

    @property
    def named(self) -> bool:
        """Whether more is known of it than that it has started an MCP server."""
        return self.hooked or bool(self.conversations)


class Arrival(NamedTuple):
    """What a hook or an MCP server knows of its client."""

    process: Process
    app: str = ""
    shares_process: bool = False
    conversation: str = ""
    source: str = ""
    """Why a conversation starts: `startup`, `resume`, `clear` or `compact`."""
    server: Process | None = None
    """The MCP server's own process. It is None for a hook."""
    alone: bool = False
    """Whether the process is known to be one client, in whatever folder it is now."""
    transcript: str = ""

    @property
    def named(self) -> bool:
        return self.server is None or bool(self.conversation)


class DefaultAddress(NamedTuple):
    """The address that an arrival would have if it were no client."""

    first: str
    folder: str
    fixed: bool = False
    """Whether the user chose the address, which is then never changed."""
    nested: bool = False


def later_names(first: Address) -> Iterator[Address]:
    """`<slug>-b`, `-c` and so on, with `-aa` after `-z`."""
    for length in count(1):
        stem = first.slug[: MAX_NAME - length - 1].rstrip("-")
        for letters in product(ascii_lowercase, repeat=length):
            if letters != ("a",):
                yield first._replace(slug=f"{stem}-{''.join(letters)}")


class ClientRegistry:
    """A host's client records, with the most recently active last."""

    def __init__(self, records: list[ClientRecord], runs: Callable[[Process], bool]) -> None:
        self.records = records
        self._runs = runs

    def lives(self, record: ClientRecord) -> bool:
        if record.ended or not self._runs(record.process):
            return False
        # An editor outlives its windows, so a client without hooks lasts only as long as its server.
        return record.hooked or any(map(self._runs, record.servers))

    def known(self, arrival: Arrival) -> ClientRecord | None:
        """The arrival's record, if the arrival tells nothing new about it. That is so for nearly every call."""
        for record in reversed(self.records):
            if arrival.server:
                is_it = arrival.server in record.servers and arrival.conversation in ("", record.conversation)
            else:
                is_it = (record.process, record.conversation) == (arrival.process, arrival.conversation)
                is_it = is_it and arrival.transcript in ("", record.transcript)
            if is_it and (record.hooked or arrival.server) and self.lives(record):
                return record
        return None

    def admit(
        self, arrival: Arrival, default: DefaultAddress, now: float, is_workspace: Callable[[Address], bool]
    ) -> ClientRecord:
        """Find or make the arrival's record. `is_workspace` says whether a name is some folder's first address."""
        own = self._own(arrival, default)
        if own and own.shares_process and not arrival.named and self.lives(own):
            return own  # A server of a shared process cannot say whose it is until it is called.
        record = own or ClientRecord("", default.first, default.folder, arrival.process, now, nested=default.nested)
        self._remove(own)
        resumed = self._resumed(arrival) if not record.named else None
        if resumed:
            self._remove(resumed)
            record = resumed._replace(servers=record.servers)
        record = self._updated(record, arrival)

        displaced = self._starting_at(record.address, now) if resumed else None
        self._remove(displaced)
        if default.fixed:
            record = record._replace(address=default.first, first=default.first, nested=False)
        elif not record.address or self.holder(record.address):
            record = record._replace(address=self._free_name(record, is_workspace))
        if arrival.server:
            self._take_server_from_unnamed(arrival.server)
        self.records.append(record)
        if displaced:
            self.records.append(displaced._replace(address=self._free_name(displaced, is_workspace)))
        self._forget_old()
        return record

    def find(self, arrival: Arrival) -> ClientRecord | None:
        """The record that has or had the arrival's conversation, or else the one of its process."""
        for record in reversed(self.records):
            same_client = arrival.shares_process or record.process == arrival.process
            if same_client and arrival.conversation in record.conversations:
                return record
        if arrival.shares_process:
            return None
        return self._last(lambda record: record.process == arrival.process and not record.shares_process)

    def holder(self, address: str) -> ClientRecord | None:
        return self._last(lambda record: record.address == address and self.lives(record))

    def end(self, record: ClientRecord) -> None:
        self._remove(record)
        self.records.append(record._replace(ended=True))

    def current(self, record: ClientRecord) -> ClientRecord | None:
        """A record that was read earlier, as it is now."""
        return self._last(lambda other: (other.process, other.since) == (record.process, record.since))

    def set_route(self, record: ClientRecord, route: StoredRoute | None) -> None:
        """A terminal shows one conversation, so the other records of its process lose their routes."""
        own = self.current(record)
        for position, other in enumerate(self.records):
            if other.process == record.process:
                self.records[position] = other._replace(route=route if other is own else None)

    def end_turn(self, record: ClientRecord) -> None:
        """Open the route that its last prompt has closed."""
        own = self.current(record)
        if own and own.route and own.route == record.route:
            self.set_route(own, own.route._replace(in_turn=False))

    def set_listener(self, record: ClientRecord, listener: Process | None) -> bool:
        """False if another listener still runs, and stays. None ends the one that there is."""
        own = self.current(record)
        if own is None:
            return False
        if listener and own.listener and own.listener != listener and self._runs(own.listener):
            return False
        self.records[self.records.index(own)] = own._replace(listener=listener)
        return True

    def put_last(self, record: ClientRecord) -> None:
        """Note that the user has just typed to this one of the clients that share a process and a workspace."""
        last = self._last(lambda other: (other.process, other.first) == (record.process, record.first))
        if last != record and record in self.records:
            self._remove(record)
            self.records.append(record)

    def _own(self, arrival: Arrival, default: DefaultAddress) -> ClientRecord | None:
        """The record that the arrival's client has already."""

        def in_process(record: ClientRecord) -> bool:
            return record.process == arrival.process

        def in_workspace(record: ClientRecord) -> bool:
            return in_process(record) and record.first == default.first

        if arrival.shares_process and arrival.conversation:
            found = self._last(lambda record: record.conversation == arrival.conversation)
            if not found and arrival.source == "resume":
                found = self._last(lambda record: arrival.conversation in record.conversations)
            if not found and arrival.source == "clear":
                # Nothing says which conversation was cleared. Most likely it is the one that the user last typed to.
                found = self._last(lambda record: in_workspace(record) and record.named)
            return self._with_starting_server(found, self._last(lambda one: in_workspace(one) and not one.named))

        found = self._last(lambda record: in_process(record) and arrival.conversation in record.conversations)
        found = found or self._last(lambda record: in_workspace(record) and self.lives(record))
        found = found or self._last(lambda record: in_workspace(record) and not record.shares_process)
        if not found and arrival.alone:
            found = self._last(in_process)
        return found

    def _with_starting_server(self, found: ClientRecord | None, unnamed: ClientRecord | None) -> ClientRecord | None:
        """A conversation that starts or comes back takes over the server that has been waiting for one."""
        if not (found and unnamed) or self.lives(found):
            return found or unnamed
        self._remove(unnamed)
        self._remove(found)
        return found._replace(servers=unnamed.servers)

    def _resumed(self, arrival: Arrival) -> ClientRecord | None:
        if arrival.source != "resume":
            return None
        return self._last(lambda record: arrival.conversation in record.conversations and not self.lives(record))

    def _updated(self, record: ClientRecord, arrival: Arrival) -> ClientRecord:
        servers = [server for server in record.servers if server != arrival.server and self._runs(server)]
        if arrival.server:
            servers.append(arrival.server)
        conversations = record.conversations
        if arrival.conversation:
            earlier = [one for one in conversations if one != arrival.conversation]
            conversations = (*earlier, arrival.conversation)[-_CONVERSATIONS:]
        if arrival.server and record.hooked and self.lives(record):  # Hooks know the client better than a server does.
            return record._replace(servers=tuple(servers), conversations=conversations)
        if record.process != arrival.process:
            record = record._replace(route=None, listener=None)
        return record._replace(
            process=arrival.process,
            app=arrival.app or record.app,
            shares_process=arrival.shares_process,
            hooked=record.hooked or arrival.server is None,
            conversations=conversations,
            servers=tuple(servers),
            ended=False,
            transcript=arrival.transcript or record.transcript,
        )

    def _take_server_from_unnamed(self, server: Process) -> None:
        for position, record in enumerate(self.records):
            if not record.named and server in record.servers:
                others = tuple(other for other in record.servers if other != server)
                self.records[position] = record._replace(servers=others)

    def _starting_at(self, address: str, now: float) -> ClientRecord | None:
        """A holder that must yield to a resumed client. Clients that are resumed together start in any order."""
        holder = self.holder(address)
        if holder and not holder.named and now - holder.since < _STARTING_SEC:
            return holder
        return None

    def _free_name(self, record: ClientRecord, is_workspace: Callable[[Address], bool]) -> str:
        if not (record.nested or self.holder(record.first)):
            return record.first
        names = later_names(Address.exact(record.first))
        return next(str(name) for name in names if not is_workspace(name) and not self.holder(str(name)))

    def _last(self, fits: Callable[[ClientRecord], bool]) -> ClientRecord | None:
        return next(filter(fits, reversed(self.records)), None)

    def _remove(self, record: ClientRecord | None) -> None:
        if record in self.records:
            self.records.remove(record)

    def _forget_old(self) -> None:
        past = [record for record in self.records if not self._runs(record.process) or record.ended]
        resumable = [record for record in past if record.conversations]
        forgotten = set(past) - set(resumable[-_PAST_RECORDS:])
        self.records = [record for record in self.records if record not in forgotten]
