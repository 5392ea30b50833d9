"""What a `tool` hook's input says of the calls that have just been made."""

import json
import re
from pathlib import Path
from typing import Any

_EDITORS = ("edit", "write", "multiedit", "notebookedit", "write_file", "replace")
_PATH_KEYS = ("file_path", "filePath", "notebook_path")
_PATCHERS = ("apply_patch", "patch")
_PATCHED = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)$", re.MULTILINE)
_ROW = re.compile(r'\\*"id\\*":\\*"(\w+)\\*",\\*"from\\*":')
"""The start of a message in a tool's result, which a client may have wrapped in JSON once more."""


def _calls(payload: dict[str, Any]) -> list[dict[str, Any]]:
    """Claude Code reports a batch of calls. The other clients report one, at the top level."""
    batch = payload.get("tool_calls")
    if not isinstance(batch, list):
        return [payload]
    return [call for call in batch if isinstance(call, dict)]


def _name(call: dict[str, Any]) -> str:
    return str(call.get("tool_name", "")).lower()


def edited_files(payload: dict[str, Any], folder: Path) -> list[Path]:
    """The files that the calls have edited. What a shell command edits is not known."""
    typed = [path for call in _calls(payload) for path in _edited_by(call)]
    return [folder / path for path in dict.fromkeys(typed) if path and "\0" not in path]


def _edited_by(call: dict[str, Any]) -> list[str]:
    given = call.get("tool_input")
    arguments = given if isinstance(given, dict) else {"input": given}
    texts = {key: value for key, value in arguments.items() if isinstance(value, str)}
    if _name(call) in _EDITORS:
        return [texts[key] for key in _PATH_KEYS if key in texts]
    if _name(call) in _PATCHERS:
        return [path.strip() for text in texts.values() for path in _PATCHED.findall(text)]
    return []


def uses_bus(payload: dict[str, Any]) -> bool:
    return any("natsbus" in _name(call) for call in _calls(payload))


def listed_ids(payload: dict[str, Any]) -> set[str]:
    """The messages that natsbus's own tools have just shown as rows. Those of a search hold only excerpts."""
    listing = [call for call in _calls(payload) if "natsbus" in _name(call) and not _name(call).endswith("bus_read")]
    return set(_ROW.findall(json.dumps([call.get("tool_response") for call in listing])))
