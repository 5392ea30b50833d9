"""`natsbus doctor`."""

import asyncio
from typing import Annotated

import typer

from natsbus.cli.clients.doctor_checks import SERVER, Check, examine
from natsbus.cli.common import As, Json
from natsbus.cli.output import print_json, say
from natsbus.core.errors import Unreachable
from natsbus.core.text import one_line
from natsbus.home.surroundings import own_home
from natsbus.node.files import NodeFiles
from natsbus.node.recovery import report


def doctor(
    as_: As = None,
    dismiss: Annotated[bool, typer.Option("--dismiss", help="Stop showing the notice of a damaged store.")] = False,
    as_json: Json = False,
) -> None:
    """Check the bus, this folder's identity and the clients, and say how to fix what fails."""
    home = own_home()
    if dismiss:
        report.dismiss(NodeFiles(home))
    checks = asyncio.run(examine(home, as_))
    failed = [check.name for check in checks if check.status == "fail"]
    if as_json:
        print_json({"ok": not failed, "checks": [_fields(check) for check in checks]})
    else:
        for check in checks:
            _show(check)

    if SERVER in failed:
        raise typer.Exit(Unreachable.exit_code)
    if failed:
        raise typer.Exit(1)


def _fields(check: Check) -> dict[str, str]:
    return {key: value for key, value in check._asdict().items() if value}


def _show(check: Check) -> None:
    say(one_line(f"{check.status:<5} {check.name:<11} {check.detail}"))
    if check.fix:
        say(one_line(f"{'':<17} fix: {check.fix}"))
