"""Warm starts: natsbus processes that are forked with their imports already done.

The suite starts several hundred commands, nodes and MCP servers, and each would spend most of its life importing.
So one `parent` process imports everything once. When a test runs `python -m natsbus`, `site/sitecustomize.py`
passes the arguments, variables, folder and standard streams to that parent, which forks a process to run them.
The process that the test started stays as a stand-in: it passes signals on, and ends as the forked one ends.

Only the process id and the parent differ from an ordinary start. Where those matter, the start is ordinary:
for the hooks that look for their client, and for whatever `Rig.spawn` starts. So is any start with an option for
Python or with a PYTHONPATH of the test's own. `pytest --fresh` turns warm starts off.
"""

import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

SOCKET_VARIABLE = "NATSBUS_TEST_WARM"
_HERE = Path(__file__).parent
_SITE = _HERE / "site"


@contextmanager
def warm_starts(variables, releases=()):
    """Run the parents, and give the variables under which a start is warm.

    Each of the `releases`, which are folders with another natsbus, gets a parent of its own.
    """
    with tempfile.TemporaryDirectory() as folder, ExitStack() as parents:
        at_home = variables | {"HOME": folder}
        parents.enter_context(_parent(f"{folder}/socket", at_home))
        for source in releases:
            parents.enter_context(_parent(f"{folder}/{source.name}", at_home, source))
        search_path = [str(_SITE), variables.get("PYTHONPATH")]
        yield {SOCKET_VARIABLE: f"{folder}/socket", "PYTHONPATH": os.pathsep.join(filter(None, search_path))}


@contextmanager
def _parent(address, variables, *arguments):
    with socket.socket(socket.AF_UNIX) as listener:
        # Listening begins here, so a start that comes during the parent's imports waits for them.
        listener.bind(address)
        listener.listen(128)
        parent = subprocess.Popen(
            [sys.executable, "-P", _HERE / "parent.py", str(listener.fileno()), *arguments],
            env=variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    try:
        yield
    finally:
        parent.kill()
        parent.communicate()


def of_release(source):
    """The variables under which a start is of one of the `releases`, and warm if others are."""
    address = os.environ.get(SOCKET_VARIABLE)
    if not address:
        return {"PYTHONPATH": str(source)}
    return {"PYTHONPATH": f"{_SITE}{os.pathsep}{source}", SOCKET_VARIABLE: str(Path(address).with_name(source.name))}


def without_warm_starts(variables):
    return {name: value for name, value in variables.items() if name != SOCKET_VARIABLE}
