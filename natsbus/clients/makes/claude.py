"""Claude Code."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from natsbus.clients.makes.client import SERVER, Answer, Client, Rule, RunConfig
from natsbus.core.caller import Caller
from natsbus.core.setback import Cause, Setback
from natsbus.home import processes
from natsbus.home.folder import write_file

if TYPE_CHECKING:
    from natsbus.clients.setup.per_run import Run

_USER_FILE = ".claude.json"
_ACCOUNT_ERRORS = (
    "authentication_failed",
    "oauth_org_not_allowed",
    "account_on_hold",
    "verification_required",
    "billing_error",
    "cloud_credential_error",
)


class Claude(Client):
    name = "claude"
    aliases = ("claude_code",)
    title = "Claude Code"
    next_step = "Restart Claude Code, and approve the natsbus server if it asks."
    merges_servers = False
    server_file = ".mcp.json"
    hooks_file = "settings.json"
    private_files = (_USER_FILE,)
    folder_variable = "CLAUDE_CONFIG_DIR"
    more_transport_keys = ("type",)
    tool_event = "PostToolBatch"
    failure_event = "StopFailure"
    failure_words = (b'"isApiErrorMessage"',)
    hooks_off = (("disableAllHooks",), True)
    rewakes = True
    route = "hook"
    rule = Rule(("permissions", "allow"), "mcp__natsbus__*")

    def server_path(self, caller: Caller, project: Path | None) -> Path:
        """The servers are listed outside the `.claude` folder."""
        if project:
            return project / self.server_file
        folder = self.moved_folder(caller) or caller.user_folder
        return folder / _USER_FILE

    def server_folder(self, project: Path | None) -> None:
        """None is needed, because Claude Code sets CLAUDE_PROJECT_DIR for its servers."""

    def stdio_entry(self, command: list[str], variables: dict[str, str]) -> dict[str, Any]:
        return {"type": "stdio", **super().stdio_entry(command, variables)}

    def http_entry(self, url: str, token: str) -> dict[str, Any]:
        return {"type": "http", **super().http_entry(url, token)}

    def named_pid(self, caller: Caller) -> int | None:
        """Another client that was started from Claude Code inherits this variable, and so must not trust it."""
        pid = caller.variable("CLAUDE_PID") or ""
        return int(pid) if pid.isdecimal() else None

    def is_headless(self, caller: Caller) -> bool:
        """True under `claude -p` and the SDKs."""
        entry_point = caller.variable("CLAUDE_CODE_ENTRYPOINT") or ""
        return entry_point.startswith("sdk")

    def has_started(self, caller: Caller, payload: Mapping[str, Any]) -> bool:
        """Cursor and others run the hooks in Claude Code's settings too, and would wait for a listener to end."""
        if "cursor_version" in payload:
            return False
        starter = processes.starter(caller)
        named = processes.named_by_claude(caller)
        if named is None:  # An older Claude Code does not name its process.
            return starter is not None and processes.app_of(starter) == self.name
        is_inherited = named != starter and named in processes.ancestors(caller)
        return not is_inherited

    def read_line(self, answer: Answer, line: Mapping[str, Any]) -> Answer:
        match line:
            case {"type": "rate_limit_event", "rate_limit_info": {"status": status} as window}:  # Only with a plan.
                return answer._replace(resumes_at=float(window["resetsAt"]) if status == "rejected" else 0)
            case {"type": "assistant", "error": error, "message": {"content": [{"text": text}, *_]}}:
                return answer.failing(text, is_limit=error == "rate_limit")
            case {"type": "assistant", "message": {"content": [*_, {"type": "tool_use", "name": tool}]}}:
                return answer.calling(tool)._replace(limit="")
            case {"type": "assistant", "message": {"content": [*_, {"type": "text", "text": text}]}}:
                return answer.saying(text)._replace(limit="")
            case {"type": "result", "is_error": True}:
                text = line.get("result") or " ".join(line.get("errors", ())) or line["subtype"]
                if not answer.limit:
                    return answer.failing(text, is_limit=line.get("api_error_status") == 429)
            case {"type": "result", "result": text} if text.strip() != answer.text:
                return answer.saying(text)
        return answer

    def failure_told(self, payload: Mapping[str, Any], now: float) -> Setback:
        error = payload.get("error")
        return Setback.quoting(_cause(error), payload.get("last_assistant_message") or error, now)

    def failure_in(self, lines: Iterable[dict[str, Any]], now: float) -> Setback | None:
        """Only the transcript has the time of a reset."""
        failed = [line for line in lines if line.get("isApiErrorMessage") and not line.get("isSidechain")]
        if not failed:
            return None
        line = failed[-1]
        quota = line.get("quotaLimits") or {}
        resets_at = quota.get("resetsAt") if quota.get("status") == "rejected" else 0
        words = line["message"]["content"][0]["text"]
        return Setback.quoting(_cause(line.get("error")), words, now, resets_at)

    def configure_run(self, run: "Run") -> RunConfig:
        servers = run.scratch / "servers.json"
        write_file(servers, json.dumps({self.servers_key: {SERVER: run.server}}))

        settings = run.scratch / "settings.json"
        config = run.read(settings, "")
        config.set_hooks(run.hooks)
        if run.rule:
            config.add_rule(run.rule)
        # Otherwise it asks, in each new worktree, about the entry that `setup` wrote into the project.
        config.put("disabledMcpjsonServers", [SERVER])
        write_file(settings, config.text())
        # --mcp-config takes every word up to the next option, so it must not be the last.
        return RunConfig(["--mcp-config", str(servers), "--settings", str(settings)], {})


def _cause(error: object) -> Cause:
    if error == "rate_limit":
        return Cause.LIMIT
    return Cause.ACCOUNT if error in _ACCOUNT_ERRORS else Cause.ERROR
