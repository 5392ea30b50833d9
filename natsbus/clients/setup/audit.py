"""Whether a client's files still lead to this bus."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from natsbus.clients.makes import Client
from natsbus.clients.setup import entries
from natsbus.clients.setup.config import Config, Table, read_exactly
from natsbus.clients.setup.options import Options
from natsbus.core.errors import Refused
from natsbus.home.folder import Home
from natsbus.node.files import NodeFiles


class Registration(NamedTuple):
    file: Path
    faults: list[str]
    gaps: list[str]
    """What is missing or cannot be checked, which a user may have chosen."""
    flags: list[str]
    """The flags with which `setup` would mend it and keep the user's choices."""
    outdated: bool = False
    """Whether an earlier natsbus wrote it."""


def audit(client: Client, home: Home, project: Path | None) -> Registration | None:
    """Examine the client's files for a project, or with None the user's own. None if natsbus is not in them."""
    files = client.files(home.caller, project)
    scope_flags = [] if project else ["--global"]
    reading = files.server
    try:
        server = Config(reading).server(client.servers_key)
        reading = files.rules
        settings = Config(reading)
        hooks = settings.hooks()
        reading = files.plugin or reading
        plugin = read_exactly(files.plugin) if files.plugin else ""
    except Refused as error:
        return Registration(reading, [], [f"{error}, so correct it first"], scope_flags)
    if not server and not hooks and not plugin:
        return None

    found_commands = [entries.hook_words(hook) for own in hooks.values() for hook in own]
    hook_commands = [words for words in (*found_commands, entries.plugin_words(plugin)) if words]
    faults = list(_server_faults(client, server, home))
    for words in hook_commands:
        faults += _program_faults(words[0], entries.flag_value(words, "--home"), home)
    distinct_faults = list(dict.fromkeys(faults))

    gaps = []
    if not server:
        gaps.append("the MCP server is not registered")
    outdated = False
    if files.hooks:
        wanted = entries.hooks(client, Options(home, project))
        missing = [event for event, own in wanted.items() if len(hooks.get(event, ())) < len(own)]
        outdated = bool(hooks) and client.tool_event in missing and client.permission_event in missing
        if missing:
            gaps.append(f"{files.hooks} lacks hooks for {', '.join(missing)}")
        if client.hooks_off and settings.value(*client.hooks_off[0]) is client.hooks_off[1]:
            gaps.append(f"{'.'.join(client.hooks_off[0])} in {files.hooks} turns every hook off, so change that first")
    if files.plugin and not plugin:
        gaps.append(f"{files.plugin} is missing")
    elif entries.PLUGIN_MARK in plugin and not entries.is_current_plugin(plugin):
        outdated = True
        gaps.append(f"{files.plugin} has other code than this natsbus writes")

    flags = scope_flags + _chosen_flags(client, server, hook_commands)
    # What outdated hooks lack may have come later, so its absence was nobody's choice.
    hooks_are_outdated = outdated and files.hooks
    if server and hook_commands and not hooks_are_outdated:
        flags += _refusals(client, server, settings, hook_commands)
    return Registration(files.server, distinct_faults, gaps, flags, outdated)


def _chosen_flags(client: Client, server: Table, hook_commands: list[list[str]]) -> list[str]:
    """The flags that `setup` was given, read back from what it wrote."""
    hook_words = [word for words in hook_commands for word in words]
    flags = []
    for flag in ("--tools", "--as"):
        value = entries.flag_value(client.server_command(server) + hook_words, flag)
        if value:
            flags += [flag, value]
    if "--tmux" in hook_words:
        flags.append("--tmux")
    if _uses_http(server):
        flags.append("--http")
    return flags


def _refusals(client: Client, server: Table, settings: Config, hook_commands: list[list[str]]) -> Iterator[str]:
    """The flags that turned off what `setup` does by default."""
    hook_words = {word for words in hook_commands for word in words}
    if client.route == "tmux" and not hook_words & {"--tmux", entries.CAREFUL_TMUX}:
        yield "--no-tmux"
    if client.trust and not client.trusts(server):
        yield "--no-allow"
    if client.rule and not settings.has_rule(client.rule):
        yield "--no-allow"


def _uses_http(server: Table) -> bool:
    return bool(server) and "command" not in server


def _server_faults(client: Client, server: Table, home: Home) -> Iterator[str]:
    if _uses_http(server):
        yield from _http_faults(client, server, home)
    elif server:
        variables = server.get(client.variables_key)
        named_home = variables.get("NATSBUS_HOME") if isinstance(variables, dict) else None
        yield from _program_faults(client.server_command(server)[0], named_home, home)


def _program_faults(program: str, named_home: str | None, home: Home) -> Iterator[str]:
    if not shutil.which(program, path=home.caller.search_path):
        yield f"{program} no longer exists"
    if named_home:
        its_home = Home(home.caller, str(named_home))
        if its_home.path.resolve() != home.path.resolve():
            yield f"it uses the home {named_home}, not {home.path}"


def _http_faults(client: Client, server: Table, home: Home) -> Iterator[str]:
    url = str(server.get("url") or server.get(client.url_key))
    port = home.settings.http_port
    if port and f":{port}/" not in url:
        yield f"the node's HTTP port is {port}, and it calls {url}"

    headers = server.get("headers") or server.get(client.headers_key)
    names_a_variable = "${" in str(headers)  # only the client knows its value
    if headers and not names_a_variable and NodeFiles(home).http_token() not in str(headers):
        yield "its HTTP token is not the node's"
