"""Who is calling: the folder, the variables and the process that a call comes from.

The faces build this value, and the code below them reads nothing else of its surroundings. That is what
lets one process serve several callers.
"""

import os
from collections.abc import Mapping
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from natsbus.core.errors import Refused


class Tells(Enum):
    """What an environment variable tells natsbus."""

    BUS = "which bus to use, and how"
    SESSION = "which session the user chose"
    SURROUNDINGS = "which folder, client and terminal the call comes from"


WORKER_VARIABLE = "NATSBUS_WORKER"
"""It is set in a spawned client that was given hooks of its own."""

SPAWN_VARIABLE = "NATSBUS_SPAWN"
"""It holds the id of a spawned client's first task, and marks every process that stems from that client."""

VARIABLES = {
    "NATSBUS_HOME": Tells.BUS,
    "NATSBUS_URL": Tells.BUS,
    "NATSBUS_SERVER": Tells.BUS,
    "NATSBUS_DIRECT": Tells.BUS,
    "NATSBUS_JOB": Tells.SESSION,
    "AB_HOME": Tells.BUS,
    "AB_HOST": Tells.BUS,
    "AB_AGENT": Tells.SESSION,
    "AB_SESSION_SLUG": Tells.SESSION,
    "AB_SESSION_TTL_MIN": Tells.BUS,
    "AB_CWD": Tells.SURROUNDINGS,
    WORKER_VARIABLE: Tells.SURROUNDINGS,
    SPAWN_VARIABLE: Tells.SURROUNDINGS,
    "PWD": Tells.SURROUNDINGS,
    "TMUX": Tells.SURROUNDINGS,
    "TMUX_PANE": Tells.SURROUNDINGS,
    "CLAUDECODE": Tells.SURROUNDINGS,
    "CLAUDE_CODE_SESSION_ID": Tells.SURROUNDINGS,
    "CLAUDE_ENV_FILE": Tells.SURROUNDINGS,
    "CLAUDE_PID": Tells.SURROUNDINGS,
    "CLAUDE_PROJECT": Tells.SURROUNDINGS,
    "CLAUDE_PROJECT_DIR": Tells.SURROUNDINGS,
    "CODEX_SESSION_ID": Tells.SURROUNDINGS,
    "CODEX_THREAD_ID": Tells.SURROUNDINGS,
    "GEMINI_CLI": Tells.SURROUNDINGS,
    "GEMINI_PROJECT_DIR": Tells.SURROUNDINGS,
    "GEMINI_SESSION_ID": Tells.SURROUNDINGS,
}

# What a client sets for the programs that it starts, besides the above. The user's own settings and keys have the
# same first words (CLAUDE_CODE_USE_BEDROCK, CODEX_HOME, GEMINI_API_KEY), and another client needs those.
_CLIENTS_OWN = (
    "CLAUDE_CODE_ENTRYPOINT",
    "CLAUDE_CODE_EXECPATH",
    "CLAUDE_CODE_LAUNCHED_BY_SESSION_IDS",
    "CLAUDE_CODE_PERSONS_COREDUMP_FILTER",
    "CLAUDE_CODE_SSE_PORT",
    "CLAUDE_EFFORT",
    "CLAUDE_PLUGIN_DATA",
    "CLAUDE_PLUGIN_ROOT",
    "CODEX_CI",
    "CODEX_VERSION",
    "GEMINI_CLI_NO_RELAUNCH",
    "GEMINI_CWD",
    "GEMINI_PLANS_DIR",
    "OPENCODE",
    "OPENCODE_PID",
)
_CLIENTS_OWN_PREFIXES = (
    "CLAUDE_BG_",
    "CLAUDE_CODE_BRIDGE_",
    "CLAUDE_CODE_CHILD_",
    "CLAUDE_CODE_MESSAGING_",
    "CLAUDE_CODE_SESSION_",
    "CLAUDE_CODE_STARTER_",
    "CLAUDE_SESSION_",
    "CODEX_MANAGED_",
    "CODEX_MCP_PARENT_",
    "CODEX_PERMISSION_",
    "CODEX_SANDBOX",
    "CODEX_TOOL_CALL_",
    "GEMINI_CLI_ACTIVE_",
    "GEMINI_CLI_IDE_",
    "GEMINI_CLI_IN_SHELL",
    "GEMINI_CLI_NESTED_",
)


def is_personal(name: str) -> bool:
    """Whether a variable belongs to one session, client or terminal, and so must not pass to another."""
    if name in VARIABLES:
        return VARIABLES[name] is not Tells.BUS
    return name in _CLIENTS_OWN or name.startswith(_CLIENTS_OWN_PREFIXES)


def variables_that_tell(*kinds: Tells) -> list[str]:
    return [name for name, kind in VARIABLES.items() if kind in kinds]


class Caller(NamedTuple):
    folder: Path | None
    """The working directory, or None if it has been deleted."""
    variables: Mapping[str, str]
    pid: int
    parent_pid: int

    def variable(self, name: str) -> str | None:
        """An environment variable, unless it is empty or a `${NAME}` that a client left unexpanded."""
        value = self.variables.get(name, "").strip()
        if not value or "${" in value:
            return None
        return value

    @property
    def working_folder(self) -> Path:
        if self.folder is None:
            raise Refused("The working directory no longer exists. Change folder, or pass --as.")
        return self.folder

    @property
    def user_folder(self) -> Path:
        """The folder that `~` stands for."""
        return Path(self.variables.get("HOME") or os.path.expanduser("~"))  # noqa: PTH111, TID251

    @property
    def search_path(self) -> str:
        """Where the caller's shell looks for programs."""
        return self.variables.get("PATH", os.defpath)

    def path(self, typed: str | os.PathLike[str]) -> Path:
        """The absolute path that the caller means, with `~` expanded and links left as they are."""
        path = Path(typed)
        if path.parts[:1] == ("~",):
            return self.user_folder.joinpath(*path.parts[1:])
        # This expands `~name`, and leaves it alone if there is no such user.
        path = Path(os.path.expanduser(path))  # noqa: PTH111, TID251
        if path.is_absolute():
            return path
        return self.working_folder / path

    def child_variables(self, **more: str) -> dict[str, str]:
        """The environment for a process that is no part of the caller's session, client or terminal."""
        kept = {name: value for name, value in self.variables.items() if not is_personal(name)}
        return kept | more
