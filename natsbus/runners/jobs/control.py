"""Starting and stopping the dispatcher from outside."""

import json
import threading
import time

from natsbus.core.errors import BusError
from natsbus.home.folder import Home, read_text, write_file
from natsbus.home.programs import own_module, start_detached, start_failure
from natsbus.node import renewal
from natsbus.runners.jobs.files import DispatchFiles

_READY_SEC = 60
_OF_THE_NODE = ("NATSBUS_HOME", "NATSBUS_URL")


def start(home: Home) -> bool:
    """Have a dispatcher running, and return when it takes jobs. False if one was running already."""
    files = DispatchFiles(home)
    files.create()
    with home.locked("dispatch"):
        if files.dispatcher.held():
            return False
        variables = home.caller.child_variables(NATSBUS_HOME=str(home.path))
        _spawn(files, variables)
        # A dispatcher that the node starts must give its jobs the same. There may be keys among them.
        write_file(files.wanted, json.dumps(variables), 0o600)
    return True


def needs_start(home: Home) -> bool:
    """Whether none runs, or one of another installation than the node's. That one is left to finish its programs."""
    files = DispatchFiles(home)
    if not files.dispatcher.held():
        return True
    if not renewal.is_outdated(files.dispatcher) or renewal.is_outdated(home.node):
        return False
    return not any(group.held() for group in files.job_groups().values())


def resume(home: Home) -> None:
    """Start the dispatcher again if it needs that, unless `dispatch stop` has ended it."""
    files = DispatchFiles(home)
    with home.locked("dispatch"):
        remembered = read_text(files.wanted)
        if remembered and needs_start(home):
            files.dispatcher.stop()
            _spawn(files, _as_at_start(home, json.loads(remembered)))


def for_agents(home: Home) -> Home:
    """The node's home with the variables of `dispatch start`, or without a dispatcher with its own."""
    remembered = read_text(DispatchFiles(home).wanted)
    variables = _as_at_start(home, json.loads(remembered)) if remembered else home.caller.child_variables()
    return Home(home.caller._replace(variables=variables), home.path)


def _as_at_start(home: Home, remembered: dict[str, str]) -> dict[str, str]:
    """The variables that `dispatch start` had, but for this node's bus."""
    nodes = home.caller.child_variables(NATSBUS_HOME=str(home.path))
    kept = {name: value for name, value in remembered.items() if name not in _OF_THE_NODE}
    return kept | {name: nodes[name] for name in _OF_THE_NODE if name in nodes}


def _spawn(files: DispatchFiles, variables: dict[str, str]) -> None:
    command = own_module("natsbus", "dispatch", "start", "--foreground")
    start_log = files.folder / "start.log"
    files.ready.unlink(missing_ok=True)
    with start_log.open("w") as output:
        child = start_detached(command, variables, output=output)
    # The child is reaped when it ends, because a zombie would seem to hold its claims still.
    threading.Thread(target=child.wait, daemon=True).start()
    give_up = time.monotonic() + _READY_SEC
    while read_text(files.ready) != str(files.dispatcher.pid()):
        if child.returncode is not None or time.monotonic() > give_up:
            child.kill()
            cause = start_failure(start_log)
            raise BusError(cause or f"The dispatcher did not start. See {files.log}.")
        time.sleep(0.02)


def stop(home: Home, *, for_good: bool = True) -> bool:
    """Stop the dispatcher, or give False if none was running. Unless `for_good`, the next node starts it again."""
    files = DispatchFiles(home)
    if not files.folder.exists():
        return False
    with home.locked("dispatch"):
        if for_good:
            files.wanted.unlink(missing_ok=True)
        return files.dispatcher.stop()
