"""Asking other programs about a client's terminal. These calls block."""

import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple


class Tty(NamedTuple):
    device: Path
    in_foreground: bool
    """Whether the process gets what is typed."""


def tty_of(pid: int, variables: Mapping[str, str]) -> Tty | None:
    """psutil knows no foreground group, and misses the terminals that were opened after its first look."""
    fields = (output_of(["ps", "-otty=", "-opgid=", "-otpgid=", "-p", str(pid)], variables) or "").split()
    if not fields or fields[0].startswith("?"):
        return None
    name, own_group, foreground_group = fields
    return Tty(Path("/dev", name), own_group == foreground_group)


def output_of(command: list[str], variables: Mapping[str, str]) -> str | None:
    """What a short command prints, or None if it fails. Its program is looked for on the PATH of `variables`."""
    try:
        done = subprocess.run(
            command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, timeout=5, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace").strip()
