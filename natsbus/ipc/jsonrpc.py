"""Lines of JSON-RPC, and their batches. MCP 2025-03-26 requires batches, and the MCP library takes none."""

import json

INVALID_REQUEST = -32600
INTERNAL_ERROR = -32603
CANCELLED = "notifications/cancelled"

Identifier = str | int | None


def parse(line: bytes) -> dict[str, object]:
    """The JSON object of a line. Anything else passes through as it is, for the server to refuse."""
    try:
        message = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return message if isinstance(message, dict) else {}


def identifier_of(message: object, field: str = "id") -> Identifier:
    found = message.get(field) if isinstance(message, dict) else None
    if isinstance(found, str | int) and not isinstance(found, bool):
        return found
    return None


def answered_by(message: dict[str, object]) -> Identifier:
    """The id of the request that this message answers."""
    return None if "method" in message else identifier_of(message)


def cancelled_by(message: dict[str, object]) -> Identifier:
    """The id of the request that this message cancels."""
    if message.get("method") != CANCELLED:
        return None
    return identifier_of(message.get("params"), "requestId")


def error_line(identifier: Identifier, code: int, text: str) -> bytes:
    answer = {"jsonrpc": "2.0", "id": identifier, "error": {"code": code, "message": text}}
    return json.dumps(answer).encode() + b"\n"


def members_of(line: bytes) -> list[bytes] | None:
    """The messages of a batch, or None if the line is no batch."""
    if not line.lstrip().startswith(b"["):
        return None
    try:
        return [json.dumps(member).encode() for member in json.loads(line)]
    except (ValueError, RecursionError):
        return None


def joined(answers: list[bytes]) -> bytes:
    """The answer to a batch."""
    return b"[" + b",".join(answer.strip() for answer in answers) + b"]\n"


class _Batch:
    def __init__(self) -> None:
        self.awaited: list[Identifier] = []
        self.answers: list[bytes] = []


class Batches:
    """Takes one client's batches apart, and puts their answers together."""

    def __init__(self) -> None:
        self._open: list[_Batch] = []
        self._output = b""

    @property
    def holds_answers(self) -> bool:
        return any(batch.answers for batch in self._open)

    def split(self, line: bytes) -> list[bytes]:
        """The single messages that a line from the client stands for."""
        members = members_of(line)
        if members is None:
            return [line]
        if not members:
            self._output += error_line(None, INVALID_REQUEST, "The batch is empty. Put at least one request in it.")
        batch = _Batch()
        self._open.append(batch)
        singles = []
        for member in members:
            message = parse(member)
            if not message.keys() & {"method", "result", "error"}:
                batch.answers.append(error_line(None, INVALID_REQUEST, "Each part of a batch must be a request."))
                continue
            singles.append(member)
            if "method" in message and identifier_of(message) is not None:
                batch.awaited.append(identifier_of(message))
        return singles

    def answer(self, identifier: Identifier, line: bytes = b"") -> None:
        """Take a line for the client, which answers the request with this id, if any. A cancelled one gets no line."""
        for batch in self._open:
            if identifier in batch.awaited:
                batch.awaited.remove(identifier)
                if line:
                    batch.answers.append(line)
                return
        self._output += line

    def take_output(self, *, is_last: bool = False) -> bytes:
        """The lines that can go to the client now. The last ones include the batches that still lack an answer."""
        output = self._output
        self._output = b""
        for batch in list(self._open):
            if is_last or not batch.awaited:
                self._open.remove(batch)
                if batch.answers:
                    output += joined(batch.answers)
        return output
