"""Questions about a client's process. psutil is imported only when one is asked, since most hooks ask none."""

import subprocess
from contextlib import suppress
from pathlib import Path

from natsbus.model.caller import Caller

_SHELLS = ("sh", "dash", "bash", "zsh", "fish", "ksh")


def first_ancestor_beyond_shells(caller: Caller) -> int:
    """The pid of the client that started a hook. Clients run their hooks through a shell, which is passed over."""
    import psutil

    pid = caller.parent_pid
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        while process.name() in _SHELLS and process.ppid() > 1:
            pid = process.ppid()
            process = psutil.Process(pid)
    return pid


def foreground_terminal(pid: int) -> str | None:
    """The path of a process's terminal, if the process is in its foreground and so gets what is typed."""
    import psutil

    try:
        terminal = psutil.Process(pid).terminal()
    except psutil.Error:
        return None
    if terminal and _in_foreground(pid):
        return terminal
    return None


def terminal_of(pid: int) -> Path | None:
    """psutil lists the terminals once, and so a process that runs for long would miss those opened later."""
    name = output_of("ps", "-otty=", "-p", str(pid))
    if not name or name.startswith("?"):
        return None
    return Path("/dev", name)


def _in_foreground(pid: int) -> bool:
    """psutil does not know a terminal's foreground group, so this asks `ps`."""
    line = output_of("ps", "-opgid=", "-otpgid=", "-p", str(pid))
    if not line:
        return False
    own_group, foreground_group = line.split()
    return own_group == foreground_group


def output_of(*command: str) -> str | None:
    """What a short command prints, or None if it fails."""
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=5, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace").strip()


def prints_to_file(pid: int) -> bool:
    """Whether a process's standard output is an ordinary file."""
    import psutil

    try:
        return any(file.fd == 1 for file in psutil.Process(pid).open_files())
    except psutil.Error:
        return False
