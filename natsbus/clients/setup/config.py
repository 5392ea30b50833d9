"""A client's JSON or TOML file, edited so that all else in it stays."""

import re
import shlex
import tomllib
from collections.abc import MutableMapping
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from natsbus.clients.makes import CLIENTS, Client
from natsbus.clients.makes.client import SERVER, Rule
from natsbus.clients.setup import jsonc, toml_layout
from natsbus.clients.setup.entries import hook_words
from natsbus.core.caller import Tells, variables_that_tell
from natsbus.core.errors import Refused

_BOM = "\ufeff"
_OUR_NAMES = ("NATSBUS_HOME", "AB_CWD", "Authorization")
"""What `setup` puts among a server's variables or headers."""
_FORWARDED = "env_vars"
_OUR_HOOK_KEYS = {"type", "command", "args", "timeout", "asyncRewake"}

# The keys that say how the server is reached belong to `setup`, in whichever client's spelling they stand.
_TRANSPORT = {"command", "args"} | {
    key
    for client in CLIENTS.values()
    for key in (client.variables_key, client.url_key, client.headers_key, *client.more_transport_keys)
}

Table = MutableMapping[str, Any]


def read_exactly(path: Path) -> str:
    """A file's text with its BOM and its line ends. Empty if there is no file."""
    try:
        return path.read_bytes().decode()
    except FileNotFoundError:
        return ""
    except UnicodeDecodeError:
        raise Refused("it is not UTF-8 text") from None
    except OSError as error:
        raise Refused(f"it cannot be read ({error.strerror})") from None


class Config:
    """Its methods raise `Refused` for a file that they do not understand, with a clause that says why."""

    def __init__(self, path: Path, text: str | None = None) -> None:
        """`text` stands in for what the file holds."""
        self.before = read_exactly(path) if text is None else text
        self._source = self.before.removeprefix(_BOM)
        self._toml = path.suffix == ".toml"
        self._document = self._parse()

    def _parse(self) -> Table:
        if self._toml:
            return _parse_toml(self._source.replace("\r\n", "\n"))
        return _parse_json(self._source)

    def text(self) -> str:
        """The file as it should be now. Empty if nothing is left in it."""
        if self._document == self._parse():
            return self.before
        text = self._as_toml() if self._toml else self._as_json()
        if text and self.before.startswith(_BOM):
            return _BOM + text
        return text

    def _as_toml(self) -> str:
        text = toml_layout.with_code_of(tomlkit.dumps(self._document), self._source)
        if not _means(text, self._document):
            raise Refused("its tables cannot be edited safely, so give each server a [header] of its own")
        return text if text.strip() else ""

    def _as_json(self) -> str:
        try:
            text = jsonc.edit(self._source, dict(self._document))
        except (ValueError, RecursionError):
            raise Refused("it cannot be edited safely") from None
        return "" if jsonc.is_empty(text) else text

    def server(self, key: str) -> Table:
        """Our entry in the table of servers that `key` names. Empty if there is none."""
        servers = _table(self._document, key)
        return _table(servers, SERVER)

    def remove_server(self, key: str) -> None:
        self.server(key)  # refuses an entry that is no table
        servers = _table(self._document, key)
        removed = servers.pop(SERVER, None)
        if removed is not None and not servers:
            del self._document[key]

    def set_server(self, client: Client, entry: dict[str, Any]) -> None:
        """Add or update our entry. Keys, variables and headers that the user has put in it stay."""
        key = client.servers_key
        old = self.server(key)
        entry = dict(entry)
        for name, users_own in _added_to_transport(old, client).items():
            if name == _FORWARDED and name in entry:
                entry[name] = [*entry[name], *users_own]
            elif name in entry:
                entry[name] = users_own | entry[name]
        entry = {name: value for name, value in entry.items() if value}
        if old:
            _update_server(old, entry)
        else:
            self._add_server(key, entry)

    def additions(self, client: Client) -> set[str]:
        """The names of what the user has added to our server and our hooks."""
        server = self.server(client.servers_key)
        ours = {*_TRANSPORT, *client.server_timeouts()}
        if client.trust and client.trusts(server):
            ours.add(client.trust[0])
        found = set(server) - ours
        for key, users_own in _added_to_transport(server, client).items():
            found |= {f"{key}.{name}" for name in users_own}
        for event, groups in _table(self._document, "hooks").items():
            if isinstance(groups, list) and any(map(_is_edited, groups)):
                found.add(f"hooks.{event}")
        return found

    def _add_server(self, key: str, entry: dict[str, Any]) -> None:
        if self._document.get(key) is None:
            self._document[key] = tomlkit.table(is_super_table=True) if self._toml else {}
        # Among dotted keys, a header would swallow the keys that follow it.
        if self._toml and re.search(rf"^\s*{key}\s*\.", self.before, re.MULTILINE):
            self._document[key][SERVER] = tomlkit.inline_table()
        else:
            self._document[key][SERVER] = {}
        self._document[key][SERVER].update(entry)

    def distrust_server(self, client: Client) -> None:
        """Take out the key with which `setup` allows the tools."""
        server = self.server(client.servers_key)
        if client.trust and client.trusts(server):
            del server[client.trust[0]]

    def has_rule(self, rule: Rule) -> bool:
        rules = self.value(*rule.table)
        if rule.verdict:
            return isinstance(rules, dict) and rules.get(rule.pattern) == rule.verdict
        return isinstance(rules, list) and rule.pattern in rules

    def value(self, *keys: str) -> Any:
        """What the keys lead to, or None."""
        found: Any = self._document
        for key in keys:
            found = found.get(key) if isinstance(found, MutableMapping) else None
        return found

    def put(self, key: str, value: object) -> None:
        self._document[key] = value

    def add_rule(self, rule: Rule) -> None:
        """A verdict that the user has given the same pattern stays."""
        *path, last = rule.table
        parent = self._document
        for key in path:
            parent[key] = _table(parent, key)
            parent = parent[key]
        if rule.verdict:
            if isinstance(parent.get(last), str):  # One word is short for a verdict on every tool.
                parent[last] = {"*": parent[last]}
            parent[last] = _table(parent, last)
            parent[last].setdefault(rule.pattern, rule.verdict)
        elif not self.has_rule(rule):
            rules = parent.get(last) or []
            if not isinstance(rules, list):
                raise Refused(f"its {'.'.join(rule.table)} is not a list")
            parent[last] = [*rules, rule.pattern]

    def remove_rule(self, rule: Rule) -> None:
        """The tables that this leaves empty go too."""
        if not self.has_rule(rule):
            return
        rules = self.value(*rule.table)
        if rule.verdict:
            del rules[rule.pattern]
        else:
            rules.remove(rule.pattern)
        keys = list(rule.table)
        while keys and not self.value(*keys):
            last = keys.pop()
            del self.value(*keys)[last]

    def hooks(self) -> dict[str, list[Any]]:
        """Our hooks, by event."""
        found = {}
        for event, groups in _table(self._document, "hooks").items():
            if not isinstance(groups, list):
                continue
            ours = [hook for group in groups for hook in _members(group) if hook_words(hook)]
            if ours:
                found[event] = ours
        return found

    def set_hooks(self, wanted: dict[str, list[dict[str, Any]]]) -> None:
        """Put these in place of all our hooks. Other people's stay."""
        present = self.hooks()
        if present == wanted:
            return
        events = _table(self._document, "hooks")
        for event in present | wanted:
            if present.get(event) == wanted.get(event):  # Codex trusts a hook by its place in the list.
                continue
            groups = events.get(event) or []
            if not isinstance(groups, list):
                raise Refused(f"its hooks.{event} is not a list")
            groups = _without_ours(groups)
            if event in wanted:
                groups.append({"hooks": wanted[event]})
            if groups:
                events[event] = groups
            else:
                del events[event]
        if events:
            self._document["hooks"] = events
        else:
            del self._document["hooks"]


def _parse_toml(text: str) -> Table:
    try:
        return tomlkit.parse(text)
    except (ValueError, RecursionError, TOMLKitError) as error:
        raise Refused(f"it is not valid TOML ({error})") from None


def _parse_json(text: str) -> Table:
    try:
        document = jsonc.loads(text)
    except (ValueError, RecursionError) as error:
        raise Refused(f"it is not valid JSON ({error})") from None
    if not isinstance(document, dict):
        raise Refused("it holds no JSON object")
    return document


def _means(toml: str, document: Table) -> bool:
    """Whether another parser reads an edited text as it was meant. A table that is left empty may go."""
    try:
        read = tomllib.loads(toml)
    except tomllib.TOMLDecodeError:
        return False
    return all(read.get(key, {}) == document.get(key) for key in {*read, *document})


def _table(parent: Table, key: str) -> Table:
    value = parent.get(key)
    if value is None:
        return {}
    if not isinstance(value, MutableMapping):
        raise Refused(f"its {key} is not an object")
    return value


def _added_to_transport(server: Table, client: Client) -> dict[str, Any]:
    """The user's own variables, headers and forwarded variables in our entry, under the key of each."""
    added: dict[str, Any] = {}
    for key in (client.variables_key, client.headers_key):
        added[key] = {name: value for name, value in _table(server, key).items() if name not in _OUR_NAMES}
    if isinstance(server.get(_FORWARDED), list):
        ours = variables_that_tell(Tells.BUS, Tells.SESSION)
        added[_FORWARDED] = [name for name in server[_FORWARDED] if name not in ours]
    return added


def _update_server(old: Table, entry: dict[str, Any]) -> None:
    """Replace the transport, and add what is missing. A timeout that the user has changed stays."""
    for name in list(old):
        if name in _TRANSPORT and name not in entry:
            del old[name]
    for name, value in entry.items():
        if name not in old or (name in _TRANSPORT and old[name] != value):
            old[name] = value


def _members(group: object) -> list[Any]:
    """The hooks in one of an event's groups."""
    if isinstance(group, dict) and isinstance(group.get("hooks"), list):
        return list(group["hooks"])
    return []


def _is_edited(group: Any) -> bool:
    """Whether a group has a hook of ours that the user has given a matcher, another key or more to run."""
    for hook in _members(group):
        words = hook_words(hook)
        if not words:
            continue
        is_plain_command = hook["command"] in (words[0], shlex.join(words))
        if not is_plain_command or hook.keys() - _OUR_HOOK_KEYS or group.keys() - {"hooks"}:
            return True
    return False


def _without_ours(groups: list[Any]) -> list[Any]:
    """An event's groups without our hooks. A group that held nothing else goes too."""
    kept = []
    for group in groups:
        members = _members(group)
        others = [hook for hook in members if not hook_words(hook)]
        if len(others) == len(members):
            kept.append(group)
        elif others:
            kept.append(group | {"hooks": others})
    return kept
