"""Disk room. New mail stops while there is still some, so that reading and closing can go on."""

import os

from natsbus.errors import StoreFull
from natsbus.home.folder import Home

_MB = 1024 * 1024
LAST_BYTES = _MB // 4


def _disk(home: Home) -> os.statvfs_result:
    try:
        return os.statvfs(home.path)
    except FileNotFoundError:
        return os.statvfs(next(folder for folder in home.path.parents if folder.exists()))


def room(home: Home) -> int:
    """Bytes that new mail may still take. Negative when the reserve has been eaten into."""
    disk = _disk(home)
    reserve = home.settings.min_free_mb * _MB or min(256 * _MB, disk.f_blocks * disk.f_frsize // 4)
    return disk.f_bavail * disk.f_frsize - reserve


def require_room(home: Home, size: int) -> None:
    if (short := size - room(home)) > 0:
        raise StoreFull(
            f"The store is full, so nothing was sent. Free {short // _MB + 1} MB on the disk of {home.path}, "
            "or lower retention_days in config.toml. Reading and closing still work."
        )


def free(home: Home) -> int:
    disk = _disk(home)
    return disk.f_bavail * disk.f_frsize


def require_any_room(home: Home) -> None:
    """A write that fails on disk gets no answer, and stops its stream until the server restarts."""
    if home.runs_server and free(home) < LAST_BYTES:
        raise StoreFull(f"The disk of {home.path} is full, so nothing was stored. Free some space.")
