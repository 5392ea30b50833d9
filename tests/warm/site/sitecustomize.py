"""Python runs this file as it starts. It hands `python -m natsbus` to the warm parent: see `tests/warm`."""

import os
import sys


def natsbus_arguments():
    """What follows `python [-P] -m natsbus`, or None if this process is something else."""
    for start in (["-m", "natsbus"], ["-P", "-m", "natsbus"]):
        if sys.orig_argv[1 : len(start) + 1] == start:
            return sys.orig_argv[len(start) + 1 :]
    return None


def looks_at_its_parent(arguments):
    """Some hooks find their client among their ancestors, which a forked process does not share."""
    return "hook" in arguments and any(word in arguments for word in ("listen", "session-end", "--tmux"))


def node_would_run(arguments):
    """A thin client starts faster than a fork does, and a relay's pid is what tests look for."""
    if os.environ.get("NATSBUS_DIRECT") or not arguments or arguments == ["node"]:
        return False
    if arguments[0] == "mcp":
        return "chat" not in " ".join(arguments)  # The chat tools go without the relay.
    try:
        from natsbus.ipc.call import COMMANDS
    except ImportError:  # It is an older release.
        return False
    if {"--help", "--context-file", "--exec"} & set(arguments) or (arguments[0] == "send" and "--wait" in arguments):
        return False  # The node declines these.
    listening = os.path.exists(os.environ.get("NATSBUS_HOME", "") + "/node/socket")  # noqa: PTH110
    return listening and arguments[0] in COMMANDS


def stand_in(address, arguments):
    """Importing `socket` and `signal` would take as long as the rest of this process's life."""
    import _signal
    import _socket
    import marshal

    surroundings = {
        "variables": dict(os.environ),
        "umask": os.umask(0),
        "encoding": sys.stdout.encoding,
        "errors": sys.stdout.errors,
    }
    descriptors = b"".join(one.to_bytes(4, sys.byteorder) for one in (0, 1, 2, os.open(".", os.O_RDONLY)))
    parent = _socket.socket(_socket.AF_UNIX)
    parent.connect(address)
    parent.sendmsg([b"!"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])
    parent.sendall(marshal.dumps((arguments, surroundings)))
    answers = os.fdopen(parent.fileno(), "rb")
    pid = int(answers.readline())
    for number in (_signal.SIGTERM, _signal.SIGINT, _signal.SIGHUP):
        _signal.signal(number, lambda received, _: os.kill(pid, received))
    code = int(answers.readline())
    if code < 0:  # a signal ended it
        if code != -_signal.SIGKILL:
            _signal.signal(-code, _signal.SIG_DFL)
        _signal.raise_signal(-code)
    os._exit(code)


def main():
    address = os.environ.get("NATSBUS_TEST_WARM")
    arguments = natsbus_arguments()
    if not address or arguments is None or looks_at_its_parent(arguments) or node_would_run(arguments):
        return
    try:
        stand_in(address, arguments)
    except (OSError, ValueError) as error:
        # Python would carry on after an error in this file, and run the command a second time.
        print(f"The warm start failed: {error!r}. Try `pytest --fresh`.", file=sys.stderr, flush=True)
        os._exit(70)


main()
