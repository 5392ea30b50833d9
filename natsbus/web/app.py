"""The page's HTTP side: its files, and a JSON call for each thing that the owner can look at or do."""

import asyncio
import json
import logging
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from natsbus.bus.host import Host
from natsbus.core.errors import BusError, NotFound, Refused, Unreachable
from natsbus.core.message import MAX_PAYLOAD, TOO_LARGE
from natsbus.core.views import View
from natsbus.web import access, actions, queries
from natsbus.web.owner import Owner

log = logging.getLogger(__name__)

_STATIC = Path(__file__).with_name("static")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_LOCKED = "This needs the node's token. Run `natsbus ui` for a link that opens the page."

Call = Callable[..., Awaitable[View]]


def create_app(host: Host, token: str) -> ASGIApp:
    """The page as an ASGI app. Each call needs the node's `token`, or a pass that was signed with it."""
    owner = Owner(host)

    def route(call: Call, method: str) -> Route:
        # Validating with this adapter checks the arguments against the function's signature, and then calls it.
        checked_call: TypeAdapter[Any] = TypeAdapter(call, config={"arbitrary_types_allowed": True})  # type: ignore[arg-type]

        async def endpoint(request: Request) -> Response:
            authorization = request.headers.get("authorization", "")
            if not access.admitted(authorization, token, time.time()):
                return _json({"error": _LOCKED}, 401)
            return await _answer(request, checked_call, owner)

        return Route(f"/api/{call.__name__}", endpoint, methods=[method])

    async def enter(request: Request) -> Response:
        """Trade the one-time code of a link for a pass."""
        if access.redeem(host.home, request.headers.get("x-code", "")):
            return _json({"pass": access.new_pass(token, time.time())})
        return _json({"error": "That link was used before, or is too old."}, 401)

    routes = [
        Route("/", lambda _: FileResponse(_STATIC / "index.html")),
        Mount("/static", StaticFiles(directory=_STATIC)),
        Route("/api/enter", enter, methods=["POST"]),
        *(route(call, "GET") for call in queries.CALLS),
        *(route(call, "POST") for call in actions.CALLS),
    ]
    return _guarded(Starlette(routes=routes))


def _guarded(app: ASGIApp) -> ASGIApp:
    """Refuse the requests of other sites, and put the security headers on every response."""

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if access.own_origin(Headers(scope=scope)):
            await app(scope, receive, with_headers)
        else:
            refusal = PlainTextResponse("The page answers only to itself, on 127.0.0.1. Run `natsbus ui`.", 403)
            await refusal(scope, receive, with_headers)

    return guard


async def _answer(request: Request, call: TypeAdapter[Any], owner: Owner) -> Response:
    """Make the call, and turn its result or its error into a response."""
    try:
        result = await _result(request, call, owner)
        return _json(result.model_dump(mode="json"))
    except Unreachable as error:
        return _json({"error": str(error)}, 503)
    except NotFound as error:
        return _json({"error": str(error)}, 404)
    except BusError as error:
        return _json({"error": str(error)}, 400)
    except asyncio.CancelledError:
        # An open page always has a call waiting when the node stops, and uvicorn would log that as a crash.
        return _json({"error": "The node is stopping. To start it again, run `natsbus up`."}, 503)
    except Exception:
        log.exception("%s failed", request.url.path)
        return _json({"error": "natsbus failed unexpectedly. The node's log has the cause."}, 500)


async def _result(request: Request, call: TypeAdapter[Any], owner: Owner) -> View:
    if request.method == "POST":
        arguments = await _json_body(request)
    else:
        arguments = dict(request.query_params)
    await owner.ready()
    try:
        running: Awaitable[View] = call.validate_python(arguments | {"owner": owner})
    except ValidationError as error:
        faults = [f"{fault['loc'][0]}: {fault['msg']}" for fault in error.errors()]
        raise Refused("; ".join(faults)) from None
    return await running


async def _json_body(request: Request) -> dict[str, Any]:
    data = bytearray()
    async for chunk in request.stream():
        data += chunk
        if len(data) > MAX_PAYLOAD:
            raise Refused(TOO_LARGE)
    try:
        return {**json.loads(data)}
    except (ValueError, TypeError, RecursionError):
        raise Refused("The request must be a JSON object.") from None


def _json(document: Any, status: int = 200) -> Response:
    body = json.dumps(document, separators=(",", ":"))
    return Response(body, status, media_type="application/json")
