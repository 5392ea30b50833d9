"""The chat endpoint inside a server of your own, at /agents/mcp.

Run `natsbus up` first, then: CHAT_TOKEN=choose-one python examples/own_server.py 8000
"""

import os
import sys

import uvicorn
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Mount, Route

from natsbus.mcp.http import ChatApp

app = Starlette(
    routes=[
        Route("/", lambda request: PlainTextResponse("My own pages go here.")),
        Mount("/agents", ChatApp(os.environ["CHAT_TOKEN"])),
    ]
)

uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]))
