"""What natsbus puts in a client's files: its MCP server and its hooks."""

import json
import re
import shlex
import sys
from pathlib import Path
from typing import Any

from natsbus.clients.makes import Client
from natsbus.clients.setup.options import Options

HOOK_PROGRAM = [sys.executable, "-P", "-c", "from natsbus.__main__ import main; main()"]
"""The quickest way in. `-m`, or the script that an older pip writes, imports more than the whole hook does."""

CAREFUL_TMUX = "--tmux-if-empty"
PLUGIN_MARK = "// `natsbus setup` writes this file. Remove this line to keep your own edits."

_PLUGIN = Path(__file__).parents[1] / "makes/opencode.js"
_PLUGINS_COMMAND = re.compile(r"^const HOOK = (.*);$", re.MULTILINE)
_HOOK_SEC = 10
_END_SEC = 3  # the most that every client allows
_LISTEN_SEC = 20 * 86400  # as milliseconds, it still fits a JavaScript timer


def server(client: Client, options: Options) -> dict[str, Any]:
    """The entry for the client's list of MCP servers."""
    if options.http:
        entry = client.http_entry(options.http.url, options.http.token)
    else:
        entry = client.stdio_entry(_server_command(options), _server_variables(client, options))
    entry |= client.server_timeouts()
    if options.allow and client.trust:
        key, value = client.trust
        entry[key] = value
    return entry


def _server_command(options: Options) -> list[str]:
    words = [*options.program, "mcp"]
    if options.tools != "bus":
        words += ["--tools", options.tools]
    if options.address:
        words += ["--as", options.address]
    return words


def _server_variables(client: Client, options: Options) -> dict[str, str]:
    variables = {"NATSBUS_HOME": options.moved_home, "AB_CWD": client.server_folder(options.project)}
    return {name: value for name, value in variables.items() if value}


def hooks(client: Client, options: Options) -> dict[str, list[dict[str, Any]]]:
    """The hooks of each of the client's events."""
    flags = _hook_flags(client, options)

    def hook(event: str, timeout_sec: int = _HOOK_SEC) -> dict[str, Any]:
        # The command is one string. A client that ignored `args` would run a bare `natsbus`, which exits 2.
        command = shlex.join([*HOOK_PROGRAM, "hook", event, *flags])
        return {"type": "command", "command": command, "timeout": timeout_sec * client.ticks_per_sec}

    # The listener is started at a prompt too, because a turn that is interrupted has no stop.
    listener = []
    if client.rewakes:
        listener.append(hook("listen", _LISTEN_SEC) | {"asyncRewake": True})
    events = {
        client.start_event: [hook("session-start"), *listener],
        client.prompt_event: [hook("prompt"), *listener],
        client.tool_event: [hook("tool")],
        client.permission_event: [hook("permission")],
        client.stop_event: [hook("stop"), *listener],
        client.end_event: [hook("session-end", _END_SEC)],
    }
    if client.failure_event:
        events[client.failure_event] = [hook("failure"), *listener]
    if client.interrupt_event:
        events[client.interrupt_event] = [hook("interrupt", _END_SEC)]
    return events


def plugin(client: Client, options: Options) -> str:
    """The text of the plugin that calls the hooks."""
    command = json.dumps([*HOOK_PROGRAM, "hook", *_hook_flags(client, options)])
    source = _PLUGINS_COMMAND.sub(lambda _: f"const HOOK = {command};", _PLUGIN.read_text("utf-8"))
    return f"{PLUGIN_MARK}\n{source}"


def plugin_words(text: str) -> list[str] | None:
    """The command line with which a plugin that some natsbus wrote calls the hooks."""
    found = _PLUGINS_COMMAND.search(text)
    if not found:
        return None
    try:
        return [str(word) for word in json.loads(found[1])] or None
    except (ValueError, TypeError):
        return None


def is_current_plugin(text: str) -> bool:
    """Whether a plugin has the code of this natsbus, with whatever command line."""
    current = f"{PLUGIN_MARK}\n{_PLUGIN.read_text('utf-8')}"
    return _PLUGINS_COMMAND.sub("", text) == _PLUGINS_COMMAND.sub("", current)


def _hook_flags(client: Client, options: Options) -> list[str]:
    flags = ["--client", client.name]
    if options.moved_home:
        flags += ["--home", options.moved_home]
    if options.tmux:
        flags.append("--tmux")
    elif options.tmux is None and client.route == "tmux":
        flags.append(CAREFUL_TMUX)
    if options.address:
        flags += ["--as", options.address]
    if options.worker:
        flags.append("--worker")
    return flags


def hook_words(hook: object) -> list[str] | None:
    """The command line of a hook that some natsbus wrote, or None if the hook is somebody else's."""
    words = _command_line(hook)
    if "hook" not in words:
        return None
    program = words[: words.index("hook")]
    is_script = len(program) == 1 and Path(program[0]).name == "natsbus"
    is_module = program[-2:] in (["-m", "natsbus"], HOOK_PROGRAM[-2:])
    if is_script or is_module:
        return words
    return None


def flag_value(words: list[str], flag: str) -> str | None:
    """The word that follows a flag."""
    if flag not in words[:-1]:
        return None
    return words[words.index(flag) + 1]


def _command_line(hook: object) -> list[str]:
    """The words of any hook's command. Empty if it has none that can be read."""
    if not isinstance(hook, dict):
        return []
    command = hook.get("command")
    if not isinstance(command, str):
        return []
    arguments = hook.get("args")
    if isinstance(arguments, list):
        return [command, *map(str, arguments)]
    try:
        return shlex.split(command)
    except ValueError:
        return []
