"""Why a target is failing. Each fault is a file, which the node and `notify test` write, and `doctor` reads."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args

from natsbus.home.folder import Home, read_text, write_file
from natsbus.outbound.notify import desktop
from natsbus.outbound.notify.targets import DESKTOP, Target, records_folder

log = logging.getLogger(__name__)

Part = Literal["sending", "answers"]


def _file(home: Home, target: Target, part: Part) -> Path:
    return records_folder(home) / f"{target.key}.{part}-fault"


def note(home: Home, target: Target, part: Part, error: Exception) -> str:
    """DeliveryLog a fault, log it if it is new, and give it in words."""
    path = _file(home, target, part)
    fault = f"{part} failed: {error}"
    if read_text(path) != fault:
        log.info("notify target %s: %s", target, fault)
        with suppress(OSError):  # A full disk must not stop the retries.
            write_file(path, fault)
    return fault


def clear(home: Home, target: Target, part: Part) -> None:
    _file(home, target, part).unlink(missing_ok=True)


def of(home: Home, target: Target) -> str | None:
    """The fault of the last try, if it failed."""
    parts = get_args(Part) if target.replies else ("sending",)
    found = (read_text(_file(home, target, part)) for part in parts)
    return next(filter(None, found), None)


def caveat(home: Home, target: Target) -> str | None:
    """Why a target can fail with no fault to show for it. osascript succeeds even if its banner is suppressed."""
    if target.url == DESKTOP and desktop.uses_osascript(home.caller):
        return (
            "macOS does not say whether it shows a banner. "
            "If you see none, allow Script Editor in System Settings > Notifications, and check Focus."
        )
    return None
