"""Codex. `waking/codex/` watches its daemon."""

import json
import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from natsbus.clients.makes.client import SERVER, TOOL_CALL_SEC, Answer, Client, RunConfig
from natsbus.core.caller import Caller, Tells, variables_that_tell
from natsbus.core.client_registry import Process
from natsbus.core.setback import Cause, Setback, cause_of_status
from natsbus.home import processes

if TYPE_CHECKING:
    from natsbus.clients.setup.per_run import Run

NO_CONVERSATION = {"app-server", "exec-server", "exec", "e", "review", "queue", "mcp", "login", "sandbox", "doctor"}
"""The commands under which it shows no conversation in a terminal."""
_LIMIT = r"hit your (usage limit|spend cap)|out of credits|Quota exceeded|Rate limit (reached|exceeded)|status:? 429"
"""`codex exec` gives only the words of a failure."""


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
    failure_words = (b'"task_complete"', b'"token_count"')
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

    def size_of(self, text: str) -> int:
        """Its limit is 2,500 tokens, which it takes for 4 bytes each."""
        return len(text.encode(errors="replace"))

    def is_daemon(self, process: Process) -> bool:
        """An editor's own server does not listen on a socket."""
        words = processes.command_line(process.pid)
        return "app-server" in words and "unix://" in words

    def own_route(self, process: Process | None) -> str | None:
        if process is None or processes.app_of(process) != self.name:
            return None
        return None if NO_CONVERSATION & set(processes.command_line(process.pid)) else self.route

    def read_line(self, answer: Answer, line: Mapping[str, Any]) -> Answer:
        match line:
            case {"type": "item.completed", "item": {"type": "agent_message", "text": text}}:
                return answer.saying(text)
            case {"type": "item.started", "item": item}:
                return answer.calling(item.get("command") or item.get("tool") or item["type"])
            case {"type": "turn.failed", "error": {"message": text}}:
                failed = answer.failing(text, is_limit=bool(re.search(_LIMIT, text, re.IGNORECASE)))
                return failed._replace(resumes_at=_reset_in(text))
        return answer

    def failure_in(self, lines: Iterable[dict[str, Any]], now: float) -> Setback | None:
        """No hook tells of a failed turn. The line before its end has the state of the account's limits."""
        failure = None
        resets_at = 0
        for line in lines:
            event = line["payload"] if line.get("type") == "event_msg" else {}
            if event.get("type") == "token_count":
                resets_at = _reset_of(event.get("rate_limits") or {})
            elif event.get("type") == "task_complete" and (error := event.get("error")):
                failure = Setback.quoting(_cause(error.get("codex_error_info")), error.get("message"), now, resets_at)
        return failure

    def configure_run(self, run: "Run") -> RunConfig:
        # Codex begins its first turn without the tools of a server that is slow to start, unless that is required.
        overrides: dict[str, object] = {f"{self.servers_key}.{SERVER}": run.server | {"required": True}}
        for event, hooks in run.hooks.items():
            overrides[f"hooks.{event}"] = [{"hooks": hooks}]
        arguments = []
        for key, value in overrides.items():
            arguments += ["-c", f"{key}={_inline_toml(value)}"]
        return RunConfig(arguments, {})


def _reset_in(text: str) -> float:
    """Codex names the minute, in local time, and the day unless that is today. This gives the minute's end."""
    found = re.search(r"ry again at (?:(\w+ \d+)\w*, (\d+) )?(\d+:\d+ [AP]M)", text)
    if not found:
        return 0
    day = f"{found[1]} {found[2]}" if found[1] else datetime.now().strftime("%b %d %Y")
    try:
        return datetime.strptime(f"{day} {found[3]}", "%b %d %Y %I:%M %p").timestamp() + 60
    except ValueError:
        return 0


def _cause(info: object) -> Cause:
    if isinstance(info, dict):  # Such as {"http_connection_failed": {"http_status_code": 401}}.
        details = next(iter(info.values()), None) or {}
        return cause_of_status(details.get("http_status_code"))
    if info in ("usage_limit_exceeded", "rate_limit_exceeded"):
        return Cause.LIMIT
    return Cause.ACCOUNT if info == "unauthorized" else Cause.ERROR


def _reset_of(limits: dict[str, Any]) -> int:
    """The work can go on when the last of the windows that are used up is reset."""
    windows = [limits.get(name) or {} for name in ("primary", "secondary")]
    return max((one.get("resets_at") or 0 for one in windows if one.get("used_percent", 0) >= 100), default=0)


def _inline_toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_inline_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_inline_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)
