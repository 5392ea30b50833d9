"""OpenCode. It has no hooks of its own, so `opencode.js` is installed as a plugin and calls ours."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from natsbus.clients.makes.client import TOOL_CALL_SEC, Answer, Client, Files, Rule, RunConfig
from natsbus.core.caller import Caller
from natsbus.core.errors import Refused
from natsbus.core.setback import Setback, cause_of_status
from natsbus.home.folder import write_file

if TYPE_CHECKING:
    from natsbus.clients.setup.per_run import Run

_RUN_PLUGIN = "natsbus-worker.js"
"""Its name differs from that of the plugin which `setup` writes, so that OpenCode never takes them for one."""
_JOB_PLUGIN = Path(__file__).with_name("opencode-job.js")


class OpenCode(Client):
    name = "opencode"
    aliases = ("open_code",)
    title = "OpenCode"
    next_step = "Restart OpenCode."
    start_words = ("--prompt",)
    server_file = "opencode.json"
    schema = "https://opencode.ai/config.json"
    servers_key = "mcp"
    variables_key = "environment"
    more_transport_keys = ("type",)
    rule = Rule(("permission",), "natsbus_*", "allow")
    rewakes = True
    route = "plugin"

    def moved_folder(self, caller: Caller) -> Path:
        """The user's own folder is never `~/.opencode`."""
        return caller.path(caller.variable("XDG_CONFIG_HOME") or "~/.config") / self.name

    def files(self, caller: Caller, project: Path | None) -> Files:
        plugin = self.folder(caller, project) / "plugins/natsbus.js"
        return super().files(caller, project)._replace(plugin=plugin)

    def server_path(self, caller: Caller, project: Path | None) -> Path:
        """It reads both spellings. The one for comments is edited if it is the only one."""
        plain = (project or self.folder(caller, None)) / self.server_file
        commented = plain.with_suffix(".jsonc")
        if commented.exists() and not plain.exists():
            return commented
        return plain

    def other_skills_folders(self, caller: Caller, project: Path | None) -> list[Path]:
        root = project or caller.user_folder
        return [root / ".claude/skills", root / ".agents/skills"]

    def server_folder(self, project: Path | None) -> None:
        """None is needed, because OpenCode starts its servers in the project."""

    def stdio_entry(self, command: list[str], variables: dict[str, str]) -> dict[str, Any]:
        return {"type": "local", "command": command, self.variables_key: variables}

    def server_command(self, entry: Mapping[str, Any]) -> list[str]:
        words = entry.get("command")
        if not (words and isinstance(words, list)):
            return [str(words)]
        return [str(word) for word in words]

    def http_entry(self, url: str, token: str) -> dict[str, Any]:
        return {"type": "remote", **super().http_entry(url, token)}

    def server_timeouts(self) -> dict[str, int]:
        return {"timeout": TOOL_CALL_SEC * 1000}

    @property
    def has_hooks(self) -> bool:
        return True

    def read_line(self, answer: Answer, line: Mapping[str, Any]) -> Answer:
        match line:
            case {"type": "text", "part": {"text": text}}:
                return answer.saying(text)
            case {"type": "tool_use", "part": {"tool": tool}}:
                return answer.calling(tool)
            case {"type": "error", "error": error}:
                data = error.get("data", {})
                failed = answer.failing(data.get("message") or error["name"], is_limit=data.get("statusCode") == 429)
                pause = str(data.get("responseHeaders", {}).get("retry-after"))
                return failed._replace(resumes_at=time.time() + int(pause) if pause.isdecimal() else 0)
        return answer

    def failure_told(self, payload: Mapping[str, Any], now: float) -> Setback:
        """The plugin has put OpenCode's event into these keys."""
        cause = cause_of_status(payload.get("status"))
        return Setback.quoting(cause, payload.get("error"), now, payload.get("resets_at"))

    def restraints(self) -> dict[str, str]:
        """It has no sandbox, and by default asks nobody."""
        return {"OPENCODE_PERMISSION": '{"bash": "deny", "webfetch": "deny"}'}

    def configure_run(self, run: "Run") -> RunConfig:
        variable = "OPENCODE_CONFIG_CONTENT"
        try:
            config = run.read(Path(self.server_file), run.caller.variables.get(variable, ""))
            config.set_server(self, run.server)
            if run.rule:
                config.add_rule(run.rule)
            if source := _JOB_PLUGIN.read_text() if run.is_job else run.plugin:
                plugin = run.scratch / _RUN_PLUGIN
                write_file(plugin, source)
                others = [one for one in config.value("plugin") or () if not str(one).endswith(_RUN_PLUGIN)]
                config.put("plugin", [*others, plugin.as_uri()])
            return RunConfig([], {variable: config.text()})
        except Refused as error:
            raise Refused(f"{self.title} cannot be given the bus with {variable}: {error}. Correct it.") from None
