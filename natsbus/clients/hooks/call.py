"""One call of a hook: its flags, and what the client wrote to its standard input."""

import asyncio
import json
import time
from getopt import GetoptError, gnu_getopt
from pathlib import Path
from typing import Any, NamedTuple

from natsbus.clients.makes import CLIENTS, DEFAULT_CLIENT, Client
from natsbus.clients.waking.pane import Pane
from natsbus.core.address import Address
from natsbus.core.caller import Caller
from natsbus.core.client_registry import Arrival, ClientRecord
from natsbus.core.errors import Refused
from natsbus.core.terms import Terms
from natsbus.home import arrivals, client_registry, processes
from natsbus.home.client_identity import identify_client, identify_leaving
from natsbus.home.folder import Home
from natsbus.home.identity import Identity, first_folder, identify
from natsbus.ipc.input import HOOK_BYTES
from natsbus.ipc.invocation import Invocation

USAGE = """\
Usage: natsbus hook EVENT [OPTIONS]

  Answer an agent client's hook, whose JSON is on standard input.
  `natsbus setup` registers these. A hook that fails exits 0.

Events:
  session-start  Say who the session is, what is pending and what it waits for.
  prompt         Announce new mail, once.
  tool           After a tool call: announce mail that cannot wait, and warn of an edit to a reserved file.
  permission     Show the session as blocked at a permission prompt.
  stop           Hold the turn for mail that needs an answer, at most 3 times running.
  failure        Record the error of the model's API that has ended a turn, such as a usage limit.
  interrupt      Show the session as idle, after the user has cut a turn short.
  session-end    Show the session as gone.
  listen         For Claude Code and OpenCode: sleep, and exit 2 at a wake.

Options:
  --client NAME    claude (the default), codex, gemini or opencode.
  --tmux           While the session is idle, wake it by typing a fixed line into its tmux pane.
  --tmux-if-empty  The same, but only while the client shows an empty input.
  --as ADDRESS     Act as this session.
  --home FOLDER    The home, in place of NATSBUS_HOME.
  --worker         The hook is one that `natsbus spawn` gave its client, in which no other then acts."""

EVENTS = Terms("hook event", "session_start prompt tool permission stop failure interrupt session_end listen")
_CLIENTS_WITH_HOOKS = Terms("client", " ".join(name for name, client in CLIENTS.items() if client.has_hooks))
NODES_ROUTES = ("tmux", "queue")
_ID_LENGTH = 200
_PATH_LENGTH = 4096
_PLACING_SEC = 4


class Call(NamedTuple):
    event: str
    client: Client
    flags: dict[str, str]
    home: Home
    identity: Identity
    payload: dict[str, Any]
    invocation: Invocation

    @classmethod
    async def read(cls, invocation: Invocation) -> "Call | None":
        """None for the end of a conversation that its session has left behind."""
        caller = invocation.caller
        flags, words = parse_flags(invocation.arguments[1:])
        payload = _payload(await invocation.read_hook_input())
        event = EVENTS.parse(" ".join(words))
        client = CLIENTS[_CLIENTS_WITH_HOOKS.parse(flags.get("--client", DEFAULT_CLIENT.name))]
        home = Home(caller, flags.get("--home"))
        folder = first_folder(client.named_project(caller), payload.get("cwd"))
        typed = flags.get("--as")
        arrival = _arrival(client, caller, flags, payload)
        if arrival and arrival.shares_process and arrival.source == "clear":
            await _until_placed(home, arrival)
        identity: Identity | None
        if arrival is None:
            identity = await asyncio.to_thread(identify, home, typed, folder=folder)
        elif event == "session_end":
            identity = await asyncio.to_thread(identify_leaving, home, typed, arrival, folder=folder)
        else:
            identity = await asyncio.to_thread(identify_client, home, typed, arrival, folder=folder)
        if identity is None:
            return None
        return cls(event, client, flags, home, identity, payload, invocation)

    @property
    def address(self) -> Address:
        return self.identity.address

    @property
    def record(self) -> ClientRecord | None:
        return self.identity.record

    @property
    def transcript(self) -> str:
        return self.record.transcript if self.record and not self.in_subagent else ""

    @property
    def in_subagent(self) -> bool:
        return bool(self.payload.get("agent_id"))

    @property
    def ends_client(self) -> bool:
        """A clear and a change of conversation fire the end hook too, and the client goes on."""
        return self.event == "session_end" and self.payload.get("reason") not in ("clear", "resume")

    @property
    def prompt_follows(self) -> bool:
        """A worker is started with a prompt, so the mail in its greeting needs no wake."""
        return "--worker" in self.flags and self.payload.get("source") == "startup"

    @property
    def working_folder(self) -> Path | None:
        """Where the client is now, which need not be where it started."""
        return first_folder(self.payload.get("cwd")) or self.home.caller.folder

    @property
    def in_daemon(self) -> bool:
        return self.record is not None and self.client.is_daemon(self.record.process)

    @property
    def attach(self) -> str:
        """The command that shows the client's terminal, if that is in tmux."""
        pane = Pane.of(self.home.caller)
        return pane.attach if pane and not self.in_daemon else ""

    @property
    def route(self) -> str | None:
        """How mail starts a turn of this client when it is idle, if it does."""
        if self.client.is_headless(self.home.caller):
            return None  # It is never idle, and has only inherited the pane of whoever started it.
        if self.in_daemon:
            return self.client.route  # The daemon's pane is that of whichever terminal came first.
        process = self.record.process if self.record else None
        if process and _asks_for_tmux(self.flags, self.home.caller) and not processes.is_shell(process):
            return "tmux"
        return self.client.own_route(process)

    @property
    def is_woken(self) -> bool:
        """Whether its route works now. The node's routes need a node that uses the client's server."""
        route = self.route
        if route not in NODES_ROUTES:
            return route is not None
        server = client_registry.server_of(self.home.caller)
        return self.home.node.held() and client_registry.is_nodes_server(self.home, server)


def parse_flags(arguments: list[str]) -> tuple[dict[str, str], list[str]]:
    """The flags, and the other words."""
    try:
        pairs, words = gnu_getopt(arguments, "", ["client=", "tmux", "tmux-if-empty", "as=", "home=", "worker"])
    except GetoptError as error:
        raise Refused(f"{error}. See `natsbus hook --help`.") from None
    return dict(pairs), words


def _asks_for_tmux(flags: dict[str, str], caller: Caller) -> bool:
    return bool(flags.keys() & {"--tmux", "--tmux-if-empty"} and Pane.of(caller))


def _arrival(client: Client, caller: Caller, flags: dict[str, str], payload: dict[str, Any]) -> Arrival | None:
    def text(key: str, length: int = _ID_LENGTH) -> str:
        value = payload.get(key)
        return value[:length] if isinstance(value, str) else ""

    conversation = text("session_id")
    pid = client.named_pid(caller)
    if not (pid or conversation) and _asks_for_tmux(flags, caller):  # Only a client with a record can have a route.
        starter = processes.starter(caller)
        pid = starter.pid if starter else None
    arrival = arrivals.of_hook(caller, pid, conversation, text("source"))
    if arrival is None:
        return None
    shares_process = client.shares_process and bool(conversation)
    transcript = "" if payload.get("agent_id") else text("transcript_path", _PATH_LENGTH)
    return arrival._replace(app=client.name, shares_process=shares_process, transcript=transcript)


async def _until_placed(home: Home, arrival: Arrival) -> None:
    """A clear does not say whose it is. The node can tell by the terminal, so it gets a moment before a guess."""
    give_up = time.monotonic() + _PLACING_SEC
    while time.monotonic() < give_up and home.node.held():
        registry = client_registry.read(home)
        candidates = [one for one in registry.records if one.process == arrival.process and one.named and not one.ended]
        if len(candidates) < 2 or registry.find(arrival):
            return
        await asyncio.sleep(0.1)


def _payload(data: bytes) -> dict[str, Any]:
    if len(data) > HOOK_BYTES:
        raise Refused("Standard input holds over 32 MiB, which is no hook's JSON.")
    if not data.strip():
        return {}
    try:
        payload = json.loads(data)
    except (ValueError, RecursionError):
        payload = None
    if not isinstance(payload, dict):
        raise Refused("Standard input must be the client's JSON object, or empty.")
    return payload
