"""What the node runs besides its own duties. It knows no face, so the parts are put together here."""

from collections.abc import Callable, Coroutine
from contextlib import suppress
from importlib import import_module
from typing import Any

from natsbus.bus.host import Host
from natsbus.errors import BusError
from natsbus.node.files import NodeFiles
from natsbus.search.index import keep_fresh


def services() -> list[Callable[[Host], Coroutine[Any, Any, None]]]:
    with suppress(ModuleNotFoundError):  # PENDING
        return [import_module("natsbus.dispatch.service").serve, keep_fresh]
    return [keep_fresh]


def http_app(host: Host) -> Any:
    from starlette.applications import Starlette
    from starlette.responses import PlainTextResponse
    from starlette.routing import BaseRoute, Mount, Route

    from natsbus.mcp.http import ChatApp

    async def health(_: object) -> PlainTextResponse:
        try:
            await host.store.mail.last_seq()
        except BusError as error:
            return PlainTextResponse(str(error), 503)
        return PlainTextResponse("ok")

    token = NodeFiles(host.home).http_token()
    routes: list[BaseRoute] = [Route("/healthz", health), Route("/mcp", ChatApp(token, host=host))]
    with suppress(ModuleNotFoundError):  # PENDING
        routes.append(Mount("/", import_module("natsbus.web.app").create_app(host, token)))
    return Starlette(routes=routes)
