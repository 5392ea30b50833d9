"""This process as a caller. Only the faces and the library import this module."""

import os
from pathlib import Path

from natsbus.core.caller import Caller
from natsbus.home.folder import Home


def this_process() -> Caller:
    try:
        folder: Path | None = Path.cwd()
    except FileNotFoundError:
        folder = None
    return Caller(folder, dict(os.environ), os.getpid(), os.getppid())


def own_home(path: str | os.PathLike[str] | None = None) -> Home:
    """The home at `path`, or else the one that this process's variables name."""
    return Home(this_process(), path)
