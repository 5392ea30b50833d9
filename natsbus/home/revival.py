"""Starting a node again that has died. One that was stopped leaves no pid behind, and stays down."""

import time
from contextlib import suppress

from natsbus.home.folder import Home

_PAUSE_SEC = 10
"""A start that fails is not tried by every call that follows."""


def has_died(home: Home) -> bool:
    return home.node.recorded() is not None and not home.node.held()


def revive(home: Home) -> None:
    """The caller does not wait for the node, since mail flows without it."""
    stamp = home.node_dir / "revived"
    with suppress(OSError):  # A sandbox may forbid all of this.
        dead_pid = str(home.node.recorded())
        if not (has_died(home) and _would_start_the_same(home)):
            return
        if stamp.exists() and stamp.read_text() == dead_pid and time.time() - stamp.stat().st_mtime < _PAUSE_SEC:
            return
        stamp.write_text(dead_pid)

        from natsbus.home.programs import own_module, start_detached  # Only now, since every hook imports this file.

        variables = home.caller.child_variables(NATSBUS_HOME=str(home.path))
        start_detached(own_module("natsbus", "up", "--if-dead"), variables)


def _would_start_the_same(home: Home) -> bool:
    """A node takes its server from the caller's variables, which need not be those that the dead one had."""
    chosen = home.caller.variable("NATSBUS_URL")
    if chosen and not (home.path / "store").exists():
        return chosen == home.url_file.read_text().strip()
    return home.runs_server
