"""The unit that starts the node at login: for launchd on macOS, for systemd elsewhere."""

import os
import plistlib
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from natsbus.core.caller import Caller
from natsbus.home import programs
from natsbus.home.folder import Home
from natsbus.node.files import NodeFiles

ARGUMENTS = ("-P", "-m", "natsbus", "up", "--foreground")
_LABEL = "natsbus.node"


class Unit(NamedTuple):
    path: Path
    text: str
    start: str
    """The command with which the user turns it on."""
    stop: str


def launchd(command: Sequence[str], environment: Mapping[str, str], log: Path, *, has_desktop: bool = True) -> str:
    job = {
        "Label": _LABEL,
        "ProgramArguments": list(command),
        "EnvironmentVariables": dict(environment),
        "RunAtLoad": True,
        # It is restarted only after a failure, so that `natsbus down` still means down.
        "KeepAlive": {"SuccessfulExit": False},
        # Every hook waits for the node, and launchd would otherwise throttle its processor and its disk.
        "ProcessType": "Interactive",
        # launchd keeps no output by itself, so a node that cannot start would leave no word.
        "StandardOutPath": str(log),
        "StandardErrorPath": str(log),
    }
    if not has_desktop:
        job["LimitLoadToSessionType"] = "Background"
    return plistlib.dumps(job).decode()


def systemd(command: Sequence[str], environment: Mapping[str, str]) -> str:
    def quote(word: str) -> str:
        escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n").replace("%", "%%")
        return f'"{escaped}"'

    assignments = [f"{key}={value}" for key, value in environment.items()]
    variables = "".join(f"Environment={quote(assignment)}\n" for assignment in assignments)
    return f"""\
[Unit]
Description=natsbus node

[Service]
ExecStart={" ".join(map(quote, command))}
{variables}# Only after a failure, so that `natsbus down` still means down.
Restart=on-failure
RestartSec=2

[Install]
WantedBy=default.target
"""


def _is_launchd_domain(caller: Caller, domain: str) -> bool:
    """A user's `gui` domain exists only while they are logged in at the screen."""
    with suppress(programs.ProgramFailed):
        return programs.run(["launchctl", "print", domain], caller.variables, timeout_sec=10).code == 0
    return True  # Without launchctl on the PATH, the usual case is assumed.


def unit(home: Home) -> Unit:
    """The unit for this machine's service manager."""
    caller = home.caller
    command = [sys.executable, *ARGUMENTS]
    environment = {"NATSBUS_HOME": str(home.path), "PATH": caller.search_path}
    for name in ("NATSBUS_SERVER", "NATSBUS_URL"):
        value = caller.variable(name)
        if value:
            environment[name] = value

    if sys.platform == "darwin":
        path = caller.user_folder / "Library/LaunchAgents" / f"{_LABEL}.plist"
        desktop = f"gui/{os.getuid()}"
        background = f"user/{os.getuid()}"
        has_desktop = _is_launchd_domain(caller, desktop)
        return Unit(
            path=path,
            text=launchd(command, environment, NodeFiles(home).service_log, has_desktop=has_desktop),
            start=f"launchctl bootstrap {desktop if has_desktop else background} ~/Library/LaunchAgents/{path.name}",
            stop=f"launchctl bootout {desktop}/{_LABEL} || launchctl bootout {background}/{_LABEL}",
        )
    config_folder = Path(caller.variable("XDG_CONFIG_HOME") or caller.user_folder / ".config")
    return Unit(
        path=config_folder / "systemd/user/natsbus.service",
        text=systemd(command, environment),
        start="systemctl --user enable --now natsbus",
        stop="systemctl --user disable --now natsbus",
    )
