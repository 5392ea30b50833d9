"""Where the tests' notifications arrive: a service on loopback, and a phone that uses a real ntfy server."""

import asyncio
import json
import shutil

import httpx2
import pytest

from tests.rig import free_port, until

SECRET = "t0ken"
"""It is part of each URL."""


def ask(bus, text, **options):
    return bus.send("owner", text, type="question", **options)


class Service:
    """Takes the JSON of a webhook. Its `status` is the answer, and while that is None it holds each request."""

    def __init__(self, status):
        self.status = status
        self.port = free_port()
        self.url = f"json://127.0.0.1:{self.port}/{SECRET}"
        self.tries = 0
        self.taken = []

    @classmethod
    async def start(cls, rig, status=200):
        service = cls(status)
        server = await asyncio.start_server(service.answer, "127.0.0.1", service.port)
        rig.stack.callback(server.close)
        return service

    async def answer(self, reader, writer):
        try:
            head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
            length = int(head.partition("content-length:")[2].split()[0])
            note = json.loads(await reader.readexactly(length))
            self.tries += 1
            while self.status is None:
                await asyncio.sleep(0.1)
            if self.status == 200:
                self.taken.append(note.get("message") or json.dumps(note, ensure_ascii=False))
            writer.write(b"HTTP/1.1 %d X\r\nContent-Length: 0\r\nConnection: close\r\n\r\n" % self.status)
        finally:
            writer.close()

    @property
    def lines(self):
        return [line for message in self.taken for line in message.splitlines()]

    async def hears(self, words):
        await until(lambda: any(words in line for line in self.lines))


class Phone:
    """It subscribes to one topic, and makes the request of a button as the ntfy app does."""

    def __init__(self, client):
        self.client = client
        self.url = f"ntfy://127.0.0.1:{client.base_url.port}/{SECRET}"

    @classmethod
    async def start(cls, rig):
        program = shutil.which("ntfy") or pytest.skip("ntfy is not installed")
        address = f"127.0.0.1:{free_port()}"
        settings = {
            "NTFY_LOG_LEVEL": "error",
            "NTFY_VISITOR_REQUEST_LIMIT_BURST": "100000",
            "NTFY_CACHE_FILE": str(rig.cwd / "ntfy.db"),  # With its cache in memory, a poll may fail during a publish.
        }
        no_config = rig.cwd / "ntfy.yml"
        no_config.touch()
        await rig.spawn("serve", "--config", no_config, "--listen-http", address, program=[program], env=settings)
        client = httpx2.AsyncClient(base_url=f"http://{address}", trust_env=False, timeout=None)
        await rig.stack.enter_async_context(client)

        async def is_up():
            try:
                return (await client.get("/v1/health")).is_success
            except httpx2.TransportError:
                return False

        await until(is_up)
        return cls(client)

    async def buttons(self, words):
        """Those of the one notification that has these words, by their labels."""

        async def arrived():
            polled = await self.client.get(f"/{SECRET}/json?poll=1")
            return [note for note in map(json.loads, polled.text.splitlines()) if words in note["message"]]

        (note,) = await until(arrived)
        return {action["label"]: action for action in note.get("actions", ())}

    async def tap(self, button, body=None):
        tapped = await self.client.request(button["method"], button["url"], content=body or button["body"])
        assert tapped.is_success
