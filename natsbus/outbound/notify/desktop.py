"""A notification on this machine's screen. The text is an argument of a program, and never part of a script."""

import html
import shutil
import sys

from natsbus.core.caller import Caller
from natsbus.core.errors import Refused

_SCRIPT = ("on run argv", "display notification (item 2 of argv) with title (item 1 of argv)", "end run")


def uses_osascript(caller: Caller) -> bool:
    """Of the two programs, the system's own comes first."""
    if sys.platform == "darwin":
        return True
    return bool(_find(caller, "osascript")) and not _find(caller, "notify-send")


def _find(caller: Caller, program: str) -> str | None:
    return shutil.which(program, path=caller.variable("PATH"))


def command(caller: Caller, title: str, body: str) -> list[str]:
    """The command line for the first of the two programs that is there."""
    osascript = _find(caller, "osascript")
    notify_send = _find(caller, "notify-send")
    if osascript and uses_osascript(caller):
        script = [word for line in _SCRIPT for word in ("-e", line)]
        return [osascript, *script, "--", title, body]
    if notify_send:
        # It reads backslashes in the body as escapes, and the desktop then reads the body as markup.
        escaped = html.escape(body, quote=False).replace("\\", "\\\\")
        return [notify_send, "--app-name=natsbus", "--", title, escaped]
    raise Refused("A desktop notification needs notify-send, or osascript on macOS. Install libnotify, or add a URL.")
