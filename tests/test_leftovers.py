"""Ending the processes of a worker."""

import subprocess
import sys

from natsbus.home import processes
from natsbus.home.runs import WORKER, Run, Window, Worktree
from natsbus.home.surroundings import this_process
from natsbus.runners.workers import leftovers

CLIENT = """
import signal, subprocess, sys
signal.signal(signal.SIGTERM, lambda *_: sys.exit(not subprocess.Popen(["sleep", "30"])))
print(flush=True)
signal.pause()
"""


def test_a_hook_that_a_client_starts_as_it_ends_is_ended_too(tmp_path):
    worker = Run(WORKER, "shop/one", worktree=Worktree("", str(tmp_path), "", ""))
    options = {"cwd": tmp_path, "start_new_session": True, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", CLIENT], **options) as client:
        client.stdout.readline()
        leftovers.end(this_process(), worker, Window("", "", *processes.find(client.pid), ""))
    assert leftovers.working_in(this_process(), tmp_path) is None
