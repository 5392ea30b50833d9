"""The pid files that allow only one listener for each client and each pane."""

from typing import TYPE_CHECKING

from natsbus.home.detached import own_module, start_detached
from natsbus.home.folder import Home
from natsbus.home.pidfile import PidFile
from natsbus.model.ids import digest

if TYPE_CHECKING:
    from natsbus.clients.waking.pane import Pane

GRACE_SEC = 0.3
"""How long a hook waits for a listener that it has told to end."""


def tmux_waker(pane: "Pane | None") -> str:
    return f"tmux.{digest(str(pane), 12)}"


def queue_waker(client_pid: int) -> str:
    return f"queue.{client_pid}"


def stop(home: Home, name: str) -> None:
    listener_file(home, name).stop(GRACE_SEC)


def listener_file(home: Home, name: str) -> PidFile:
    home.create()
    folder = home.node_dir / "listeners"
    folder.mkdir(exist_ok=True)
    return PidFile(folder / f"{name}.pid")


def start_once(home: Home, name: str, module: str, *arguments: object) -> None:
    """Run a module in a detached process, unless the one of this name still lives."""
    file = listener_file(home, name)
    if file.pid():
        return
    lock = file.acquire()
    if not lock:
        return
    # The process inherits the lock, so a prompt can stop one that has not finished starting.
    with lock, (home.node_dir / "wakers.log").open("a") as log:
        start_detached(own_module(module, *arguments), home.caller.variables, output=log, lock=lock)
