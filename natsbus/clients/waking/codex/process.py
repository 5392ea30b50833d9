"""Codex's processes. A hook asks what kind its own is, so only the census imports psutil."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from natsbus.clients.waking import pidfiles
from natsbus.clients.waking.process import terminal_of
from natsbus.home import processes
from natsbus.home.folder import Home
from natsbus.model.client_registry import Process

_NO_CONVERSATION = {"app-server", "exec-server", "exec", "e", "review", "queue", "mcp", "login", "sandbox", "doctor"}
_TYPED_SEC = 12
"""Linux notes the time of a terminal's input only once in 8 seconds."""


class Terminal(NamedTuple):
    pid: int
    folder: str
    resumes: bool = False
    """Whether it was started with `codex resume`."""
    just_typed: bool = False


def is_daemon(process: Process) -> bool:
    """Whether it is the server that terminals share. An editor's own server does not listen on a socket."""
    words = processes.command_line(process.pid)
    return "app-server" in words and "unix://" in words


def is_interactive(process: Process) -> bool:
    """Whether it is a Codex that shows a conversation in a terminal."""
    words = processes.command_line(process.pid)
    return processes.app_of(process) == "codex" and not _NO_CONVERSATION & set(words)


def attend(home: Home, daemon: Process) -> None:
    """Start the daemon's attendant, unless it has one."""
    pidfiles.start_once(home, f"codex.{daemon.pid}", "natsbus.clients.hooks.attendant", home.path, *daemon)


def terminals() -> Iterator[Terminal]:
    """The user's Codex terminals that may be connected to a daemon."""
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.name() != "codex" or process.uids().real != os.getuid():
                continue
            words = process.cmdline()
            if (_NO_CONVERSATION | {"--no-daemon", "--remote"}) & set(words):
                continue
            device = terminal_of(process.pid)
            if not device:
                continue
            folder = os.path.realpath(Path(process.cwd(), _chosen_folder(words)))
            just_typed = time.time() - device.stat().st_atime < _TYPED_SEC
            yield Terminal(process.pid, folder, "resume" in words, just_typed)


def _chosen_folder(words: list[str]) -> str:
    for word, following in zip(words, [*words[1:], ""], strict=True):
        if word in ("-C", "--cd"):
            return following
        if word.startswith("--cd="):
            return word.removeprefix("--cd=")
    return ""
