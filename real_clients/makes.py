"""Each make of client: its program, the settings that point it at the scripted model, and its names for things."""

import json
import os
import platform
from pathlib import Path

from real_clients import install
from real_clients.dialects import Step

_KEY = "made-up-key"
_PROCESSOR = {"x86_64": "x64", "aarch64": "arm64"}.get(platform.machine())


def _installed(path):
    return str(Path(os.environ[install.VARIABLE]) / "node_modules" / path)


def _write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content, indent=2))


class Make:
    name: str
    package: str
    route: str
    """What `status` shows under "woken by"."""
    ready: str
    """Text on the screen of a client that takes a prompt."""
    dialogs: tuple[tuple[str, list[str]], ...] = ()
    """The first-run dialogs: some text of each, and the keys that accept it."""
    trusting: tuple[str, ...] = ("Enter",)
    """The keys that trust a new folder."""
    asking: str
    """Text on the screen at a permission prompt."""
    clear = "/clear"
    quit = "/quit"

    def prepare(self, home, folder, model_url):
        """Write the user's settings, as they are before natsbus is set up."""

    def variables(self, model_url):
        return {}


class Claude(Make):
    name = "claude"
    package = "@anthropic-ai/claude-code"
    route = "hook"
    ready = "? for shortcuts"
    trusting = ("Down", "Enter")
    asking = "Do you want to"
    resume = ("--continue",)
    quit = "/exit"
    dialogs = (("New MCP server", ["Up", "Up", "Enter"]), ("auto mode", ["Escape"]))

    def command(self):
        return [_installed(f"@anthropic-ai/claude-code-linux-{_PROCESSOR}/claude")]

    def prepare(self, home, folder, model_url):
        trusted = {str(folder): {"hasTrustDialogAccepted": True}}
        _write(home / ".claude.json", {"hasCompletedOnboarding": True, "projects": trusted})
        _write(home / ".claude/settings.json", {"permissions": {"defaultMode": "default"}})

    def variables(self, model_url):
        return {
            "ANTHROPIC_BASE_URL": model_url,
            "ANTHROPIC_AUTH_TOKEN": _KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
        }

    def call(self, tool, arguments):
        return Step(tool=f"mcp__natsbus__{tool}", arguments=arguments)

    def shell(self, command, *, asks=False):
        return Step(tool="Bash", arguments={"command": command})

    def write(self, path):
        return Step(tool="Write", arguments={"file_path": str(path), "content": "new\n"})


class Codex(Make):
    name = "codex"
    package = "@openai/codex"
    route = "queue"
    ready = "GPT-5.5"
    asking = "Would you like to"
    resume = ("resume", "--last")
    dialogs = (("Hooks need review", ["Down", "Enter"]),)

    def command(self):
        return [_installed(".bin/codex")]

    def prepare(self, home, folder, model_url):
        settings = f"""\
model_provider = "scripted"
model = "gpt-5.5"
check_for_update_on_startup = false

[model_providers.scripted]
name = "scripted"
base_url = "{model_url}/v1"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0

[notice.model_migrations]
"gpt-5.5" = "gpt-6-sol"

[analytics]
enabled = false

[projects."{folder}"]
trust_level = "trusted"
"""
        _write(home / ".codex/config.toml", settings)

    def call(self, tool, arguments):
        return Step(tool=tool, arguments=arguments, namespace="mcp__natsbus")

    def shell(self, command, *, asks=False):
        arguments = {"cmd": command}
        if asks:
            arguments |= {"sandbox_permissions": "require_escalated", "justification": "May it run?"}
        return Step(tool="exec_command", arguments=arguments)

    def write(self, path):
        return Step(tool="apply_patch", patch=f"*** Begin Patch\n*** Add File: {path.name}\n+new\n*** End Patch\n")


class Gemini(Make):
    name = "gemini"
    package = "@google/gemini-cli"
    route = "tmux"
    ready = "Type your message"
    asking = "Allow once"
    resume = ("--resume", "latest")

    def command(self):
        return [_installed(".bin/gemini")]

    def prepare(self, home, folder, model_url):
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "model": {"name": "gemini-2.5-pro"},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False},
        }
        _write(home / ".gemini/settings.json", settings)
        _write(home / ".gemini/trustedFolders.json", {str(folder): "TRUST_FOLDER"})

    def variables(self, model_url):
        return {"GOOGLE_GEMINI_BASE_URL": model_url, "GEMINI_API_KEY": _KEY}

    def call(self, tool, arguments):
        return Step(tool=f"mcp_natsbus_{tool}", arguments=arguments)

    def shell(self, command, *, asks=False):
        return Step(tool="run_shell_command", arguments={"command": command})

    def write(self, path):
        return Step(tool="write_file", arguments={"file_path": str(path), "content": "new\n"})


class OpenCode(Make):
    name = "opencode"
    package = "opencode-ai"
    route = "plugin"
    ready = "commands"
    asking = "Permission required"
    resume = ("--continue",)
    clear = "/new"
    quit = "/exit"

    def command(self):
        return [_installed(f"opencode-linux-{_PROCESSOR}/bin/opencode")]

    def prepare(self, home, folder, model_url):
        options = {"baseURL": "{env:SCRIPTED_MODEL}/v1", "apiKey": _KEY}
        provider = {"npm": "@ai-sdk/anthropic", "options": options, "models": {"model": {}}}
        settings = {
            "model": "scripted/model",
            "provider": {"scripted": provider},
            "autoupdate": False,
            "permission": {"bash": {"touch *": "ask"}},
        }
        _write(home / ".config/opencode/opencode.json", settings)

    def variables(self, model_url):
        return {"SCRIPTED_MODEL": model_url, "OPENCODE_DISABLE_MODELS_FETCH": "1", "npm_config_offline": "true"}

    def call(self, tool, arguments):
        return Step(tool=f"natsbus_{tool}", arguments=arguments)

    def shell(self, command, *, asks=False):
        return Step(tool="bash", arguments={"command": command, "description": "Run it"})

    def write(self, path):
        return Step(tool="write", arguments={"filePath": str(path), "content": "new\n"})


MAKES = {make.name: make for make in (Claude(), Codex(), Gemini(), OpenCode())}
