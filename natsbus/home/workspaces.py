"""Which folder has which name. A workspace keeps the name that it first got, even when it is moved or renamed.

`workspaces/<agent>/<slug>` holds the folder's path, and `.<slug>.json` beside it says how to know the folder again.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from natsbus.core import ids, records
from natsbus.core.address import EXTERNAL, MAX_NAME, Address, fold
from natsbus.home import client_registry, programs
from natsbus.home.folder import Home, write_file

_SUFFIX_ROOM = 6
_STAT_VARIABLES = {"PATH": os.defpath, "LC_ALL": "C"}


class Traits(NamedTuple):
    inode: int = 0
    born: str = ""
    """When the folder was made, if its file system says. A new folder often gets the inode of a deleted one."""
    names_agent: bool = False
    """Whether the agent was named after this workspace."""


class Workspace(NamedTuple):
    """The record of one session's folder."""

    file: Path
    folder: Path

    @classmethod
    def read(cls, file: Path) -> "Workspace":
        return cls(file, Path(os.fsdecode(file.read_bytes())))

    @property
    def address(self) -> Address:
        return Address(self.file.parent.name, self.file.name)

    @property
    def gone(self) -> bool:
        return not os.path.exists(self.folder)  # noqa: PTH110 (It does not raise for a folder that is out of reach.)

    @property
    def traits_file(self) -> Path:
        return self.file.with_name(f".{self.file.name}.json")

    def traits(self) -> Traits:
        try:
            return records.load(Traits, json.loads(self.traits_file.read_bytes()))
        except (OSError, ValueError):  # Noting them may have failed.
            return Traits()

    def names_agent(self) -> bool:
        return self.address.agent == _plain_agent(self.folder) or self.traits().names_agent

    def is_at(self, folder: Path) -> bool:
        try:
            return self.folder == folder or self.folder.samefile(folder)
        except OSError:
            return False

    def has_moved_to(self, folder: Path) -> bool:
        """Whether the recorded folder is gone, and this is that very folder under another path."""
        if not self.gone:
            return False
        traits = self.traits()
        return bool(traits.born) and traits.inode == _inode(folder) and traits.born == _birth(folder)


def recorded(home: Home, agent: str = "*") -> list[Workspace]:
    return [Workspace.read(file) for file in sorted(home.path.glob(f"workspaces/{agent}/[!.]*"))]


def exists(home: Home, address: Address) -> bool:
    """Whether the address is some workspace's first."""
    return (home.path / "workspaces" / address.agent / address.slug).exists()


def is_recorded(home: Home, agent: str, folder: Path) -> bool:
    return bool(_usual_record(home, agent, folder) or _find(recorded(home, agent), folder))


def agent_named_after(home: Home, folder: Path) -> str:
    """The agent of a workspace that no rule covers."""
    plain = _plain_agent(folder)
    if _usual_record(home, plain, folder):
        return plain
    namers = [workspace for workspace in recorded(home) if workspace.names_agent()]
    known = _find(namers, folder)
    if known:
        return known.address.agent
    if folder.name.isascii():
        return plain
    for workspace in namers:
        if workspace.folder.name == folder.name:  # Another checkout of the same project belongs to the same agent.
            return workspace.address.agent
    return _not_external(_readable_name(folder)) or plain


def slug_of(home: Home, agent: str, folder: Path, *, names_agent: bool) -> str:
    """The session of a workspace. A new one gets its folder's name, with a number if the agent has that already."""
    workspace = _usual_record(home, agent, folder) or _find(recorded(home, agent), folder)
    if workspace is None or not workspace.is_at(folder):
        with home.locked("workspaces"):
            workspace = _record(home, agent, folder, names_agent)
    with suppress(OSError):  # Without its traits a workspace still has its name, until it is moved.
        _note_traits(workspace, folder, names_agent)
    return workspace.address.slug


def _usual_record(home: Home, agent: str, folder: Path) -> Workspace | None:
    """The workspace's record, if it is under the folder's own name. That spares most calls a look at the others."""
    file = home.path / "workspaces" / agent / (fold(folder.name) or "workspace")
    if not file.exists():
        return None
    workspace = Workspace.read(file)
    return workspace if workspace.is_at(folder) else None


def _find(workspaces: list[Workspace], folder: Path) -> Workspace | None:
    for is_it in (Workspace.is_at, Workspace.has_moved_to):
        for workspace in workspaces:
            if is_it(workspace, folder):
                return workspace
    return None


def _record(home: Home, agent: str, folder: Path, names_agent: bool) -> Workspace:
    """Record a workspace that is new or has moved. Another process may have done so while this one waited."""
    known = _find(recorded(home, agent), folder)
    file = known.file if known else _free_file(home, agent, folder)
    workspace = Workspace(file, folder)
    # The traits come first, so that no record is ever seen without the word that it named its agent.
    _note_traits(workspace, folder, names_agent)
    write_file(file, os.fsencode(folder))
    return workspace


def _free_file(home: Home, agent: str, folder: Path) -> Path:
    slug = _readable_name(folder) or "workspace"
    stem = slug[: MAX_NAME - _SUFFIX_ROOM].rstrip("-")
    file = home.path / "workspaces" / agent / slug
    # A folder called `shop-b` must not get the address of the second client in `shop`.
    of_later_clients = {
        record.address for record in client_registry.read(home).records if record.address != record.first
    }
    number = 1
    while file.exists() or f"{agent}/{file.name}" in of_later_clients:
        number += 1
        file = file.with_name(f"{stem}-{number}")
    return file


def _note_traits(workspace: Workspace, folder: Path, names_agent: bool) -> None:
    before = workspace.traits()
    inode = _inode(folder)
    names_agent = names_agent or before.names_agent
    if (inode, names_agent) != (before.inode, before.names_agent):
        traits = Traits(inode, _birth(folder), names_agent)
        write_file(workspace.traits_file, json.dumps(records.dump(traits)))


def _readable_name(folder: Path) -> str:
    """The folder's name in Latin letters, as a name on the bus. It is empty if nothing is left of it."""
    if folder.name.isascii():
        return fold(folder.name)
    from anyascii import anyascii

    return fold(anyascii(folder.name))


def _plain_agent(folder: Path) -> str:
    """The agent's name with every other character than a-z and 0-9 left out."""
    return _not_external(fold(folder.name)) or f"workspace-{ids.digest(folder.name, 4)}"


def _not_external(agent: str) -> str:
    return f"{agent}-project" if agent == EXTERNAL.agent else agent


def _inode(folder: Path) -> int:
    try:
        return folder.stat().st_ino
    except OSError:
        return 0


def _birth(folder: Path) -> str:
    """When a folder was made, or nothing if that is unknown. On Linux, Python cannot tell, and `stat` can."""
    try:
        born = getattr(folder.stat(), "st_birthtime", None)
        if born is None:
            born = programs.output_of(["stat", "-c", "%.9W", folder], _STAT_VARIABLES, timeout_sec=10)
        return str(float(born) or "")
    except (OSError, ValueError, programs.ProgramFailed):
        return ""
