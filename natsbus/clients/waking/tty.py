"""Asking other programs about a client's terminal. These calls block."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from natsbus.home import programs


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
        return programs.output_of(command, variables, timeout_sec=5).strip()
    except programs.ProgramFailed:
        return None
