"""Locks on open files. A lock lasts until every copy of the file is closed, so it ends with its processes."""

import fcntl
import time
from typing import IO

_POLL_SEC = 0.005


def try_lock(file: IO[str] | int, *, shared: bool = False) -> bool:
    """Take the lock if it is free. Only this function may be called on the node's event loop."""
    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def wait_for_lock(file: IO[str] | int, timeout_sec: float) -> bool:
    """Take the lock, unless the time runs out. This blocks, so the node calls it in a thread."""
    give_up = time.monotonic() + timeout_sec
    while not try_lock(file):
        if time.monotonic() >= give_up:
            return False
        time.sleep(_POLL_SEC)
    return True
