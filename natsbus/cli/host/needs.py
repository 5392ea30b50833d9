"""What needs the owner, as `natsbus status` shows it: each item with the commands that act on it."""

import shlex

from natsbus.cli import render
from natsbus.cli.output import say
from natsbus.core.text import cut, one_line
from natsbus.core.views import Attention, Need

_SHOWN = 10
_TEXT = 200
_AS_OWNER = "--as owner"


def show_needs(attention: Attention, here: str) -> None:
    if not attention.count:
        return
    say(f"Needs you ({attention.count}):")
    for need in attention.items[:_SHOWN]:
        age = f" ({render.ago(need.since)})" if need.since else ""
        say(one_line(f"{need.title}{age}"), indent="  ")
        if need.text:
            say(one_line(cut(" ".join(need.text.split()), _TEXT)), indent="    ")
        for label, command in _ways(need, here):
            say(one_line(f"{label + ':':11}{command}"), indent="    ")
    if attention.count > _SHOWN:
        say(f"{attention.count - _SHOWN} more are on the page, and in `natsbus status --json`.", indent="  ")
    say("")


def _ways(need: Need, here: str) -> list[tuple[str, str]]:
    """What the owner can do, each with a label. An agent's words are quoted, so a command is safe to paste."""
    target = shlex.quote(need.message_id or need.task_id or "")
    finish = f"update-status {target} done --note TEXT" if need.message_id else f"close --task-id {target}"
    commands = {
        "hand_over": f"reply {target} NOTE --hand-to ADDRESS",
        "cancel": f"cancel {target}",
        "finish": finish,
        "close": f"close {target}",
    }
    ways = []
    if need.kind == "blocked":
        ways.append(("answer", f"in its terminal, on {need.host}"))
    if need.attach:
        ways.append(("open", need.attach))
    if need.kind == "damage":
        where = "" if need.host == here else f"  # on {need.host}"
        ways.append(("dismiss", f"natsbus doctor --dismiss{where}"))
    if need.kind in ("stall", "failure") and need.host != here:
        ways.append(("more", f"natsbus status  # on {need.host}"))
    elif need.kind == "failure" and "close" in need.actions:
        ways.append(("retry", f"natsbus retry {target} {_AS_OWNER}"))
    for action in need.actions:
        if action == "answer":
            ways += [("answer", command) for command in _answers(need, target)]
        elif action == "release":
            release = f"natsbus release --holder {need.session} --force {_AS_OWNER}"
            ways += [("release", f"{release}  # in {place}") for place in need.reserved_in]
        else:
            ways.append((action.replace("_", " "), f"natsbus {commands[action]} {_AS_OWNER}"))
    return ways


def _answers(need: Need, target: str) -> list[str]:
    # A reply to a delegation is a question unless it says otherwise.
    flags = f"--result {_AS_OWNER}" if need.kind == "task" else _AS_OWNER
    commands = []
    for choice in need.choices or ["TEXT"]:
        if choice.startswith("-"):
            commands.append(f"natsbus reply {flags} -- {target} {shlex.quote(choice)}")
        else:
            commands.append(f"natsbus reply {target} {shlex.quote(choice)} {flags}")
    return commands
