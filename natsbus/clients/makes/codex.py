"""Codex. `waking/codex/` watches its daemon."""

from pathlib import Path
from typing import Any

from natsbus.clients.makes.client import TOOL_CALL_SEC, Client
from natsbus.home import processes
from natsbus.model.caller import Caller, Tells, variables_that_tell
from natsbus.model.client_registry import Process

NO_CONVERSATION = {"app-server", "exec-server", "exec", "e", "review", "queue", "mcp", "login", "sandbox", "doctor"}
"""The commands under which it shows no conversation in a terminal."""


class Codex(Client):
    name = "codex"
    title = "Codex"
    next_step = "Restart Codex, trust the project, and trust the new hooks in /hooks."
    shell_reaches_bus = False
    start_words = ("--no-daemon",)  # Under the shared daemon, its hooks would not get its variables.
    refuses_mixed_server = True
    reviews_hooks = True
    server_file = "config.toml"
    hooks_file = "hooks.json"
    folder_variable = "CODEX_HOME"
    servers_key = "mcp_servers"
    headers_key = "http_headers"
    more_transport_keys = ("env_vars",)
    shares_process = True
    route = "queue"
    trust = ("default_tools_approval_mode", "approve")

    def skills_folder(self, caller: Caller, project: Path | None) -> Path:
        root = project or caller.user_folder
        return root / ".agents/skills"

    def stdio_entry(self, command: list[str], variables: dict[str, str]) -> dict[str, Any]:
        """Codex passes on to a server only the variables that its entry names."""
        wanted = variables_that_tell(Tells.BUS, Tells.SESSION)
        forwarded = [name for name in wanted if name not in variables]
        return {**super().stdio_entry(command, variables), "env_vars": forwarded}

    def server_timeouts(self) -> dict[str, int]:
        return {"startup_timeout_sec": 30, "tool_timeout_sec": TOOL_CALL_SEC}

    def is_daemon(self, process: Process) -> bool:
        """An editor's own server does not listen on a socket."""
        words = processes.command_line(process.pid)
        return "app-server" in words and "unix://" in words

    def own_route(self, process: Process | None) -> str | None:
        if process is None or processes.app_of(process) != self.name:
            return None
        return None if NO_CONVERSATION & set(processes.command_line(process.pid)) else self.route
