"""What transfers keep in the home: the part of a bundle that has come, and answers that need not be asked again."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

from natsbus.core import ids
from natsbus.core.errors import Unreachable
from natsbus.home.folder import Home, read_text, write_file
from natsbus.home.locks import try_lock

_POLL_SEC = 0.02


def _path(home: Home, kind: str, key: object) -> Path:
    return home.path / "transfers" / f"{kind}-{ids.digest(ascii(key), 20)}"


@asynccontextmanager
async def folder_for(home: Home, key: object) -> AsyncIterator[Path]:
    """A folder that one process has at a time. It is removed, unless the transfer is cut and may be resumed."""
    folder = _path(home, "part", key)
    while (held := _hold(folder)) is None:
        await asyncio.sleep(_POLL_SEC)
    with held:
        is_cut = False
        try:
            yield folder
        except (Unreachable, asyncio.CancelledError):
            is_cut = any(folder.iterdir())
            raise
        finally:
            if not is_cut:
                shutil.rmtree(folder, ignore_errors=True)


def _hold(folder: Path) -> ExitStack | None:
    """Whoever held it before may have removed it meanwhile."""
    with ExitStack() as stack, suppress(FileNotFoundError, FileExistsError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        if try_lock(descriptor) and os.path.samestat(os.fstat(descriptor), folder.stat()):
            return stack.pop_all()
    return None


def recall(home: Home, key: object) -> str | None:
    return read_text(_path(home, "answer", key))


def remember(home: Home, key: object, answer: str) -> None:
    """The host that gave the answer may be away when it is needed."""
    write_file(_path(home, "answer", key), answer)


def remove_old(home: Home, parts_before: float, answers_before: float) -> None:
    for file in home.path.glob("transfers/answer-*"):
        if file.stat().st_mtime < answers_before:
            file.unlink()
    for folder in home.path.glob("transfers/part-*"):
        if held := _hold(folder):
            with held:
                if all(file.stat().st_mtime < parts_before for file in folder.iterdir()):
                    shutil.rmtree(folder, ignore_errors=True)
