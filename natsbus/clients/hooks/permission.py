"""What a `permission` hook's input says of the prompt that the client shows."""

from typing import Any

from natsbus.core.text import cut, one_line

_LENGTH = 300
_SUBJECTS = ("command", "file_path", "filePath", "url", "toolName")


def asked_for(payload: dict[str, Any]) -> str:
    """The tool, and the command, file or address that it is to be used on."""
    tool = payload.get("tool_name") or payload.get("message") or ""
    given = payload.get("tool_input") or payload.get("details")
    arguments = given if isinstance(given, dict) else {}
    subject = next((arguments[key] for key in _SUBJECTS if arguments.get(key)), "")
    return one_line(cut(": ".join(str(part) for part in (tool, subject) if part), _LENGTH))
