"""The program in a worker's new window. It waits until `spawn` has ended, and then becomes the client.

The client's folder, arguments and environment come in a file. So tmux, which parses some characters in its own
arguments, sees none of them, and the client inherits nothing from whoever started the tmux server.
It runs as a script, with only the standard library.
"""

import fcntl
import json
import os
import signal
import sys
from pathlib import Path

_OF_THE_PANE = ("TMUX", "TMUX_PANE", "TERM", "TERM_PROGRAM", "TERM_PROGRAM_VERSION")


def main(lock_file: Path, start_file: Path) -> None:
    try:
        with lock_file.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)  # noqa: TID251
        start = json.loads(start_file.read_bytes())
    except FileNotFoundError:
        sys.exit("natsbus: `natsbus spawn` was cut short, so no client was started.")
    start_file.unlink()  # The variables may hold keys.

    own = os.environ  # noqa: TID251
    variables = start["variables"] | {name: own[name] for name in _OF_THE_PANE if name in own}
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the client would inherit that.
        signal.signal(number, signal.SIG_DFL)
    program = start["command"][0]
    try:
        os.chdir(start["folder"])
        os.execve(program, start["command"], variables)
    except OSError as error:
        sys.exit(f"natsbus: cannot start {program} in {start['folder']}: {error.strerror}.")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
