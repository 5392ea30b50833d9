"""The chat tools over HTTP, as an ASGI app. It keeps no MCP session, so clients outlast its restart."""

import asyncio
import os
import secrets
from collections.abc import Sequence
from weakref import WeakValueDictionary

from mcp.server.transport_security import DEFAULT_MAX_REQUEST_BODY_SIZE, RequestBodyLimitMiddleware
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import Message, Receive, Scope, Send

from natsbus.bus.concurrency import each
from natsbus.bus.host import Host
from natsbus.home.surroundings import own_home
from natsbus.ipc import jsonrpc
from natsbus.mcp import answers, chat_tools
from natsbus.mcp.answers import Answer
from natsbus.mcp.chat_handles import Handles
from natsbus.mcp.tool import server
from natsbus.node.http_connection import STATE_KEY, HttpConnection

_SESSION = "mcp-session-id"
_REVISION_WITH_BATCHES = "2025-03-26"


class ChatApp:
    """An ASGI app that serves the chat tools (`who`, `join`, `leave`, `send` and `read`) to MCP clients.

    It answers at `/mcp` below wherever it is mounted, and needs no lifespan events. It connects to the bus
    at the first tool call, so it can be created while the bus is down.

    Args:
        token: The bearer token that every request must carry. Whoever has it can act as any handle.
        home: The folder of the bus. The default is `NATSBUS_HOME`, then `AB_HOME`, then `~/.natsbus`.
        host: A connection to share, as the node does. If it is given, `home` is ignored.
        allowed_hosts: The values of the `Host` header to accept. Loopback names are always accepted.
        allowed_origins: The values of the `Origin` header to accept. Loopback origins are always accepted.

    Raises:
        ValueError: The token is empty.
    """

    def __init__(
        self,
        token: str,
        *,
        home: str | os.PathLike[str] | None = None,
        host: Host | None = None,
        allowed_hosts: Sequence[str] = (),
        allowed_origins: Sequence[str] = (),
    ) -> None:
        if not token:
            raise ValueError("ChatApp needs a bearer token.")
        self._expected = f"bearer {token}".encode()
        self._host = host or Host(own_home(home))
        mcp_server = server(chat_tools.tools(Handles(self._connect)), chat_tools.INSTRUCTIONS)
        self._app = mcp_server.http_app(
            path="/mcp",
            stateless_http=True,
            json_response=True,
            host_origin_protection=True,
            allowed_hosts=list(allowed_hosts),
            allowed_origins=list(allowed_origins),
        )
        self._lifespan: asyncio.Task[None] | None = None
        self._started = asyncio.Event()
        self._answers: WeakValueDictionary[tuple[str, jsonrpc.Identifier], Answer] = WeakValueDictionary()
        """The answers that a call or a chat handle still cares about, by client and call id."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serve one request. An ASGI server calls this.

        The response goes out through `send`, and nothing is returned. A request without the token gets status 401,
        and one with a `Host` or `Origin` that is not allowed is refused too. An error of the bus, such as
        an unreachable server, is not raised: the client gets it as the tool's failed result.

        Args:
            scope: The ASGI scope. Any type other than `http` is ignored.
            receive: Gives the parts of the request, and tells when the client hangs up.
            send: Takes the parts of the response.
        """
        if scope["type"] != "http":
            return
        headers = Headers(scope=scope)
        if not self._has_token(headers):
            advice = "Send the bearer token that `natsbus url --http` prints."
            refusal = PlainTextResponse(advice, 401, {"WWW-Authenticate": "Bearer"})
            await refusal(scope, receive, send)
            return
        if self._lifespan is None:
            self._lifespan = asyncio.create_task(self._run_lifespan())
        await self._started.wait()
        await RequestBodyLimitMiddleware(self._serve, DEFAULT_MAX_REQUEST_BODY_SIZE)(scope, receive, send)

    def _has_token(self, headers: Headers) -> bool:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        return secrets.compare_digest(f"{scheme.lower()} {token}".encode(), self._expected)

    async def _connect(self) -> Host:
        return self._host

    async def _run_lifespan(self) -> None:
        """Start the inner app and keep it running, since a mounted app gets no lifespan events."""
        async with self._app.router.lifespan_context(self._app):
            self._started.set()
            await asyncio.Future()

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            body = await request.body()
        except ClientDisconnect:
            return
        exchange = _Exchange(request, send)
        members = jsonrpc.members_of(body)
        # A client of the revision with batches need not name it. The inner app refuses any other batch.
        revision = request.headers.get("mcp-protocol-version", _REVISION_WITH_BATCHES)
        try:
            if members and revision == _REVISION_WITH_BATCHES:
                await self._serve_batch(exchange, members)
            else:
                await self._serve_message(exchange, body, exchange.send)
        finally:
            exchange.hang_up.cancel()

    async def _serve_batch(self, exchange: "_Exchange", members: list[bytes]) -> None:
        async def response_to(member: bytes) -> Response:
            response = Response()

            async def keep(part: Message) -> None:
                response.status_code = part.get("status", response.status_code)
                response.body = bytes(response.body) + part.get("body", b"")

            await self._serve_message(exchange, member, keep)
            return response

        responses = await each(response_to, members)
        bodies = [bytes(response.body) for response in responses if response.body]
        if responses[0].status_code > 400:  # The request itself is refused, for its origin or its headers.
            whole = Response(responses[0].body, responses[0].status_code)
        elif bodies:
            whole = Response(jsonrpc.joined(bodies), media_type="application/json")
        else:
            whole = Response(status_code=202)
        await whole(exchange.request.scope, exchange.request.receive, exchange.send)

    async def _serve_message(self, exchange: "_Exchange", body: bytes, send: Send) -> None:
        """Have the inner app serve one message, and tell a tool if its caller gives up by a notification."""
        message = jsonrpc.parse(body)
        client = exchange.request.headers.get(_SESSION, "")
        if message.get("method") == "initialize":
            send = _naming_the_client(send)
        elif message.get("method") == "tools/call":
            answer = exchange.new_answer()
            self._answers[client, jsonrpc.identifier_of(message)] = answer
            answers.begin(answer)
        elif cancelled := self._answers.get((client, jsonrpc.cancelled_by(message))):
            cancelled.abandoned.set()
        unread = [{"type": "http.request", "body": body}]

        async def receive() -> Message:
            if unread:
                return unread.pop()
            await asyncio.wait([exchange.hang_up])
            return {"type": "http.disconnect"}

        await self._app(dict(exchange.request.scope), receive, send)


class _Exchange:
    """A request whose body has been read. It tells the answers in its response what becomes of them."""

    def __init__(self, request: Request, send: Send) -> None:
        self.request = request
        self.hang_up = asyncio.create_task(self._watch())
        self._send = send
        self._answers: list[Answer] = []
        # Only the node's own server gives the connection.
        self._connection: HttpConnection | None = request.scope.get("state", {}).get(STATE_KEY)

    def new_answer(self) -> Answer:
        answer = Answer()
        if connection := self._connection:
            answer.was_dropped = lambda: connection.was_reset
        if self.hang_up.done():
            answer.abandoned.set()
        self._answers.append(answer)
        return answer

    async def _watch(self) -> None:
        # After the body, the only thing left to receive is the disconnection.
        await self.request.receive()
        self._abandon()

    def _abandon(self) -> None:
        for answer in self._answers:
            answer.abandoned.set()

    async def send(self, part: Message) -> None:
        if part["type"] == "http.response.body" and not part.get("more_body"):
            # The end of a response also counts as a disconnection, so the watch has to stop first.
            self.hang_up.cancel()
            if self._connection and self._connection.transport.is_closing():
                self._abandon()
            for answer in self._answers:
                answer.is_sent = True
        await self._send(part)


def _naming_the_client(send: Send) -> Send:
    """Add a session id to the response. Older clients repeat it, which tells whose call a cancellation means."""

    async def send_with_name(message: Message) -> None:
        if message["type"] == "http.response.start":
            header = (_SESSION.encode(), secrets.token_hex(8).encode())
            message["headers"] = [*message["headers"], header]
        await send(message)

    return send_with_name
