"""`natsbus backup` and `restore`."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from natsbus.cli.common import Json, on_host
from natsbus.cli.output import print_json, remark, say
from natsbus.core.text import counted
from natsbus.home.surroundings import own_home
from natsbus.node import backup as backups

File = Annotated[Path, typer.Argument(help="The backup. It holds this host's secrets.")]


def backup(file: File, as_json: Json = False) -> None:
    """Save mail, waits, read marks, the roster and links, while the bus runs."""
    count = on_host(lambda host: backups.backup(host, file))
    if as_json:
        print_json({"path": str(file), "messages": count})
    else:
        say(f"Saved {counted(count, 'message')} to {file}. It holds secrets: keep it private.")


def restore(file: File, as_json: Json = False) -> None:
    """Fill an empty home from a backup."""
    home = own_home()
    count = asyncio.run(backups.restore(home, file, remark))
    if as_json:
        print_json({"host": home.host(), "messages": count})
    else:
        say(f"Restored {counted(count, 'message')} of {home.host()}. With the old bus stopped, run `natsbus up`.")
