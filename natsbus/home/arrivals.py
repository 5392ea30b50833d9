"""What a hook or an MCP server can find out about the client that started it."""

from natsbus.core.caller import Caller
from natsbus.core.client_registry import Arrival, Process
from natsbus.home import client_registry, processes
from natsbus.home.folder import Home

_UNKNOWN = Process(0, 0)
_ONE_CLIENT_EACH = ("claude", "gemini")
_SHARES_PROCESS = "codex"


def of_hook(caller: Caller, named_pid: int | None, conversation: str, source: str) -> Arrival | None:
    """None for a hook that names neither a process nor a conversation, as when it is run by hand."""
    if named_pid:
        process = processes.find(named_pid)
    else:
        process = processes.starter(caller) if conversation else None
    if process is None:
        return None
    # Only a conversation's very start can be another window of the same program.
    return Arrival(process, conversation=conversation, source=source, alone=bool(named_pid) or source != "startup")


def of_server(caller: Caller) -> Arrival:
    server = processes.find(caller.pid) or _UNKNOWN
    starter = processes.starter(caller) or server
    app = processes.app_of(starter)
    named = None if app else _named_elsewhere(caller)
    if named:
        return Arrival(named, server=server, alone=True)
    return Arrival(starter, app, shares_process=app == _SHARES_PROCESS, server=server, alone=app in _ONE_CLIENT_EACH)


def _named_elsewhere(caller: Caller) -> Process | None:
    """The process that CLAUDE_PID names, if it had the server started by another.

    If it is an ancestor, the variable may as well be inherited by another client, which was started in its shell.
    """
    named = processes.named_by_claude(caller)
    if named is None or named in processes.ancestors(caller):
        return None
    return named


def in_call(home: Home, server: Arrival, conversation: str) -> Arrival:
    """A server's arrival during a tool call. Only a client that shares its process is known by its conversation."""
    if not conversation or server.alone:
        return server
    record = client_registry.read(home).known(server)
    if record and record.hooked and not record.shares_process:
        return server
    return server._replace(conversation=conversation, shares_process=True)
