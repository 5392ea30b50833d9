"""A worker's window. These calls block."""

import shlex
import shutil
from contextlib import suppress

from natsbus.clients.waking.pane import Pane
from natsbus.core.caller import Caller
from natsbus.core.errors import Refused
from natsbus.home import processes, programs
from natsbus.home.runs import Window

_SESSION = "natsbus"
"""The tmux session for the workers of callers outside tmux."""
_SIZE = ("-x", "160", "-y", "50")
_OUTLAST_CLIENTS = ("set-option", "-t", f"={_SESSION}:", "destroy-unattached", "off")
"""It goes with the command that makes the session, or a user's setting would end that session first."""
_NEW_PANE = "#{pane_id} #{pane_pid} #{window_id} #{socket_path}"
_ANSWER_SEC = 30
_TRIES = 3


def require(caller: Caller) -> None:
    if not shutil.which("tmux", path=caller.search_path):
        raise Refused("A worker runs in a tmux window, and tmux is not on the PATH. Install it.")


def open_window(caller: Caller, name: str, command: list[str]) -> Window:
    """Run a command in a new window that does not take the focus. With several words, tmux uses no shell for it."""
    window = ["-d", "-P", "-F", _NEW_PANE, "-n", name, "--", *command]
    own = Pane.of(caller)
    session = _ask(caller, own, "#{session_id}") if own else ""
    if own and session:
        printed = _tmux(caller, "-S", own.socket, "new-window", "-t", f"{session}:", *window)
    else:
        printed = _outside(caller, window)

    pane, pid, window_id, socket = printed.split(" ", 3)
    process = processes.find(int(pid))
    with suppress(Refused):  # If the client fails, the window goes on showing why.
        _tmux(caller, "-S", socket, "set-option", "-w", "-t", pane, "remain-on-exit", "on")
    if process is None or _ask(caller, Pane(socket, pane), "#{pane_dead}") != "0":
        raise Refused("The new tmux window closed at once. Check tmux's settings, such as `exit-unattached`.")
    if session:
        attach = ["tmux", "select-window", "-t", window_id]
    else:
        attach = ["tmux", "-S", socket, "attach", "-t", f"{_SESSION}:{window_id}"]
    return Window(socket, pane, process.pid, process.started, shlex.join(attach))


def _outside(caller: Caller, window: list[str]) -> str:
    """Open the window in the user's default server. Another call may be making the session, or closing it."""
    for _ in range(_TRIES):
        with suppress(Refused):
            return _tmux(caller, "new-window", "-t", f"={_SESSION}:", *window)
        try:
            return _tmux(caller, "new-session", "-s", _SESSION, *_SIZE, *window, ";", *_OUTLAST_CLIENTS)
        except Refused as error:
            failure = error
    raise failure


def close_window(caller: Caller, window: Window) -> None:
    """It is safe to repeat."""
    # A tmux server that was started since has the same ids for other panes.
    if _ask(caller, Pane(window.socket, window.pane), "#{pane_pid}") == str(window.pid):
        with suppress(Refused):
            _tmux(caller, "-S", window.socket, "kill-pane", "-t", window.pane)


def _ask(caller: Caller, pane: Pane, fact: str) -> str:
    """Empty if the pane or its server is gone."""
    try:
        return _tmux(caller, "-S", pane.socket, "display-message", "-p", "-t", pane.id, fact)
    except Refused:
        return ""


def _tmux(caller: Caller, *arguments: str) -> str:
    # A server that this starts keeps the variables, for all its later windows.
    done = programs.run(["tmux", "-u", *arguments], caller.child_variables(), _ANSWER_SEC)
    if done.code or (done.complaint and not done.output):  # tmux exits 0 if it cannot make its socket.
        raise Refused(f"tmux failed: {done.complaint or 'it gave no reason'}. Check it with `tmux new-session -d`.")
    return done.output
