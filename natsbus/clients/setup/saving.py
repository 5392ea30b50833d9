"""Writing a client's file so that its links, its mode and its content survive, even a crash."""

import os
import shlex
from pathlib import Path

from natsbus.core.errors import Refused
from natsbus.home.folder import sync, write_file


def is_linked(path: Path) -> bool:
    """Whether the file has another name, as it does in somebody's dotfiles."""
    return path.is_symlink() or _has_hard_link(path)


def _has_hard_link(path: Path) -> bool:
    return path.exists() and path.stat().st_nlink > 1


def save(path: Path, content: bytes, mode: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if not _has_hard_link(path):
        write_file(path, content, mode)
        path.chmod(mode)  # The umask may have narrowed it.
        return

    # A new file would break the link, so this one is overwritten. Until that is done, a copy holds its content.
    before = path.read_bytes()
    write_file(_safety_copy(path), before)
    try:
        path.chmod(mode)
        _overwrite(path, content)
    except OSError:
        _overwrite(path, before)
        _safety_copy(path).unlink()
        raise
    _safety_copy(path).unlink()


def _overwrite(path: Path, content: bytes) -> None:
    with path.open("r+b") as file:
        file.write(content)
        file.truncate()
        file.flush()
        sync(file.fileno())


def _safety_copy(path: Path) -> Path:
    return path.with_name(f"{path.name}.before-natsbus")


def require_whole(path: Path) -> None:
    """Refuse a file that a crash may have left half written. It could still parse, and its copy would be lost."""
    copy = _safety_copy(path)
    if os.path.lexists(copy):
        repair = f"{shlex.join(['cp', str(copy), str(path)])} && rm {shlex.quote(str(copy))}"
        raise Refused(f"an earlier setup was cut short while writing it, and `{repair}` puts it back as it was")
