"""Giving a client the bus for one run, through its arguments and variables.

Nothing is written into the project or the user's settings, and nothing is allowed but natsbus's own tools.
"""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from natsbus.clients.makes import Client
from natsbus.clients.setup import entries
from natsbus.clients.setup.config import SERVER, Config
from natsbus.clients.setup.options import Options
from natsbus.errors import Refused
from natsbus.home.folder import write_file

_PLUGIN_FILE = "natsbus-worker.js"
"""Its name differs from that of the plugin which `setup` writes, so that OpenCode never takes them for one."""


class RunConfig(NamedTuple):
    """What to add to a client's command line and environment."""

    arguments: list[str]
    variables: dict[str, str]


def configure_run(client: Client, options: Options, scratch: Path) -> RunConfig:
    """The server, and with `options.worker` the hooks too. Files go into `scratch`, which must outlast the client."""
    return _LENDERS[client.name](client, options, scratch)


def _hook_options(options: Options) -> Options:
    """Hooks find their session in the variables. So no name reaches their shell, and Codex reviews them only once."""
    return options._replace(address=None)


def _hooks(client: Client, options: Options) -> dict[str, list[dict[str, Any]]]:
    if not options.worker:
        return {}
    return entries.hooks(client, _hook_options(options))


def _to_claude(client: Client, options: Options, scratch: Path) -> RunConfig:
    servers = scratch / "servers.json"
    write_file(servers, json.dumps({client.servers_key: {SERVER: entries.server(client, options)}}))

    settings = scratch / "settings.json"
    config = Config(settings, "")
    config.set_hooks(_hooks(client, options))
    if client.rule and options.allow:
        config.add_rule(client.rule)
    # Otherwise it asks, in each new worktree, about the entry that `setup` wrote into the project.
    config.put("disabledMcpjsonServers", [SERVER])
    write_file(settings, config.text())
    # --mcp-config takes every word up to the next option, so it must not be the last.
    return RunConfig(["--mcp-config", str(servers), "--settings", str(settings)], {})


def _to_codex(client: Client, options: Options, scratch: Path) -> RunConfig:
    # Codex begins its first turn without the tools of a server that is slow to start, unless that is required.
    server = entries.server(client, options) | {"required": True}
    overrides: dict[str, object] = {f"{client.servers_key}.{SERVER}": server}
    for event, hooks in _hooks(client, options).items():
        overrides[f"hooks.{event}"] = [{"hooks": hooks}]
    arguments = []
    for key, value in overrides.items():
        arguments += ["-c", f"{key}={_inline_toml(value)}"]
    return RunConfig(arguments, {})


def _inline_toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_inline_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_inline_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def _to_gemini(client: Client, options: Options, scratch: Path) -> RunConfig:
    """Gemini CLI takes no settings as arguments, and system files only from root. So it gets a home of its own.

    That holds a copy of the user's settings with natsbus added, and links to all their other files.
    """
    caller = options.home.caller
    users = client.folder(caller, None)
    source = client.server_path(caller, None)
    try:
        config = Config(source)
        config.set_server(client, entries.server(client, options))
        config.set_hooks(_hooks(client, options))
        settings = config.text()
    except Refused as error:
        raise Refused(f"{client.title} cannot be given the bus with {source}: {error}. Correct the file.") from None

    home = scratch / "gemini"
    write_file(home / users.name / source.name, settings)
    for path in [*users.glob("*"), users.with_name(".agents"), users.with_name(".env")]:
        link = home / path.relative_to(users.parent)
        if path.exists() and not os.path.lexists(link):
            link.symlink_to(path.resolve())
    # An answer to the dialog of trust must outlast this home, even if it is the user's first.
    trusted = caller.variable("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or str(users / "trustedFolders.json")
    return RunConfig([], {"GEMINI_CLI_HOME": str(home), "GEMINI_CLI_TRUSTED_FOLDERS_PATH": trusted})


def _to_opencode(client: Client, options: Options, scratch: Path) -> RunConfig:
    variable = "OPENCODE_CONFIG_CONTENT"
    try:
        config = Config(Path(client.server_file), options.home.caller.variables.get(variable, ""))
        config.set_server(client, entries.server(client, options))
        if client.rule and options.allow:
            config.add_rule(client.rule)
        if options.worker:
            plugin = scratch / _PLUGIN_FILE
            write_file(plugin, entries.plugin(client, _hook_options(options)))
            others = [one for one in config.value("plugin") or () if not str(one).endswith(_PLUGIN_FILE)]
            config.put("plugin", [*others, plugin.as_uri()])
        return RunConfig([], {variable: config.text()})
    except Refused as error:
        raise Refused(f"{client.title} cannot be given the bus with {variable}: {error}. Correct it.") from None


def _to_cursor(client: Client, options: Options, scratch: Path) -> RunConfig:
    """Cursor takes a server for one run only as part of a plugin."""
    entry = entries.server(client, options)
    entry[client.variables_key]["AB_CWD"] = str(options.project)
    plugin = scratch / "cursor"
    write_file(plugin / ".cursor-plugin/plugin.json", json.dumps({"name": "natsbus-worker"}))
    write_file(plugin / client.server_file, json.dumps({client.servers_key: {SERVER: entry}}))
    return RunConfig(["--plugin-dir", str(plugin)], {})


_LENDERS: dict[str, Callable[[Client, Options, Path], RunConfig]] = {
    "claude": _to_claude,
    "codex": _to_codex,
    "gemini": _to_gemini,
    "opencode": _to_opencode,
    "cursor": _to_cursor,
}
