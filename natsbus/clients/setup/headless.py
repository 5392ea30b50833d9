"""Giving a preset's client the bus for one job, with no `setup` in the project."""

import json
import os
from contextlib import suppress
from pathlib import Path

from natsbus.clients.makes import CLIENTS, Client
from natsbus.clients.setup import jsonc
from natsbus.clients.setup.audit import audit
from natsbus.clients.setup.config import read_exactly
from natsbus.clients.setup.options import Options
from natsbus.clients.setup.per_run import RunConfig, configure_run
from natsbus.errors import Refused
from natsbus.home.folder import Home, write_file

_GEMINIS_TRUST = "GEMINI_CLI_TRUSTED_FOLDERS_PATH"


def configure_job(home: Home, client_name: str, folder: Path, project: Path, scratch: Path) -> RunConfig:
    """The server alone, since natsbus's hooks do nothing in a job. The server finds its session in the variables."""
    client = CLIENTS[client_name]
    if client.refuses_mixed_server and _has_http_entry(client, home, folder):
        return RunConfig([], {})
    run_config = configure_run(client, Options(home, folder), scratch)
    trust_file = run_config.variables.get(_GEMINIS_TRUST)
    if trust_file and folder != project:
        with suppress(Refused, ValueError):  # Gemini CLI tells of a faulty file itself.
            own_file = scratch / "trusted.json"
            write_file(own_file, json.dumps(_trust_in_worktree(Path(trust_file), folder, project)))
            run_config.variables[_GEMINIS_TRUST] = str(own_file)
    return run_config


def _has_http_entry(client: Client, home: Home, folder: Path) -> bool:
    registrations = [audit(client, home, scope) for scope in (None, folder)]
    return any("--http" in found.flags for found in registrations if found)


def _trust_in_worktree(file: Path, folder: Path, project: Path) -> dict[str, str]:
    """The user's rules for Gemini CLI, with a worktree trusted only if its project is. The longest rule decides."""
    rules = jsonc.loads(read_exactly(file) or "{}")
    if not isinstance(rules, dict):
        raise Refused("it is not an object")
    for typed in sorted(rules, key=len, reverse=True):
        level = rules[typed]
        covered = Path(typed).parent if level == "TRUST_PARENT" else Path(typed)
        if project.is_relative_to(os.path.realpath(covered)):
            is_trusted = level in ("TRUST_FOLDER", "TRUST_PARENT")
            return {str(folder): "TRUST_FOLDER" if is_trusted else "DO_NOT_TRUST"}
    return rules
