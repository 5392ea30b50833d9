"""The process that has imported everything, and forks for each warm start: see `tests/warm`.

It never starts a thread or an event loop, which is what makes forking it safe.
"""

import gc
import marshal
import multiprocessing
import os
import pkgutil
import socket
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from importlib import import_module
from multiprocessing.connection import wait
from pathlib import Path

FORK = multiprocessing.get_context("fork")
MAC = Path(__file__).parents[1] / "mac/site/sitecustomize.py"

# Libraries import these at their first use. One that has moved costs only time.
LATE_IMPORTS = [
    "anyio._backends._asyncio",
    "fastmcp.server.context",
    "key_value.aio.adapters.pydantic",
    "key_value.aio.stores.memory",
    "rich.table",
    "typer._adapters",
    "uvicorn.protocols.http.h11_impl",
]


def import_package(name):
    for module in pkgutil.walk_packages(import_module(name).__path__, f"{name}."):
        import_module(module.name)


def import_everything():
    import_package("natsbus")
    for name in LATE_IMPORTS:
        with suppress(ImportError):
            import_module(name)
    import_module("apprise.plugins").N_MGR.load_modules()


def import_release(source, listener):
    """Few tests need an older release, so this waits for the first. None uses its MCP tools."""
    if sys.stdin in wait([listener, sys.stdin]):
        sys.exit()
    sys.path.insert(0, source)
    import_package("natsbus.cli")
    import_module("natsbus.node.node")


def serve(listener):
    """Fork a supervisor for each stand-in, until standard input closes because pytest has ended."""
    while sys.stdin not in wait([listener, sys.stdin]):
        stand_in, _ = listener.accept()
        with stand_in:
            FORK.Process(target=supervise, args=(stand_in, listener)).start()


def supervise(stand_in, listener):
    """Tell the stand-in the command's process id, and later its exit code. If the stand-in is killed, so is it."""
    listener.close()
    _, descriptors, _, _ = socket.recv_fds(stand_in, 1, 4)  # the three standard streams, and the folder
    os.dup2(descriptors[2], 2)  # a node that is left running must not hold pytest's output open
    with stand_in.makefile("rb") as request:
        arguments, surroundings = marshal.load(request)

    def run():
        stand_in.close()
        take_surroundings(descriptors, **surroundings)
        program = import_module("natsbus.__main__")
        sys.argv = [program.__file__, *arguments]
        sys.orig_argv = [sys.executable, "-m", "natsbus", *arguments]
        if "NATSBUS_TEST_MAC" in os.environ:
            exec(MAC.read_text(), {"__name__": "mac"})
        program.main()

    command = FORK.Process(target=run)
    command.start()
    try:
        stand_in.sendall(f"{command.pid}\n".encode())
        if command.sentinel in wait([command.sentinel, stand_in]):
            command.join()
            stand_in.sendall(f"{command.exitcode}\n".encode())
    finally:
        command.kill()


def take_surroundings(descriptors, variables, umask, encoding, errors):
    """Make this process look as if it had been started where the stand-in was."""
    *streams, folder = descriptors
    os.setsid()
    os.umask(umask)
    os.fchdir(folder)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    for descriptor in descriptors:
        os.close(descriptor)
    os.environ.clear()
    os.environ.update(variables)
    # The standard library remembers what it once read from the variables.
    time.tzset()
    tempfile.tempdir = None
    # Python chooses how to buffer a stream as it opens it, by whether it is a terminal.
    reopen = partial(open, encoding=encoding, closefd=False)
    sys.stdin = reopen(0, errors=errors)
    sys.stdout = reopen(1, "w", errors=errors)
    sys.stderr = reopen(2, "w", errors="backslashreplace", buffering=1)


if __name__ == "__main__":
    descriptor, *release = sys.argv[1:]
    listening = socket.socket(fileno=int(descriptor))
    gc.disable()
    if release:
        import_release(*release, listening)
    else:
        import_everything()
    gc.freeze()  # a collection in a child would otherwise copy every page
    gc.enable()
    serve(listening)
    os._exit(0)  # an ordinary exit would wait for any node that a test left running
