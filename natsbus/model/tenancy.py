"""One client, one session: which running client holds which address.

A client's hooks and its MCP server start as separate processes, in any order. Each of them is an `Arrival`, and
`Tenancy.admit` leads all that belong to one client to the same `Tenant`.
"""

from collections.abc import Callable, Iterator
from itertools import count, product
from string import ascii_lowercase
from typing import NamedTuple

from natsbus.model.address import MAX_NAME, Address

_CONVERSATIONS = 16
_PAST_TENANTS = 100
_STARTING_SEC = 15
"""For this long a client that has shown only its MCP server may still turn out to be a resumed one."""


class Process(NamedTuple):
    pid: int
    started: float
    """When it started, in the system's own unit. It tells the process from a later one with the same pid."""


class Tenant(NamedTuple):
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

    @property
    def named(self) -> bool:
        return self.server is None or bool(self.conversation)


class Place(NamedTuple):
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


class Tenancy:
    """A host's tenants, with the most recently active last."""

    def __init__(self, tenants: list[Tenant], runs: Callable[[Process], bool]) -> None:
        self.tenants = tenants
        self._runs = runs

    def lives(self, tenant: Tenant) -> bool:
        if tenant.ended or not self._runs(tenant.process):
            return False
        # An editor outlives its windows, so a client without hooks lasts only as long as its server.
        return tenant.hooked or any(map(self._runs, tenant.servers))

    def known(self, arrival: Arrival) -> Tenant | None:
        """The arrival's tenant, if the arrival tells nothing new about it. That is so for nearly every call."""
        for tenant in reversed(self.tenants):
            if arrival.server:
                is_it = arrival.server in tenant.servers and arrival.conversation in ("", tenant.conversation)
            else:
                is_it = (tenant.process, tenant.conversation) == (arrival.process, arrival.conversation)
            if is_it and (tenant.hooked or arrival.server) and self.lives(tenant):
                return tenant
        return None

    def admit(self, arrival: Arrival, place: Place, now: float, is_workspace: Callable[[Address], bool]) -> Tenant:
        """Find or make the arrival's tenant. `is_workspace` says whether a name is some folder's first address."""
        own = self._own(arrival, place)
        if own and own.shares_process and not arrival.named and self.lives(own):
            return own  # A server of a shared process cannot say whose it is until it is called.
        tenant = own or Tenant("", place.first, place.folder, arrival.process, now, nested=place.nested)
        self._remove(own)
        resumed = self._resumed(arrival) if not tenant.named else None
        if resumed:
            self._remove(resumed)
            tenant = resumed._replace(servers=tenant.servers)
        tenant = self._updated(tenant, arrival)

        displaced = self._starting_at(tenant.address, now) if resumed else None
        self._remove(displaced)
        if place.fixed:
            tenant = tenant._replace(address=place.first, first=place.first, nested=False)
        elif not tenant.address or self.holder(tenant.address):
            tenant = tenant._replace(address=self._free_name(tenant, is_workspace))
        if arrival.server:
            self._take_server_from_unnamed(arrival.server)
        self.tenants.append(tenant)
        if displaced:
            self.tenants.append(displaced._replace(address=self._free_name(displaced, is_workspace)))
        self._forget_old()
        return tenant

    def find(self, arrival: Arrival) -> Tenant | None:
        """The tenant that has or had the arrival's conversation, or else the one of its process."""
        for tenant in reversed(self.tenants):
            same_client = arrival.shares_process or tenant.process == arrival.process
            if same_client and arrival.conversation in tenant.conversations:
                return tenant
        if arrival.shares_process:
            return None
        return self._last(lambda tenant: tenant.process == arrival.process and not tenant.shares_process)

    def holder(self, address: str) -> Tenant | None:
        return self._last(lambda tenant: tenant.address == address and self.lives(tenant))

    def end(self, tenant: Tenant) -> None:
        self._remove(tenant)
        self.tenants.append(tenant._replace(ended=True))

    def put_last(self, tenant: Tenant) -> None:
        """Note that the user has just typed to this one of the clients that share a process and a workspace."""
        last = self._last(lambda other: (other.process, other.first) == (tenant.process, tenant.first))
        if last != tenant and tenant in self.tenants:
            self._remove(tenant)
            self.tenants.append(tenant)

    def _own(self, arrival: Arrival, place: Place) -> Tenant | None:
        """The tenant that the arrival's client has already."""

        def in_process(tenant: Tenant) -> bool:
            return tenant.process == arrival.process

        def in_workspace(tenant: Tenant) -> bool:
            return in_process(tenant) and tenant.first == place.first

        if arrival.shares_process and arrival.conversation:
            found = self._last(lambda tenant: tenant.conversation == arrival.conversation)
            if not found and arrival.source == "resume":
                found = self._last(lambda tenant: arrival.conversation in tenant.conversations)
            if not found and arrival.source == "clear":
                # Nothing says which conversation was cleared. Most likely it is the one that the user last typed to.
                found = self._last(lambda tenant: in_workspace(tenant) and tenant.named)
            return self._with_starting_server(found, self._last(lambda one: in_workspace(one) and not one.named))

        found = self._last(lambda tenant: in_process(tenant) and arrival.conversation in tenant.conversations)
        found = found or self._last(lambda tenant: in_workspace(tenant) and self.lives(tenant))
        found = found or self._last(lambda tenant: in_workspace(tenant) and not tenant.shares_process)
        if not found and arrival.alone:
            found = self._last(in_process)
        return found

    def _with_starting_server(self, found: Tenant | None, unnamed: Tenant | None) -> Tenant | None:
        """A conversation that starts or comes back takes over the server that has been waiting for one."""
        if not (found and unnamed) or self.lives(found):
            return found or unnamed
        self._remove(unnamed)
        self._remove(found)
        return found._replace(servers=unnamed.servers)

    def _resumed(self, arrival: Arrival) -> Tenant | None:
        if arrival.source != "resume":
            return None
        return self._last(lambda tenant: arrival.conversation in tenant.conversations and not self.lives(tenant))

    def _updated(self, tenant: Tenant, arrival: Arrival) -> Tenant:
        servers = [server for server in tenant.servers if server != arrival.server and self._runs(server)]
        if arrival.server:
            servers.append(arrival.server)
        conversations = tenant.conversations
        if arrival.conversation:
            earlier = [one for one in conversations if one != arrival.conversation]
            conversations = (*earlier, arrival.conversation)[-_CONVERSATIONS:]
        if arrival.server and tenant.hooked and self.lives(tenant):  # Hooks know the client better than a server does.
            return tenant._replace(servers=tuple(servers), conversations=conversations)
        return tenant._replace(
            process=arrival.process,
            app=arrival.app or tenant.app,
            shares_process=arrival.shares_process,
            hooked=tenant.hooked or arrival.server is None,
            conversations=conversations,
            servers=tuple(servers),
            ended=False,
        )

    def _take_server_from_unnamed(self, server: Process) -> None:
        for position, tenant in enumerate(self.tenants):
            if not tenant.named and server in tenant.servers:
                others = tuple(other for other in tenant.servers if other != server)
                self.tenants[position] = tenant._replace(servers=others)

    def _starting_at(self, address: str, now: float) -> Tenant | None:
        """A holder that must yield to a resumed client. Clients that are resumed together start in any order."""
        holder = self.holder(address)
        if holder and not holder.named and now - holder.since < _STARTING_SEC:
            return holder
        return None

    def _free_name(self, tenant: Tenant, is_workspace: Callable[[Address], bool]) -> str:
        if not (tenant.nested or self.holder(tenant.first)):
            return tenant.first
        names = later_names(Address.exact(tenant.first))
        return next(str(name) for name in names if not is_workspace(name) and not self.holder(str(name)))

    def _last(self, fits: Callable[[Tenant], bool]) -> Tenant | None:
        return next(filter(fits, reversed(self.tenants)), None)

    def _remove(self, tenant: Tenant | None) -> None:
        if tenant in self.tenants:
            self.tenants.remove(tenant)

    def _forget_old(self) -> None:
        past = [tenant for tenant in self.tenants if not self._runs(tenant.process) or tenant.ended]
        resumable = [tenant for tenant in past if tenant.conversations]
        forgotten = set(past) - set(resumable[-_PAST_TENANTS:])
        self.tenants = [tenant for tenant in self.tenants if tenant not in forgotten]
