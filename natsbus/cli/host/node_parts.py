"""What the node runs besides its own background tasks. It knows no face, so the parts are put together here."""

from typing import Any

from natsbus.bus import health
from natsbus.bus.host import Host
from natsbus.cli.clients.mcp import loading_tools
from natsbus.clients.usage.sessions import count_tokens
from natsbus.clients.waking.service import keep_routes
from natsbus.clients.waking.turn_watcher import watch_turns
from natsbus.core.errors import BusError
from natsbus.node import needs
from natsbus.node.files import NodeFiles
from natsbus.node.node import HostTask
from natsbus.node.retention import Cleaner
from natsbus.outbound.notify import notifier
from natsbus.runners import answers
from natsbus.runners.commits import service as commits
from natsbus.runners.finishing import sessions as finishing
from natsbus.runners.jobs import background
from natsbus.runners.jobs.retention import remove_old_files
from natsbus.runners.workers import orders
from natsbus.search.index import forget_removed, keep_fresh


def store_tasks() -> list[HostTask]:
    return [
        background.serve,
        background.tell_of_projects,
        keep_fresh,
        needs.keep_hosts_agreed,
        notifier.serve,
        answers.serve,
        commits.serve,
        commits.serve_chunks,
    ]


def lasting_tasks() -> list[HostTask]:
    return [background.keep_dispatcher, keep_routes, watch_turns, count_tokens, finishing.serve, orders.serve]


def cleaners() -> list[Cleaner]:
    return [remove_old_files, forget_removed, finishing.forget_ended, commits.remove_old]


def http_app(host: Host) -> Any:
    loading_tools().join()  # Two threads that import the same packages can each see the other's half made.

    from starlette.applications import Starlette
    from starlette.responses import PlainTextResponse
    from starlette.routing import Mount, Route

    from natsbus.mcp.http import ChatApp
    from natsbus.web.app import create_app

    async def healthz(_: object) -> PlainTextResponse:
        try:
            await health.last_sequence(host)
        except BusError as error:
            return PlainTextResponse(str(error), 503)
        return PlainTextResponse("ok")

    token = NodeFiles(host.home).http_token()
    routes = [
        Route("/healthz", healthz),
        Route("/mcp", ChatApp(token, host=host)),
        Mount("/", create_app(host, token)),
    ]
    return Starlette(routes=routes)
