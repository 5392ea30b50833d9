"""Cursor. It gets the MCP server and the skill, and no hooks."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from natsbus.clients.makes.client import SERVER, Client, RunConfig
from natsbus.home.folder import write_file

if TYPE_CHECKING:
    from natsbus.clients.setup.per_run import Run


class Cursor(Client):
    name = "cursor"
    title = "Cursor"
    next_step = "Restart Cursor, and turn the natsbus server on in its MCP settings."
    merges_servers = False
    server_file = "mcp.json"
    terminal_program = "cursor-agent"  # `cursor` opens the editor.

    def server_folder(self, project: Path | None) -> str:
        """Cursor fills this in itself, so it is right in the user's own file too."""
        return "${workspaceFolder}"

    def configure_run(self, run: "Run") -> RunConfig:
        """Cursor takes a server for one run only as part of a plugin."""
        run.server[self.variables_key]["AB_CWD"] = str(run.folder)
        plugin = run.scratch / "cursor"
        write_file(plugin / ".cursor-plugin/plugin.json", json.dumps({"name": "natsbus-worker"}))
        write_file(plugin / self.server_file, json.dumps({self.servers_key: {SERVER: run.server}}))
        return RunConfig(["--plugin-dir", str(plugin)], {})
