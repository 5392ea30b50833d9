"""The variables of a program in a worktree. With one that leads to the live checkout, a test tests that."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from natsbus.core.caller import VARIABLES, Tells
from natsbus.home import checkouts
from natsbus.home.runs import Worktree

_ACTIVE_ENVIRONMENTS = ("VIRTUAL_ENV", "CONDA_PREFIX")
_IMPORT_HOOKS = ("*.pth", "*.egg-link", "__editable__*.py")


def inside(worktree: Worktree | None, variables: Mapping[str, str]) -> dict[str, str]:
    """Each path in the live checkout becomes its counterpart in the worktree.

    So does an environment elsewhere that imports the live checkout: the worktree's `.venv` takes its place.
    """
    if worktree is None:
        return dict(variables)
    root = Path(worktree.root)
    live = _live_checkouts(worktree, Path(variables.get("HOME", "/")))
    moves = dict.fromkeys(_importing_environments(variables, live), worktree.folder / ".venv")
    moves |= dict.fromkeys(live, root)
    moved = {}
    for name, value in variables.items():
        finds_the_bus = VARIABLES.get(name) is Tells.BUS
        parts = [_moved(part, {root: root} | moves) for part in value.split(os.pathsep)]
        moved[name] = value if finds_the_bus else os.pathsep.join(parts)
    for name in _ACTIVE_ENVIRONMENTS:
        if moved.get(name) != variables.get(name) and not Path(moved[name]).is_dir():
            del moved[name]
    return moved


def _live_checkouts(worktree: Worktree, user_folder: Path) -> list[Path]:
    """A repository that holds the user's whole folder also holds their programs and settings, which have to stay."""
    source = Path(worktree.source or Path(worktree.repository).parent)
    folders = filter(None, (source, checkouts.origin_of(source)))
    return [folder for folder in folders if not Path(os.path.realpath(user_folder)).is_relative_to(folder)]


def _importing_environments(variables: Mapping[str, str], live: list[Path]) -> list[Path]:
    prefixes = [Path(folder).parent for folder in variables.get("PATH", "").split(os.pathsep)]
    prefixes += [Path(variables[name]) for name in _ACTIVE_ENVIRONMENTS if name in variables]
    outside = [one for one in dict.fromkeys(prefixes) if one.is_absolute() and not any(map(one.is_relative_to, live))]
    return [prefix for prefix in outside if _imports(prefix, live)]


def _imports(prefix: Path, live: list[Path]) -> bool:
    """Whether a folder is a Python environment with an editable install of one of these checkouts."""
    with suppress(OSError):
        if (prefix / "pyvenv.cfg").exists() or (prefix / "conda-meta").exists():
            hooks = [file for name in _IMPORT_HOOKS for file in prefix.glob(f"lib/python*/site-packages/{name}")]
            texts = [os.fsdecode(file.read_bytes()) for file in hooks]
            return any(_mention(folder).search(text) for folder in live for text in texts)
    return False


def _mention(folder: Path) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w.-]){re.escape(str(folder))}(?=[/\s'\",;]|$)")


def _moved(text: str, moves: Mapping[Path, Path]) -> str:
    """The first folder that the text names decides. A path may also lead there through a link."""
    spellings = [text, os.path.realpath(text)] if text.startswith("/") else [text]
    for spelling in spellings:
        for old, new in moves.items():
            if str(old) in spelling and _mention(old).search(spelling):
                return _mention(old).sub(str(new).replace("\\", r"\\"), spelling)
    return text
