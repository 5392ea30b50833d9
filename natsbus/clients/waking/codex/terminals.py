"""The user's running Codex terminals."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from natsbus.clients.makes.codex import NO_CONVERSATION
from natsbus.clients.waking.tty import tty_of

_TYPED_SEC = 12
"""Linux notes the time of a terminal's input only once in 8 seconds."""


class Terminal(NamedTuple):
    pid: int
    folder: str
    resumes: bool = False
    """Whether it was started with `codex resume`."""
    just_typed: bool = False


def terminals(variables: Mapping[str, str]) -> Iterator[Terminal]:
    """Those that may be connected to a daemon. This blocks."""
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.name() != "codex" or process.uids().real != os.getuid():
                continue
            words = process.cmdline()
            if (NO_CONVERSATION | {"--no-daemon", "--remote"}) & set(words):
                continue
            tty = tty_of(process.pid, variables)
            if not tty:
                continue
            folder = os.path.realpath(Path(process.cwd(), _chosen_folder(words)))
            just_typed = time.time() - tty.device.stat().st_atime < _TYPED_SEC
            yield Terminal(process.pid, folder, "resume" in words, just_typed)


def _chosen_folder(words: list[str]) -> str:
    for word, following in zip(words, [*words[1:], ""], strict=True):
        if word in ("-C", "--cd"):
            return following
        if word.startswith("--cd="):
            return word.removeprefix("--cd=")
    return ""
