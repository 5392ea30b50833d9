"""Gemini CLI."""

from pathlib import Path
from typing import Any

from natsbus.clients.makes.client import TOOL_CALL_SEC, Client
from natsbus.model.caller import Caller


class Gemini(Client):
    name = "gemini"
    aliases = ("gemini_cli",)
    title = "Gemini CLI"
    next_step = "Restart Gemini CLI, and trust the folder if it asks."
    start_words = ("--prompt-interactive",)
    server_file = "settings.json"
    hooks_file = "settings.json"
    folder_variable = "GEMINI_CLI_HOME"
    url_key = "httpUrl"
    trust = ("trust", True)
    route = "tmux"
    empty_input = "Type your message or @path/to/file"
    busy_sign = "esc to cancel"
    prompt_event = "BeforeAgent"
    interrupt_event = None
    stop_event = "AfterAgent"
    tool_event = "AfterTool"
    permission_event = "Notification"
    hooks_off = (("hooksConfig", "enabled"), False)
    ticks_per_sec = 1000
    prompts_after_hold = True
    hears_greeting_after_clear = False

    def moved_folder(self, caller: Caller) -> Path | None:
        """Its variable stands in for the user's whole folder."""
        moved = super().moved_folder(caller)
        return moved / ".gemini" if moved else None

    def other_skills_folders(self, caller: Caller, project: Path | None) -> list[Path]:
        return [self.folder(caller, project).parent / ".agents/skills"]

    def server_timeouts(self) -> dict[str, int]:
        return {"timeout": TOOL_CALL_SEC * self.ticks_per_sec}

    def hold_turn(self, reason: str) -> dict[str, Any]:
        return {"decision": "deny", "reason": reason}

    def named_project(self, caller: Caller) -> str | None:
        return caller.variable("GEMINI_PROJECT_DIR")
