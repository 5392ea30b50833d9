"""Keys of `config.toml` and of the roster that natsbus does not read, and what they may have been meant to be."""

from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from natsbus.core.text import quoted
from natsbus.home.folder import Home
from natsbus.home.settings import Settings

Shape = Mapping[str, "Shape"]
"""The keys that a table may have, each with the keys of the tables under it. A plain value has none."""

ANY_NAME = "*"
"""In a shape, it stands for the keys that the user chooses, such as the names of agents."""

_RETENTION = "retention_days"
_ALIKE = 0.75
_DISPATCH: Shape = {
    "max_jobs": {},
    "memory_command": {},
    "triage_model": {},
    "models": {},
    "allow": {ANY_NAME: {"from": {}, "test": {}, "folder": {}, "worktree": {}}},
    "webhooks": {"url": {}, "events": {}},
}
_PROJECTS: Shape = {ANY_NAME: {"prepare": {}, "test": {}}}
CONFIG: Shape = {**{key: {} for key in Settings._fields}, "dispatch": _DISPATCH, "projects": _PROJECTS}
_ROSTER: Shape = {
    "rules": {"pattern": {}, "match": {}, "agent": {}},
    "fallback": {},
    "hosts": {ANY_NAME: {"hub": {}}},
    "agents": {ANY_NAME: {"host": {}}},
    "routing_rules": {ANY_NAME: {"deny": {}, "reason": {}}},
    "routing": {"blocked_pairs": {"from": {}, "to": {}, "reason": {}}},
}


def unknown_keys(value: object, shape: Shape, path: str = "") -> Iterator[tuple[str, list[str]]]:
    """The dotted path of each key that the shape lacks, with the keys that its table may have."""
    if isinstance(value, list):
        for item in value:
            yield from unknown_keys(item, shape, path)
    elif isinstance(value, dict) and shape:
        for key, item in value.items():
            inner = shape.get(key.lower(), shape.get(ANY_NAME))
            if inner is None:
                yield f"{path}{key}", list(shape)
            else:
                yield from unknown_keys(item, inner, f"{path}{key}.")


def nearest(path: str, known: Iterable[str], cutoff: float = 0) -> str | None:
    """The known key that is most like the last key of a dotted path."""
    key = path.rpartition(".")[2].lower()
    near = get_close_matches(key, known, n=1, cutoff=cutoff)
    return near[0] if near else None


def stray_retention(config: dict[str, Any]) -> list[str]:
    """The keys that look like `retention_days` and are not read: misspelt, or under the heading of some table."""
    strays = []
    for path in _value_paths(config):
        is_the_setting = len(path) == 1 and path[0] == _RETENTION
        if not is_the_setting and (_is_like_retention(path[0]) or _is_like_retention(path[-1])):
            strays.append(".".join(path))
    return strays


def _value_paths(value: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """The keys that lead to each single value. A list of words, such as a model's command, is no number of days."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _value_paths(item, (*path, key))
    elif isinstance(value, list):
        for item in value:
            if isinstance(item, dict):
                yield from _value_paths(item, path)
    else:
        yield path


def _is_like_retention(key: str) -> bool:
    if "reten" in key or "retain" in key or key.endswith("days"):
        return True
    return nearest(key, [_RETENTION], _ALIKE) is not None


def config_warnings(home: Home, config: dict[str, Any]) -> list[str]:
    """A warning for each unknown key, and one more if retention is held back."""
    warnings = []
    for path, known in unknown_keys(config, CONFIG):
        warnings.append(f"{home.config_file}: {quoted(path)} is no setting. {_advice(path, known)}")
    strays = stray_retention(config)
    if strays:
        warnings.append(
            f"Retention removes nothing while {home.config_file} has {quoted(strays[0])}, which may be meant as "
            f"{_RETENTION}. Write {_RETENTION} above the first [table], or take that key out."
        )
    return list(dict.fromkeys(warnings))


def _advice(path: str, known: list[str]) -> str:
    """The nearest key of the same table, unless the key is more like one that belongs elsewhere."""
    advice = {key: f"Write {key} above the first [table]." for key in Settings._fields}
    advice |= {key: f"Write {key} under [dispatch]." for key in _DISPATCH}
    advice |= {key: f"The nearest is {key}." for key in known}
    best = nearest(path, advice, _ALIKE) or nearest(path, known)
    return advice[str(best)]


def roster_warnings(home: Home) -> list[str]:
    """A roster may hold the keys of other tools, so only those that are nearly one of ours are named."""
    file = home.roster_file
    if file.exists() and not file.read_bytes().strip():
        return [f"{file} is empty, so no folder has a rule. Put its content back, or delete the file."]
    warnings = []
    for path, known in unknown_keys(home.roster_document(), _ROSTER):
        near = nearest(path, known, _ALIKE)
        key = path.rpartition(".")[2]
        is_comment = key.startswith(("_", "$"))
        is_read = key.strip().lower() in known  # The roster's reader passes over spaces around a key.
        if near and not is_comment and not is_read:
            warnings.append(f"{file}: {quoted(path)} is not read. Did you mean {near}?")
    return list(dict.fromkeys(warnings))
