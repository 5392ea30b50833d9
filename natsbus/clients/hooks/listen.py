"""`natsbus hook listen`. An `asyncRewake` hook that exits 2 starts a turn, with its standard error as the text."""

from typing import Any

from natsbus.clients.hooks import wording
from natsbus.clients.hooks.call import Call
from natsbus.clients.waking import rewake
from natsbus.home import processes

_WAKE = 2


async def listen(call: Call) -> int:
    """Sleep until mail should wake the client, and give the hook's exit code."""
    invocation = call.invocation
    route = call.route
    if route is None or route != call.client.route or not call.client.rewakes:
        return 0  # A headless run would wait for this process, and in tmux the waker does the waking.
    if call.prompt_follows or (route == "hook" and not _is_under_claude_code(call)):
        return 0

    async def announce(rows: list[dict[str, Any]]) -> None:
        invocation.write_error(f"{wording.wake(rows)}\n")
        await invocation.flush(earned=_WAKE)

    async with invocation.host(call.home) as host:
        listener = rewake.Rewake(
            host, call.address, call.client_process(), announce, kind=route, attempt=invocation.attempt
        )
        await invocation.until_signal(listener.listen())
    return _WAKE if listener.announced else 0


def _is_under_claude_code(call: Call) -> bool:
    """Cursor and others run the hooks in Claude Code's settings too, and would wait for this one to end."""
    caller = call.home.caller
    if "cursor_version" in call.payload:
        return False
    starter = processes.starter(caller)
    named = processes.find(call.named_pid) if call.named_pid else None
    if named is None:  # An older Claude Code does not name its process.
        return starter is not None and processes.app_of(starter) == call.client.name
    is_inherited = named != starter and named in processes.ancestors(caller)
    return not is_inherited
