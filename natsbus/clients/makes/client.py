"""What natsbus needs to know about an agent client. Each client's own file overrides what differs from this.

Every hook imports these files, so they import nothing slow.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from natsbus.core import records
from natsbus.core.caller import Caller
from natsbus.core.client_registry import Process
from natsbus.core.setback import Cause, Setback
from natsbus.core.usage import Usage

if TYPE_CHECKING:
    from natsbus.clients.setup.per_run import Run

SERVER = "natsbus"
"""The name of our entry among a client's MCP servers."""
TOOL_CALL_SEC = 660
"""How long a client should let a tool run. A blocking read takes up to 600 s."""


class Files(NamedTuple):
    server: Path
    hooks: Path | None
    skill: Path
    plugin: Path | None = None
    """For a client whose hooks are code and not entries."""

    @property
    def rules(self) -> Path:
        return self.hooks or self.server


class Rule(NamedTuple):
    """The entry in a client's settings that allows natsbus's tools."""

    table: tuple[str, ...]
    """The keys that lead to the list or the table of rules."""
    pattern: str
    verdict: str | None = None
    """What a table of rules holds for the pattern. A list holds just the pattern."""


class RunConfig(NamedTuple):
    """What to add to a client's command line and environment."""

    arguments: list[str]
    variables: dict[str, str]


class Answer(NamedTuple):
    """What a run with no user has printed so far."""

    text: str = ""
    """The model's latest words. The last are its closing note."""
    shown: str = ""
    """What the latest line adds to a log."""
    limit: str = ""
    """The client's words for a usage or rate limit that has stopped it."""
    resumes_at: float = 0
    usage: tuple[Usage, ...] = ()
    has_begun: bool = False
    """Whether the model has said or called anything."""

    @classmethod
    def load(cls, document: Mapping[str, Any]) -> "Answer":
        return records.load(cls, document, usage=Usage)

    def saying(self, text: str) -> "Answer":
        return self._replace(text=text.strip(), shown=text.strip(), has_begun=True)

    def calling(self, tool: str) -> "Answer":
        return self._replace(shown=f"[{tool}]", has_begun=True)

    def failing(self, text: str, *, is_limit: bool) -> "Answer":
        return self._replace(shown=text.strip(), limit=text.strip() if is_limit else "")


class LimitDialog(NamedTuple):
    limit: Setback
    stop_key: str
    """The key that closes the dialog, and neither changes the model nor spends anything."""


class Client:
    name: str
    """What the user types. The client's program has this name, and its folder has it after a dot."""
    aliases: tuple[str, ...] = ()
    title: str
    next_step: str
    """What the user must do after `setup`."""
    shell_reaches_bus = True
    """Whether a command in its shell can connect to the bus. A sandbox may forbid that."""

    # How it is spawned.

    start_words: tuple[str, ...] = ()
    """The arguments that come before an interactive session's first prompt."""
    merges_servers = True
    """Whether an entry for a server that one run is given is mixed with the entry in its files."""
    refuses_mixed_server = False
    """Whether it will not start if that mix has both an address and a command."""
    reviews_hooks = False
    """Whether it asks its user about each hook that it has not seen before."""
    terminal_program: str | None = None
    """The program that runs it in a terminal, if that has not its name."""

    def restraints(self) -> dict[str, str]:
        """The variables that keep a run with no user from running commands, if its arguments cannot."""
        return {}

    def configure_run(self, run: "Run") -> RunConfig:
        """Give it the bus for one run, with no `setup`."""
        raise NotImplementedError

    # What it prints as a job's agent.

    limit_exit_code: int | None = None
    """The code with which it exits after a usage or rate limit, if it has one for that."""

    def read_line(self, answer: Answer, line: Mapping[str, Any]) -> Answer:
        """The answer after one more line of its JSON output. A line of another shape may raise any look-up's error."""
        raise NotImplementedError

    # Its files.

    server_file: str
    hooks_file: str | None = None
    private_files: tuple[str, ...] = ()
    """The names of files that only their owner may read."""
    folder_variable: str | None = None
    """The variable with which a user moves the client's folder."""

    def installed(self, caller: Caller) -> bool:
        import shutil

        if self.folder(caller, None).is_dir():
            return True
        return shutil.which(self.name, path=caller.search_path) is not None

    def folder(self, caller: Caller, project: Path | None) -> Path:
        """The client's folder in a project, or with None the user's own."""
        if project:
            return project / f".{self.name}"
        return self.moved_folder(caller) or caller.user_folder / f".{self.name}"

    def moved_folder(self, caller: Caller) -> Path | None:
        if not self.folder_variable:
            return None
        typed = caller.variable(self.folder_variable)
        return caller.path(typed) if typed else None

    def files(self, caller: Caller, project: Path | None) -> Files:
        """The files that `setup` edits in a project, or with None for all of the user's projects."""
        hooks = None
        if self.hooks_file:
            hooks = self.folder(caller, project) / self.hooks_file
        skill = self.skills_folder(caller, project) / "natsbus/SKILL.md"
        return Files(self.server_path(caller, project), hooks, skill)

    def server_path(self, caller: Caller, project: Path | None) -> Path:
        return self.folder(caller, project) / self.server_file

    def skills_folder(self, caller: Caller, project: Path | None) -> Path:
        return self.folder(caller, project) / "skills"

    def other_skills_folders(self, caller: Caller, project: Path | None) -> list[Path]:
        """The folders of other clients from which this one loads skills too."""
        return []

    # Its entry for an MCP server.

    schema = ""
    """The `$schema` that it adds to a server file without one. In a worktree, that edit would pass for work."""
    servers_key = "mcpServers"
    variables_key = "env"
    url_key = "url"
    headers_key = "headers"
    more_transport_keys: tuple[str, ...] = ()
    """Other keys that say how the server is reached. A repeated `setup` replaces them."""

    def server_folder(self, project: Path | None) -> str | None:
        """What to give the MCP server as AB_CWD, since no client promises it a working directory."""
        return str(project) if project else None

    def stdio_entry(self, command: list[str], variables: dict[str, str]) -> dict[str, Any]:
        return {"command": command[0], "args": command[1:], "env": variables}

    def server_command(self, entry: Mapping[str, Any]) -> list[str]:
        """The command line that a stored entry runs."""
        arguments = entry.get("args")
        if not isinstance(arguments, list):
            arguments = []
        return [str(word) for word in (entry.get("command", ""), *arguments)]

    def http_entry(self, url: str, token: str) -> dict[str, Any]:
        return {self.url_key: url, self.headers_key: {"Authorization": f"Bearer {token}"}}

    def server_timeouts(self) -> dict[str, int]:
        """The keys that make the client wait for a blocking read."""
        return {}

    # How natsbus's tools are allowed, so that they run without a permission prompt.

    trust: tuple[str, object] | None = None
    """A key of the server's entry, and its value."""
    rule: Rule | None = None

    def trusts(self, entry: Mapping[str, Any]) -> bool:
        """Whether an entry has the value that `setup` writes. Any other value is the user's."""
        return self.trust is not None and entry.get(self.trust[0]) == self.trust[1]

    # Its hooks.

    start_event = "SessionStart"
    prompt_event = "UserPromptSubmit"
    stop_event = "Stop"
    failure_event: str | None = None
    """When an error of the model's API ends a turn, which fires no stop."""
    interrupt_event: str | None = "Interrupt"
    """When the user cuts a turn short, which fires no stop."""
    end_event = "SessionEnd"
    tool_event = "PostToolUse"
    """After a tool call, and before the model's next request."""
    permission_event = "PermissionRequest"
    """When a permission prompt is shown."""
    hooks_off: tuple[tuple[str, ...], bool] | None = None
    """The keys of the setting that turns every hook off, and the value with which it does."""
    ticks_per_sec = 1
    """The unit of a hook's timeout."""
    rewakes = False
    """Whether a hook that sleeps in the background can start a turn."""
    route: str | None = None
    """Its best way of being woken, as `status` names it."""
    empty_input = ""
    """What its screen shows only while it takes a prompt and nothing has been typed."""
    busy_sign = ""
    """What its screen shows during a turn."""
    inject_settings: tuple[tuple[tuple[str, ...], object], ...] = ()
    """The keys and values of the settings with which it starts a turn when a background command exits."""
    shares_process = False
    """Whether one process runs the hooks of several conversations, so that only their ids tell them apart."""
    prompts_after_hold = False
    """Whether a held stop fires the prompt hook, as if the user had typed."""
    hears_greeting_after_clear = True
    """Whether the model gets the start hook's text after a clear."""

    @property
    def has_hooks(self) -> bool:
        return self.hooks_file is not None

    def add_context(self, event: str, text: str) -> dict[str, Any]:
        """The output with which a hook puts text before the model."""
        return {"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}}

    def size_of(self, text: str) -> int:
        """What a text counts for against the limit of a hook's output. JavaScript counts some characters twice."""
        return len(text.encode("utf-16-le", "replace")) // 2

    def hold_turn(self, reason: str) -> dict[str, Any]:
        """The output with which a stop hook makes the turn go on."""
        return {"decision": "block", "reason": reason}

    def named_project(self, caller: Caller) -> str | None:
        """The project's folder, if the client gives its hooks one that `identify` does not look for itself."""
        return None

    def named_pid(self, caller: Caller) -> int | None:
        """The client's process, if it tells its hooks."""
        return None

    def is_headless(self, caller: Caller) -> bool:
        """Whether this is a run with no user, which ends with its first turn."""
        return False

    def has_started(self, caller: Caller, payload: Mapping[str, Any]) -> bool:
        """Whether it is this client that runs one of its hooks, and no other program that reads its settings."""
        return True

    def is_daemon(self, process: Process) -> bool:
        """Whether the process is a server that the client's terminals share."""
        return False

    def own_route(self, process: Process | None) -> str | None:
        """How the client in this process is woken without tmux, if it can be."""
        return self.route if self.rewakes else None

    # How it tells that a turn has failed.

    stops_after_failure = False
    """Whether its stop hook fires for a failed turn too."""
    failure_words: tuple[bytes, ...] = ()
    """Only the lines of its transcript that hold one of these are given to `failure_in`."""
    dropping_words: tuple[bytes, ...] = ()
    """Its transcript holds one of these if it has dropped an input, with a hook's text, that got no answer."""

    def failure_told(self, payload: Mapping[str, Any], now: float) -> Setback:
        """What the input of its `failure` hook says."""
        return Setback.quoting(Cause.ERROR, payload.get("error"), now)

    def failure_in(self, lines: Iterable[dict[str, Any]], now: float) -> Setback | None:
        """The last failure in these lines of its transcript. It may raise at a line of an unknown shape."""
        return None

    def limit_dialog(self, screen: str, now: float) -> LimitDialog | None:
        """The dialog at which it stands, if it tells of a limit nowhere else."""
        return None
