"""A model on loopback whose every step is chosen by the test."""

import asyncio
import json
from contextlib import suppress
from http import HTTPStatus
from itertools import count

from real_clients.dialects import DIALECTS, Refusal, Step, Tokens

_calls = count(1)


def strings(value):
    """Every string in a JSON value."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from strings(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from strings(item)


class Request:
    """One call of the model. The client waits until the test has answered it."""

    def __init__(self, dialect, body):
        self.dialect = dialect
        self.body = body
        self.step = asyncio.get_running_loop().create_future()
        number = next(_calls)
        self.tokens = Tokens(1000 + number, 200 + number, 3000 + number, 40 + number, 5 + number)

    @property
    def is_side_call(self):
        """A call for a title, or the like, offers no tools or asks for JSON."""
        return not any(self.body.get("tools") or ()) or "format" in self.body.get("text", {})

    @property
    def history(self):
        return self.body[self.dialect.history_key]

    @property
    def news(self):
        """All the text that has been added since the model last spoke."""
        added = []
        for item in reversed(self.history):
            if self.dialect.is_models(item):
                break
            added.insert(0, item)
        return "\n".join(strings(added))

    @property
    def text(self):
        """All the text before the model, but for its tools."""
        return "\n".join(strings([self.body.get(self.dialect.system_key), self.history]))


class Model:
    def __init__(self, on_request, log):
        self._on_request = on_request
        self._log = log
        self._server = None

    async def start(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        return self

    @property
    def url(self):
        return f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    def close(self):
        self._server.close()

    async def _serve(self, reader, writer):
        with suppress(ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError):
            path, body = await _read_request(reader)
            writer.write(await self._answer(path, body))
            await writer.drain()
        writer.close()

    async def _answer(self, path, body):
        dialect = next((one for one in DIALECTS if path.partition("?")[0].endswith(one.path)), None)
        if not dialect or not body:
            return _response(404, "")
        request = Request(dialect, json.loads(body))
        with self._log.open("a") as log:
            print(json.dumps(request.body), file=log)
        if request.is_side_call:
            return _response(200, dialect.stream(Step("A title"), Tokens(0, 0, 0, 0, 0)))
        self._on_request(request)
        step = await request.step
        if isinstance(step, Refusal):
            headers, error = dialect.refuse(step)
            return _response(step.status, json.dumps(error), {"content-type": "application/json"} | headers)
        return _response(200, dialect.stream(step, request.tokens))


def _response(status, body, headers=None):
    headers = (headers or {"content-type": "text/event-stream"}) | {"connection": "close", "content-length": len(body)}
    lines = [f"HTTP/1.1 {status} {HTTPStatus(status).phrase}", *(f"{name}: {value}" for name, value in headers.items())]
    return "\r\n".join([*lines, "", body]).encode()


async def _read_request(reader):
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().splitlines()
    headers = dict(line.lower().split(": ", 1) for line in lines if ": " in line)
    path = first.split()[1]
    if headers.get("transfer-encoding") != "chunked":
        return path, await reader.readexactly(int(headers.get("content-length", 0)))
    body = b""
    while True:
        size = int(await reader.readline(), 16)
        if not size:
            return path, body
        body += (await reader.readexactly(size + 2))[:size]
