"""Python runs this file as it starts, and so does a warm start: see `tests/mac`."""

import errno
import json
import os
import runpy
import sys
import time

_STATE_FILE = os.environ["NATSBUS_TEST_MAC"]
_true_time = time.time


def state():
    with open(_STATE_FILE, "rb") as file:  # noqa: PTH123
        return json.load(file)


def deny_private_folder(event, arguments):
    if event not in ("open", "os.scandir", "os.listdir") or str(arguments[0]) == _STATE_FILE:
        return
    private = state()["private"]
    if private and f"{arguments[0]}/".startswith(f"{private}/"):
        raise PermissionError(errno.EPERM, os.strerror(errno.EPERM), str(arguments[0]))


def use_psutil_as_on_macos():
    """From 7.1, psutil there shifts a process's start by whatever the clock was corrected since its import."""
    import psutil

    from natsbus.home import processes

    processes._HAS_PROC = False
    jump_at_import = state()["jump"]
    true_start = psutil.Process.create_time
    psutil.Process.create_time = lambda process: true_start(process) + abs(state()["jump"] - jump_at_import)


if __name__ == "sitecustomize":  # This file hides that of the warm starts.
    runpy.run_path(__file__.replace("/mac/site/", "/warm/site/"))

if os.environ.get("NATSBUS_HOME") == state()["home"] and "natsbus" in " ".join(sys.orig_argv[1:4]):
    time.time = lambda: _true_time() + state()["jump"]
    if os.environ.get("NATSBUS_TEST_PSUTIL"):
        use_psutil_as_on_macos()
    if sys.orig_argv[-1] == "node":
        sys.addaudithook(deny_private_folder)
