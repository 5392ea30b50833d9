"""Disk room. New mail stops while there is still some, so that reading and closing can go on."""

import os

from natsbus.core.errors import StoreFull
from natsbus.home.folder import Home

_MB = 1024 * 1024
_DEFAULT_RESERVE = 256 * _MB
LAST_BYTES = _MB // 4
"""With less than this free, nothing at all is written."""


def _disk(home: Home) -> os.statvfs_result:
    """The disk that the home is on, or will be on once it is created."""
    try:
        return os.statvfs(home.path)
    except FileNotFoundError:
        existing = next(folder for folder in home.path.parents if folder.exists())
        return os.statvfs(existing)


def room(home: Home) -> int:
    """Bytes that new mail may still take. It is negative when the reserve has been eaten into."""
    disk = _disk(home)
    free_bytes = disk.f_bavail * disk.f_frsize
    return free_bytes - (home.settings.min_free_mb * _MB or _default_reserve(disk))


def _default_reserve(disk: os.statvfs_result) -> int:
    disk_size = disk.f_blocks * disk.f_frsize
    return min(_DEFAULT_RESERVE, disk_size // 4)


def nearly_full(home: Home) -> bool:
    """Whether the room for new mail is down to 256 MB, or to a quarter of a smaller disk."""
    return home.runs_server and room(home) < _default_reserve(_disk(home))


def require_room(home: Home, size: int) -> None:
    """Refuse new mail of `size` bytes if it would eat into the reserve."""
    lacking = size - room(home)
    if lacking > 0:
        raise StoreFull(
            f"The store is full, so nothing was sent. Free {lacking // _MB + 1} MB on the disk of {home.path}, "
            "or lower retention_days in config.toml. Reading and closing still work."
        )


def free(home: Home) -> int:
    """Bytes that are free on the home's disk, the reserve included."""
    disk = _disk(home)
    return disk.f_bavail * disk.f_frsize


def require_any_room(home: Home) -> None:
    """Refuse any write when the disk is all but full.

    A write that fails on disk gets no answer, and stops its stream until the server restarts.
    """
    if home.runs_server and free(home) < LAST_BYTES:
        raise StoreFull(f"The disk of {home.path} is full, so nothing was stored. Free some space.")
