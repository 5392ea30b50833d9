"""Reading the lines of JSON that a client prints when it runs with no user. Each make knows its own lines."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from natsbus.clients.makes import CLIENTS
from natsbus.clients.makes.client import Answer
from natsbus.clients.usage import formats
from natsbus.core import records

MAX_LINE = 8 * 1024 * 1024
"""A longer line holds a file or a command's output, and is passed over."""
_KEPT_TEXT = 16 * 1024


class Reading(NamedTuple):
    """What a client's output has said so far."""

    client: str
    answer: Answer | None = None
    """None until a line of JSON has come."""
    rest: str = ""
    """The start of the next line, with a character for each byte."""

    @classmethod
    def load(cls, document: Mapping[str, Any]) -> "Reading":
        return records.load(cls, document, answer=Answer)

    def fed(self, data: bytes) -> tuple["Reading", bytes]:
        """The reading after more output, and what a person is shown of that. Empty data is the output's end."""
        *lines, rest = (self.rest.encode("latin-1") + (data or b"\n")).split(b"\n")
        answer = self.answer
        shown = []
        for line in filter(None, lines):
            fields = _object_in(line)
            if fields is None:
                shown.append(line)
                continue
            answer = self._after(answer or Answer(), fields)
            shown.append(answer.shown.encode(errors="replace"))
        if len(rest) > MAX_LINE:
            rest = b""
        reading = self._replace(answer=answer, rest=rest.decode("latin-1"))
        return reading, b"".join(text + b"\n" for text in shown if text)

    def _after(self, answer: Answer, line: dict[str, Any]) -> Answer:
        """Every line of JSON passes here. One of an unknown shape changes nothing."""
        answer = answer._replace(shown="", usage=formats.in_output(answer.usage, line))
        try:
            answer = CLIENTS[self.client].read_line(answer, line)
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
            return answer
        return answer._replace(text=answer.text[-_KEPT_TEXT:])


def _object_in(line: bytes) -> dict[str, Any] | None:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None
