"""The file of this machine's clients and their addresses. `core/client_registry.py` has the rules.

It is a file and not a record of the bus, because pids mean something only here, and `whoami` works with the bus down.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from natsbus.core import records
from natsbus.core.address import Address
from natsbus.core.caller import Caller
from natsbus.core.client_registry import Arrival, ClientRecord, ClientRegistry, Process, StoredRoute
from natsbus.core.ids import digest
from natsbus.home import processes
from natsbus.home.folder import Home, read_text, write_file

_CONVERSATION_VARIABLES = ("CODEX_SESSION_ID", "CODEX_THREAD_ID")
_NESTED = {"process": Process, "servers": Process, "route": StoredRoute, "listener": Process}


def _file(home: Home) -> Path:
    return home.node_dir / "clients.json"


def read(home: Home) -> ClientRegistry:
    try:
        data = _file(home).read_bytes()
    except OSError:
        data = b"[]"
    return ClientRegistry(list(_parse(data)), processes.runs)


@lru_cache(maxsize=4)
def _parse(data: bytes) -> tuple[ClientRecord, ...]:
    """A damaged file counts as empty. Each client's next hook enters it again."""
    try:
        return tuple(records.load(ClientRecord, fields, **_NESTED) for fields in json.loads(data))
    except (ValueError, TypeError, AttributeError):
        return ()


@contextmanager
def changing(home: Home) -> Iterator[ClientRegistry]:
    """Keep others out meanwhile, so that two clients that start at the same moment get different names."""
    with home.locked("clients"):
        registry = read(home)
        before = list(registry.records)
        yield registry
        if registry.records != before:
            write_file(_file(home), json.dumps(records.dump(registry.records)))


def vacate(home: Home, address: Address) -> None:
    """Free an address whose client has ended, although its process may live on."""
    local = str(address._replace(host=""))
    with changing(home) as registry:
        for record in list(registry.records):
            if record.address == local and not record.ended:
                registry.end(record)


def note_prompt(home: Home, record: ClientRecord) -> None:
    """Remember which of the clients in one process the user last typed to, since a clear does not say whose it is."""
    if record.shares_process:
        with changing(home) as registry:
            registry.put_last(record)


def set_route(home: Home, record: ClientRecord, route: StoredRoute | None) -> None:
    with changing(home) as registry:
        registry.set_route(record, route)


def end_turn(home: Home, record: ClientRecord) -> None:
    with changing(home) as registry:
        registry.end_turn(record)


def set_listener(home: Home, record: ClientRecord, listener: Process | None) -> bool:
    with changing(home) as registry:
        return registry.set_listener(record, listener)


def server_of(caller: Caller) -> str:
    """The server that a caller has chosen, without the secret in its URL. Empty for the home's own."""
    url = caller.variable("NATSBUS_URL")
    return digest(url, 12) if url else ""


def is_nodes_server(home: Home, server: str) -> bool:
    """The node wakes only the clients that use the same server as it does."""
    return not server or server == digest((read_text(home.url_file) or "").strip(), 12)


def served_by(home: Home, arrival: Arrival) -> list[ClientRecord]:
    """The living clients that use an MCP server."""
    registry = read(home)
    return [record for record in registry.records if arrival.server in record.servers and registry.lives(record)]


def around(home: Home) -> list[ClientRecord]:
    """The clients in whose shell the caller may be, with the most recently active first.

    They all have one process: the nearest of the caller's ancestors that is a client. A sandbox hides the
    ancestors, and then the variables that the client gives its shell decide.
    """
    registry = read(home)
    present = [record for record in reversed(registry.records) if not record.ended]
    if not present:
        return []
    caller = home.caller
    conversations = {caller.variable(name) for name in _CONVERSATION_VARIABLES}
    by_conversation = [record for record in present if record.conversation in conversations]

    def in_process(process: Process | None) -> list[ClientRecord]:
        return [record for record in present if record.process == process and registry.lives(record)]

    client_processes = {record.process for record in present}
    for ancestor in processes.ancestors(caller):
        found = in_process(ancestor) if ancestor in client_processes else []
        if any(record.shares_process for record in found):
            return by_conversation
        if found:
            return found
    return by_conversation or in_process(processes.named_by_claude(caller))
