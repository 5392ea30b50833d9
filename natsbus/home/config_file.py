"""Reading and editing the text of `config.toml`. Its keys may be typed in any letter case."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from natsbus.core.errors import Refused, Unreadable


@lru_cache(maxsize=4)
def parse(text: str, path: Path) -> dict[str, Any]:
    """The settings, with every key in lower case. Callers share the result, so they must not change it."""
    return dict(_lowered(_as_typed(text, path)))


def _as_typed(text: str, path: Path) -> dict[str, Any]:
    if not text:
        return {}
    import tomllib

    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise Unreadable(f"{path} is not valid TOML: {error}. Correct the file.") from None


def _lowered(value: Any) -> Any:
    if isinstance(value, dict):
        return {key.lower(): _lowered(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_lowered(item) for item in value]
    return value


def with_value(
    text: str, path: Path, keys: tuple[str, ...], value: Any, normalized: Callable[[str], str] = str.lower
) -> str:
    """The text with one value set, or for None removed. Comments stay, and so does the user's spelling of a key."""
    import tomlkit

    def change(table: Any, new_table: Callable[[], Any]) -> None:
        def as_spelled(key: str) -> str:
            return next((typed for typed in table if normalized(typed) == key), key)

        for key in keys[:-1]:
            table = table.setdefault(as_spelled(key), new_table())
        if value is None:
            table.pop(as_spelled(keys[-1]), None)
        else:
            table[as_spelled(keys[-1])] = value

    # tomlkit misplaces a table among dotted keys, so its work is checked against the same edit on plain data.
    intended = _as_typed(text, path)
    change(intended, dict)
    with suppress(ValueError):
        document = tomlkit.parse(text)
        change(document, tomlkit.table)
        edited = tomlkit.dumps(document)
        if _without_empty_tables(tomlkit.parse(edited).unwrap()) == _without_empty_tables(intended):
            return edited
    raise Refused(
        f"{path} has dotted keys or inline tables that natsbus cannot edit safely, so it is unchanged. "
        "Edit it by hand, or give each table a header such as [dispatch.allow.scillm]."
    )


def _without_empty_tables(value: Any) -> Any:
    """A file need not spell out an empty table, so those do not count when two documents are compared."""
    if not isinstance(value, dict):
        return value
    pruned = {key: _without_empty_tables(item) for key, item in value.items()}
    return {key: item for key, item in pruned.items() if item != {}}
