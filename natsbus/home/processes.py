"""A caller's ancestors, and the client among them.

Every hook and command asks about these. So on Linux this reads /proc itself, which takes a tenth of psutil's time
and spares its import.
"""

import os
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from natsbus.core.caller import Caller
from natsbus.core.client_registry import Process

_HAS_PROC = Path("/proc/self/stat").exists()
_SHELLS = ("sh", "dash", "bash", "zsh", "fish", "ksh")
_LAUNCHERS = ("uv", "uvx", "timeout")
_RUNTIMES = ("node", "bun")
_APPS = ("claude", "codex", "gemini", "opencode")


class _Facts(NamedTuple):
    process: Process
    parent_pid: int


def _facts(pid: int) -> _Facts | None:
    """None if the process has ended, even if its parent has yet to notice."""
    if not _HAS_PROC:
        return _facts_from_psutil(pid)
    try:
        descriptor = os.open(f"/proc/{pid}/stat", os.O_RDONLY)
        try:
            line = os.read(descriptor, 1024)
        finally:
            os.close(descriptor)
    except OSError:
        return None
    # The program's name, in brackets, may hold any character. The fields after it are those of proc(5) from the third.
    fields = line.rpartition(b")")[2].split(maxsplit=20)
    if not fields or fields[0] in (b"Z", b"X"):
        return None
    return _Facts(Process(pid, started=int(fields[19])), parent_pid=int(fields[1]))


def _facts_from_psutil(pid: int) -> _Facts | None:
    import psutil

    try:
        process = psutil.Process(pid)
        with process.oneshot():
            if process.status() == psutil.STATUS_ZOMBIE:
                return None
            # On macOS `create_time` shifts with each correction of the clock. Only this member has the system's value.
            _, started = process._ident  # type: ignore[attr-defined]
            return _Facts(Process(pid, started), process.ppid())
    except (psutil.Error, OverflowError):
        return None


def command_line(pid: int) -> list[str]:
    """Empty if it cannot be read."""
    if _HAS_PROC:
        try:
            return os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).rstrip("\0").split("\0")
        except OSError:
            return []
    import psutil

    try:
        return list(psutil.Process(pid).cmdline())
    except psutil.Error:
        return []


def find(pid: int) -> Process | None:
    facts = _facts(pid)
    return facts.process if facts else None


def named_by_claude(caller: Caller) -> Process | None:
    """The process that CLAUDE_PID names. Whatever Claude Code has started inherits that variable."""
    pid = caller.variable("CLAUDE_PID") or ""
    return find(int(pid)) if pid.isdecimal() else None


def runs(process: Process) -> bool:
    return find(process.pid) == process


def wait_for_end(processes: Collection[Process], seconds: float) -> bool:
    """Block until all have ended. False if one outlasts the time."""
    give_up = time.monotonic() + seconds
    while any(map(runs, processes)):
        if time.monotonic() > give_up:
            return False
        time.sleep(0.01)
    return True


def ancestors(caller: Caller) -> Iterator[Process]:
    """The caller's parent, then that one's parent, and so on."""
    facts = _facts(caller.parent_pid)
    while facts:
        yield facts.process
        facts = _facts(facts.parent_pid) if facts.parent_pid > 1 else None


def starter(caller: Caller) -> Process | None:
    """The program that started a hook or a server, beyond any shell or launcher that it used for that."""
    for process in ancestors(caller):
        if not _only_passes_on(command_line(process.pid)):
            return process
    return None


def is_shell(process: Process) -> bool:
    words = command_line(process.pid)
    return bool(words) and Path(words[0]).name.lstrip("-") in _SHELLS  # A login shell's name begins with a dash.


def _only_passes_on(words: list[str]) -> bool:
    if not words:
        return False
    program = Path(words[0]).name
    if program in _SHELLS:
        # A shell with neither a command nor a script is a person's. Beyond it lies a terminal, which is no client.
        return any(not word.startswith("-") for word in words[1:])
    return program in _LAUNCHERS


def app_of(process: Process) -> str:
    """The agent client that a process is, by its program's name. It is empty for any other program."""
    words = [Path(word).name for word in command_line(process.pid) if not word.startswith("-")]
    if words and words[0] in _RUNTIMES:
        words = words[1:]
    if not words:
        return ""
    program = words[0].lstrip(".").partition(".")[0]
    return program if program in _APPS else ""
