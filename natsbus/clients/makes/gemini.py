"""Gemini CLI."""

import json
import os
import re
import time
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from natsbus.clients.makes.client import TOOL_CALL_SEC, Answer, Client, LimitDialog, RunConfig
from natsbus.core.caller import Caller
from natsbus.core.errors import Refused
from natsbus.core.setback import Cause, Setback, cause_of_status
from natsbus.home.folder import write_file

if TYPE_CHECKING:
    from natsbus.clients.setup.per_run import Run

_TRUST_VARIABLE = "GEMINI_CLI_TRUSTED_FOLDERS_PATH"
_LIMIT = r"exhausted your (daily quota|capacity)|RESOURCE_EXHAUSTED"
"""Its JSON gives only the words of a failure."""
_STATUS = r'"code\\*": *(\d{3})'


class Gemini(Client):
    name = "gemini"
    aliases = ("gemini_cli",)
    title = "Gemini CLI"
    next_step = "Restart Gemini CLI, and trust the folder if it asks."
    start_words = ("--prompt-interactive",)
    limit_exit_code = 429 % 256  # It exits with the API's status.
    server_file = "settings.json"
    hooks_file = "settings.json"
    folder_variable = "GEMINI_CLI_HOME"
    url_key = "httpUrl"
    trust = ("trust", True)
    route = "tmux"
    empty_input = "Type your message or @path/to/file"
    busy_sign = "esc to cancel"
    # `setup` never turns these on, because they change how every background command behaves.
    inject_settings = (
        (("tools", "shell", "backgroundCompletionBehavior"), "inject"),
        (("experimental", "modelSteering"), True),
    )
    prompt_event = "BeforeAgent"
    interrupt_event = None
    stop_event = "AfterAgent"
    tool_event = "AfterTool"
    permission_event = "Notification"
    stops_after_failure = True
    failure_words = (b"[API Error",)
    dropping_words = (b'{"$rewindTo"', b'"removeIds":["')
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

    def read_line(self, answer: Answer, line: Mapping[str, Any]) -> Answer:
        match line:
            case {"type": "message", "role": "assistant", "content": piece}:
                return answer._replace(text=answer.text + piece, has_begun=True)
            case {"type": "tool_use", "tool_name": tool}:
                return answer.calling(tool)._replace(text="", shown=f"{answer.text}\n[{tool}]".strip())
            case {"type": "result", "error": {"message": text} as error}:
                is_limit = str(error.get("type")).endswith("QuotaError") or bool(re.search(_LIMIT, text))
                return answer.failing(text, is_limit=is_limit)._replace(resumes_at=_reset_in(text))
            case {"type": "result"}:
                return answer.saying(answer.text)
        return answer

    def failure_in(self, lines: Iterable[dict[str, Any]], now: float) -> Setback | None:
        """It records only the text that it shows. After a server's error it records nothing, and tries for ever."""
        failed = [line for line in lines if line.get("type") == "error"]
        if not failed:
            return None
        words = failed[-1]["content"]
        status = re.search(_STATUS, words)
        cause = Cause.LIMIT if re.search(_LIMIT, words) else cause_of_status(status and int(status[1]))
        return Setback.quoting(cause, words, now)

    def limit_dialog(self, screen: str, now: float) -> LimitDialog | None:
        dialog = screen.rpartition("╭")[2]
        title = re.search(r"^│ (Usage limit reached for .*?) *│", dialog, re.MULTILINE)
        stop = re.search(r"^│[ ●]*(\d)\. Stop\b", dialog, re.MULTILINE)
        if not (title and stop) or self.empty_input in dialog:
            return None
        return LimitDialog(Setback.quoting(Cause.LIMIT, title[1], now, _reset_shown(dialog, now)), stop[1])

    def configure_run(self, run: "Run") -> RunConfig:
        """Gemini CLI takes no settings as arguments, and system files only from root. So it gets a home of its own.

        That holds a copy of the user's settings with natsbus added, and links to all their other files.
        """
        users = self.folder(run.caller, None)
        source = self.server_path(run.caller, None)
        try:
            config = run.read(source)
            config.set_server(self, run.server)
            config.set_hooks(run.hooks)
            settings = config.text()
        except Refused as error:
            raise Refused(f"{self.title} cannot be given the bus with {source}: {error}. Correct the file.") from None

        home = run.scratch / "gemini"
        write_file(home / users.name / source.name, settings)
        for path in [*users.glob("*"), users.with_name(".agents"), users.with_name(".env")]:
            link = home / path.relative_to(users.parent)
            if path.exists() and not os.path.lexists(link):
                link.symlink_to(path.resolve())
        return RunConfig([], {"GEMINI_CLI_HOME": str(home), _TRUST_VARIABLE: str(_trust_file(run, users))})


def _reset_in(text: str) -> float:
    found = re.search(r"reset after (?:(\d+)h)?(?:(\d+)m)?(\d+)[\d.]*s", text)
    if not found:
        return 0
    hours, minutes, seconds = (int(count or 0) for count in found.groups())
    return time.time() + 3600 * hours + 60 * minutes + seconds + 1


def _reset_shown(dialog: str, now: float) -> float:
    """It shows the minute of the reset in this machine's time, and no day."""
    shown = re.search(r"Access resets at (\d\d?):(\d\d)\s([AP])M", dialog)
    if not shown:
        return 0
    hour = int(shown[1]) % 12 + (12 if shown[3] == "P" else 0)
    today = datetime.fromtimestamp(now).astimezone().replace(hour=hour, minute=int(shown[2]), second=59, microsecond=0)
    return (today if today.timestamp() > now else today + timedelta(days=1)).timestamp()


def _trust_file(run: "Run", users: Path) -> Path:
    """An answer to the dialog of trust must outlast the run's home. A job's worktree is trusted if its project is."""
    file = Path(run.caller.variable(_TRUST_VARIABLE) or users / "trustedFolders.json")
    if run.trusted_like is None:
        return file
    try:
        rules = dict(run.read(file).value())
    except Refused:  # Gemini CLI tells of a faulty file itself.
        return file
    for typed, level in sorted(rules.items(), key=lambda rule: -len(rule[0])):  # The longest rule decides.
        covered = Path(typed).parent if level == "TRUST_PARENT" else Path(typed)
        if "\0" not in typed and run.trusted_like.is_relative_to(os.path.realpath(covered)):
            is_trusted = level in ("TRUST_FOLDER", "TRUST_PARENT")
            rules = {str(run.folder): "TRUST_FOLDER" if is_trusted else "DO_NOT_TRUST"}
            break
    own_file = run.scratch / "trusted.json"
    write_file(own_file, json.dumps(rules))
    return own_file
