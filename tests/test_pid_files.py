"""A process that holds a pid file can always be found and stopped, whenever its starter is killed."""

import signal
import sys

import psutil

from natsbus.home.pidfile import PidFile
from tests.rig import finished, line, until

DIES_AS_ITS_CHILD_STARTS = """
import os, pathlib, signal, subprocess, sys
from natsbus.home.pidfile import PidFile
from natsbus.server.binary import find_server
from natsbus.server.process import spawn
from natsbus.home.surroundings import own_home

home = own_home()
caller = home.caller
server = find_server(caller, print)
config = pathlib.Path("server.conf").absolute()
config.write_text('listen: "127.0.0.1:-1"')
start = subprocess.Popen

def start_and_die(*arguments, **options):
    print(start(*arguments, **options).pid, flush=True)
    os.kill(os.getpid(), signal.SIGKILL)

subprocess.Popen = start_and_die
spawn(server, config, PidFile(pathlib.Path(sys.argv[1])), pathlib.Path("log"), caller.variables)
"""


async def test_a_process_whose_starter_is_killed_at_once_can_be_stopped(cold):
    pid_file = PidFile(cold.cwd / "orphan.pid")
    starter = await cold.spawn("-c", DIES_AS_ITS_CHILD_STARTS, pid_file.path, program=[sys.executable])
    orphan = psutil.Process(int(await line(starter)))
    try:
        assert (await finished(starter)).returncode == -signal.SIGKILL
        assert pid_file.pid() == orphan.pid
    except AssertionError:
        orphan.kill()
        raise
    assert pid_file.stop()
    await until(lambda: not pid_file.held())


def test_a_pid_of_an_earlier_holder_is_never_taken_for_that_of_the_new_one(tmp_path):
    pid_file = PidFile(tmp_path / "server.pid")
    pid_file.write(4242)
    with pid_file.acquire():
        assert pid_file.pid() is None
