"""Giving a client the bus for one run, through its arguments and variables. Each make knows its own way.

Nothing is written into the project or the user's settings, and nothing is allowed but natsbus's own tools.
"""

from pathlib import Path

from natsbus.clients.makes import CLIENTS, Client
from natsbus.clients.makes.client import RunConfig
from natsbus.clients.setup import entries
from natsbus.clients.setup.audit import audit
from natsbus.clients.setup.config import Config
from natsbus.clients.setup.options import Options
from natsbus.home.folder import Home


class Run:
    """What one run must be given: the server, and for a worker the hooks too."""

    def __init__(self, client: Client, options: Options, scratch: Path, trusted_like: Path | None = None) -> None:
        """Files go into `scratch`, which must outlast the client. `trusted_like` is the project of a job's worktree."""
        self.caller = options.home.caller
        self.folder = options.project
        self.scratch = scratch
        self.trusted_like = trusted_like
        self.is_job = not options.address
        self.server = entries.server(client, options)
        self.rule = client.rule if options.allow else None
        # Hooks find their session in the variables. So no name reaches their shell, and Codex reviews them only once.
        nameless = options._replace(address=None)
        self.hooks = entries.hooks(client, nameless) if options.worker else {}
        self.plugin = entries.plugin(client, nameless) if options.worker else ""

    def read(self, path: Path, text: str | None = None) -> Config:
        """Every hook imports the makes, so they leave the import of the parsers to this module."""
        return Config(path, text)


def configure_job(home: Home, client_name: str, folder: Path, project: Path, scratch: Path) -> RunConfig:
    """The server alone, since natsbus's hooks do nothing in a job. The server finds its session in the variables."""
    client = CLIENTS[client_name]
    if client.refuses_mixed_server:
        registrations = [audit(client, home, scope) for scope in (None, folder)]
        if any("--http" in found.flags for found in registrations if found):
            return RunConfig([], {})
    trusted_like = project if project != folder else None
    return client.configure_run(Run(client, Options(home, folder), scratch, trusted_like))
