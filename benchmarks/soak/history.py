"""What happened, as one file of JSON lines that every process appends to.

send    session, text, to, type, wakes   written before the first try; the text is unique
sent    text                             the call returned
look    session, began, ids              the inbox, in its order
read    session, id, text
closed  session, id                      closed, answered, or read if that is all it needs
wake    session, life, ids               what one life of a listener handed over at once
born    life
killed  life
fault   kind, target
gauge   of, pid, what, value
crash   who, words
"""

import json
import time


class History:
    def __init__(self, folder):
        self.path = folder / "history.jsonl"
        self._offset = 0

    def write(self, event, **fields):
        """One write, so that lines do not mix. The monotonic clock is the same for all processes."""
        with self.path.open("ab", buffering=0) as file:
            file.write(json.dumps({"event": event, "at": time.monotonic(), **fields}).encode() + b"\n")

    def news(self, event=None):
        """The whole lines since the last call: all, or those of one kind."""
        with self.path.open("rb") as file:
            file.seek(self._offset)
            *lines, unfinished = file.read().split(b"\n")
            self._offset = file.tell() - len(unfinished)
        start = f'{{"event": "{event}"'.encode() if event else b""
        return [json.loads(line) for line in lines if line.startswith(start)]
