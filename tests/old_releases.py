"""Running the programs of released versions, from this repository's history."""

import compileall
import io
import subprocess
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from tests.warm import of_release

FIRST = "51772fb"
SECOND = "abef93f"
LAST_OF_FORMAT_1 = "cfba834"
_REPOSITORY = Path(__file__).parents[1]
_CACHE = _REPOSITORY / ".pytest_cache" / "releases"
WARM = (_CACHE / FIRST, _CACHE / SECOND)
"""The folders of the commits that `running` takes."""


def source_of(commit):
    """A folder for PYTHONPATH, with that commit's natsbus."""
    folder = _CACHE / commit
    if folder.exists():
        return folder
    archive = subprocess.run(["git", "archive", commit, "natsbus"], cwd=_REPOSITORY, capture_output=True)
    if archive.returncode:
        pytest.skip("this copy has no git history")
    _CACHE.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(dir=_CACHE))
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(draft, filter="data")
    compileall.compile_dir(draft, quiet=1)
    with suppress(OSError):  # Another worker was quicker.
        draft.rename(folder)
    return folder


def running(commit):
    """The variables under which a process that a rig starts is of that commit."""
    return of_release(source_of(commit))
