"""`natsbus ui`."""

import sys
import webbrowser
from typing import Annotated

import typer

from natsbus.cli.common import Json
from natsbus.cli.output import print_json, remark, say
from natsbus.core.errors import Unreachable
from natsbus.home.folder import Home
from natsbus.home.surroundings import own_home
from natsbus.node.files import NodeFiles
from natsbus.web import access


def ui(
    open_: Annotated[bool, typer.Option("--open/--no-open", help="Open a browser, or only print the link.")] = True,
    as_json: Json = False,
) -> None:
    """Open the live page: traffic, waits, jobs and search, and a way to step in."""
    home = own_home()
    if not NodeFiles(home).is_ready():
        raise Unreachable(f"The node of {home.path} serves the page, and is not running. Start it with `natsbus up`.")
    if as_json:
        print_json({"url": access.link(home)})
    else:
        show_page(home, open_)


def show_page(home: Home, open_: bool = True) -> None:
    say(access.link(home))
    remark(f"The link lets one browser in, within {access.CODE_SEC // 60} minutes.")
    if open_ and _has_browser(home):
        webbrowser.open(access.link(home))  # a second link, so that the printed one stays unused


def _has_browser(home: Home) -> bool:
    """With no display, `webbrowser` would start a text browser in this terminal."""
    variables = home.caller.variables
    return sys.platform == "darwin" or any(variables.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))
