"""Which session a hook or an MCP server acts as. Its client is entered in the list of clients when it first comes."""

import time
from pathlib import Path

from natsbus.core.address import Address
from natsbus.core.caller import SPAWN_VARIABLE, Caller
from natsbus.core.client_registry import Arrival, ClientRecord, ClientRegistry, DefaultAddress
from natsbus.home import client_registry, processes, workspaces
from natsbus.home.folder import Home
from natsbus.home.identity import Identity, first_identity, is_fixed, named_folder, of_client, workspace_of


def identify_client(home: Home, typed: str | None, arrival: Arrival, *, folder: Path | None = None) -> Identity:
    """Work out the session of a hook or an MCP server. A new client gets its workspace's first free name."""
    is_server = arrival.server is not None
    registry = client_registry.read(home)
    if is_fixed(home.caller, typed):
        return _identify_fixed_client(home, typed, arrival, registry, folder)
    record = registry.known(arrival)
    if record:
        return of_client(record)

    # A server may have been started in any folder, but its client's hooks know better.
    record = registry.find(arrival) if is_server and (arrival.alone or arrival.conversation) else None
    if record and registry.lives(record):
        default = DefaultAddress(record.first, record.folder)
    else:
        first = first_identity(home, typed, folder=folder, server=is_server)
        default = DefaultAddress(_local(first.address), str(first.workspace))
    return of_client(_admit(home, arrival, default))


def _identify_fixed_client(
    home: Home, typed: str | None, arrival: Arrival, registry: ClientRegistry, folder: Path | None
) -> Identity:
    """A client has the address that it was given, unless it has merely inherited that from another client."""
    first = first_identity(home, typed, folder=folder, server=arrival.server is not None)
    address = _local(first.address)
    known = registry.known(arrival)
    if known and known.address == address:
        return first if arrival.server else first._replace(record=known)
    if known and known.nested and known.first == address:
        return of_client(known)
    workspace = str(_known_workspace(home.caller, folder) or "")
    if _is_nested(home, arrival, address, registry):
        return of_client(_admit(home, arrival, DefaultAddress(address, workspace, nested=True)))
    fixed = DefaultAddress(address, workspace, fixed=True)
    if not arrival.server:
        return first._replace(record=_admit(home, arrival, fixed))
    if arrival.shares_process and not arrival.conversation:
        _admit(home, arrival, fixed)  # Codex fires no hook before its first prompt, and the node must find its daemon.
    return first


def _is_nested(home: Home, arrival: Arrival, address: str, registry: ClientRegistry) -> bool:
    """Whether the client at this address has started the arrival's client, as with `claude -p` in its shell."""
    earlier = registry.find(arrival)
    if earlier and earlier.first == address:
        return earlier.nested
    spawned_app = _spawned_app(home, address)
    if spawned_app and arrival.app not in ("", spawned_app):
        return True
    holder = registry.holder(address)
    # A holder with no conversation is known only from a variable, which may itself have been inherited.
    if holder is None or not holder.conversation or holder.process == arrival.process:
        return False
    is_below = holder.process in processes.ancestors(home.caller)
    if spawned_app:
        return is_below or bool(arrival.app)
    return is_below and bool(arrival.app)  # Any other program may be a wrapper around the holder's own server.


def _spawned_app(home: Home, address: str) -> str:
    """The client of the worker at this address, if the caller stems from that worker."""
    task_id = home.caller.variable(SPAWN_VARIABLE)
    if not task_id:
        return ""
    from natsbus.home import runs  # Only now, since most hooks have no use for it.

    worker = runs.find(home, runs.WORKER, address)
    return worker.client if worker and worker.task_id == task_id else ""


def identify_leaving(home: Home, typed: str | None, arrival: Arrival, *, folder: Path | None) -> Identity | None:
    """The session that ends with a conversation. It is None if the client or its address has since moved on."""
    registry = client_registry.read(home)
    record = registry.find(arrival)
    if record and arrival.conversation in record.conversations[:-1]:
        return None
    if is_fixed(home.caller, typed) and not (record and record.nested):
        first = first_identity(home, typed, folder=folder)
        if _is_nested(home, arrival, _local(first.address), registry):
            return None
        return first._replace(record=record)
    identity = of_client(record) if record else first_identity(home, typed, folder=folder)
    if registry.holder(str(identity.address)) not in (None, record):
        return None
    return identity


def _admit(home: Home, arrival: Arrival, default: DefaultAddress) -> ClientRecord:
    with client_registry.changing(home) as registry:
        return registry.admit(arrival, default, time.time(), lambda address: workspaces.exists(home, address))


def _known_workspace(caller: Caller, folder: Path | None) -> Path | None:
    folder = named_folder(caller) or folder or caller.folder
    return workspace_of(folder) if folder else None


def _local(address: Address) -> str:
    return str(address._replace(host=""))
