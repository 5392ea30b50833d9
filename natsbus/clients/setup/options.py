"""What the user asks of `setup`: for which project, with which tools, and over which transport."""

from pathlib import Path
from typing import NamedTuple

from natsbus.home import checkouts
from natsbus.home.folder import Home
from natsbus.home.identity import rule_for, ruled_folder
from natsbus.home.programs import own_module
from natsbus.node.control import DEFAULT_PORTS
from natsbus.node.files import NodeFiles


class Endpoint(NamedTuple):
    url: str
    token: str


class Options(NamedTuple):
    home: Home
    project: Path | None
    """None stands for every project of the user."""
    tools: str = "bus"
    address: str | None = None
    http: Endpoint | None = None
    tmux: bool | None = None
    """With None, the tmux route is on for a client that has no better route, and types only into an empty input."""
    allow: bool = True
    """Whether natsbus's tools run without a permission prompt."""
    script: Path | None = None
    """The absolute path of the `natsbus` script, if that is how natsbus was started."""
    worker: bool = False
    """Whether the hooks are those of a spawned client, which take the place of any that `setup` wrote."""

    @property
    def program(self) -> list[str]:
        """The command that runs this natsbus. It is absolute, since a client on a desktop has another PATH."""
        if self.script:
            return [str(self.script)]
        return own_module("natsbus")

    @property
    def moved_home(self) -> str | None:
        """The home's path, unless it is the default and needs no mention."""
        if self.home.path == self.home.caller.user_folder / ".natsbus":
            return None
        return str(self.home.path)


def project_folder(home: Home) -> Path:
    """The working directory's git root, or a folder inside it that the roster names."""
    caller = home.caller
    here = caller.working_folder
    root = checkouts.root_of(here) or here
    rule = rule_for(caller, home.roster().rules, here)
    if rule:
        named = ruled_folder(caller, rule, here)
        if len(named.parts) > len(root.parts):
            return named
    return root


def is_user_folder(home: Home, folder: Path) -> bool:
    """A client's files in the user's own folder are its global ones, so that folder is no project."""
    return folder == home.caller.user_folder.resolve()


def http_endpoint(home: Home, *, dry_run: bool) -> Endpoint:
    """Where the node serves the chat tools. A dry run makes no token for a node that has never been started."""
    port = home.settings.http_port
    url = f"http://127.0.0.1:{port or DEFAULT_PORTS['http_port']}/mcp"
    if dry_run and not port:
        return Endpoint(url, "TOKEN")
    return Endpoint(url, NodeFiles(home).http_token())
