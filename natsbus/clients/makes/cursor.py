"""Cursor. It gets the MCP server and the skill, and no hooks."""

from pathlib import Path

from natsbus.clients.makes.client import Client


class Cursor(Client):
    name = "cursor"
    title = "Cursor"
    next_step = "Restart Cursor, and turn the natsbus server on in its MCP settings."
    merges_servers = False
    server_file = "mcp.json"

    @property
    def terminal_program(self) -> str:
        """`cursor` opens the editor."""
        return "cursor-agent"

    def server_folder(self, project: Path | None) -> str:
        """Cursor fills this in itself, so it is right in the user's own file too."""
        return "${workspaceFolder}"
