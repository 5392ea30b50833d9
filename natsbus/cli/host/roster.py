"""The roster commands. They work with the bus down."""

from pathlib import Path
from typing import Annotated

import typer

from natsbus.cli.common import As, Json
from natsbus.cli.output import print_json, say
from natsbus.home import projects as registry
from natsbus.home.identity import identify
from natsbus.home.links import read_links
from natsbus.home.surroundings import own_home

Name = Annotated[str, typer.Argument(help="The project's name on the bus.")]


def register(name: Name, path: Annotated[Path, typer.Argument(help="Its folder.")], as_json: Json = False) -> None:
    """Make a folder a project, whose sessions answer to that name."""
    rule = registry.register(own_home(), name, path)
    if as_json:
        print_json({"name": rule.agent, "path": rule.pattern})
    else:
        say(f"registered {rule.agent} at {rule.pattern}")


def unregister(name: Name, as_json: Json = False) -> None:
    """Remove a project's folders from the roster. Its mail stays."""
    agent = registry.unregister(own_home(), name)
    if as_json:
        print_json({"name": agent})
    else:
        say(f"unregistered {agent}")


def whoami(as_: As = None, as_json: Json = False) -> None:
    """Show this folder's address, and the rule that chose it."""
    home = own_home()
    identity = identify(home, as_)
    links = read_links(home)
    shown_host = links.host if links.leaf else ""  # a hub's sessions go by their short addresses
    address = str(identity.address._replace(host=shown_host))
    if as_json:
        fields: dict[str, object] = {"address": address, "rule": identity.rule, "host": home.host()}
        if identity.workspace:
            fields["workspace"] = str(identity.workspace)
        print_json(fields)
    else:
        say(f"{address}\t({identity.rule})")
