"""`natsbus service`."""

import typer

from natsbus.cli.common import Json
from natsbus.cli.output import print_json, say
from natsbus.home.folder import write_file
from natsbus.home.surroundings import own_home
from natsbus.node.login_unit import unit

commands = typer.Typer(help="Start the node at login.", no_args_is_help=True)


@commands.command()
def install(as_json: Json = False) -> None:
    """Write the launchd or systemd user unit."""
    home = own_home()
    home.create()  # The folder of the unit's log must exist before the unit starts.
    found = unit(home)
    write_file(found.path, found.text)
    if as_json:
        print_json({"path": str(found.path), "start": found.start})
    else:
        # If the service manager refuses the unit, the bus does not stay down.
        say(f"Wrote {found.path}. Hand the node over to it with:\n  natsbus down && {found.start} || natsbus up")


@commands.command()
def uninstall(as_json: Json = False) -> None:
    """Remove the unit."""
    found = unit(own_home())
    existed = found.path.exists()
    found.path.unlink(missing_ok=True)
    if as_json:
        print_json({"path": str(found.path), "removed": existed})
    elif existed:
        say(f"Removed {found.path}. If it is running: {found.stop}")
    else:
        say("No unit was installed.")
