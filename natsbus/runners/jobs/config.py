"""The `[dispatch]` table of `config.toml`: what may run on this host, with which models, and who hears of it."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from natsbus.clients.makes import CLIENTS
from natsbus.core.address import EXTERNAL, Address, fold, name
from natsbus.core.errors import Refused, Unreadable
from natsbus.core.text import quoted, suggestion
from natsbus.home import config_file
from natsbus.home.folder import Home, read_text, write_file
from natsbus.home.identity import real_folder
from natsbus.outbound.settings import OneOrMany, Webhook
from natsbus.runners.jobs import words

_CLAUDE = ["claude", "-p", "--permission-mode", "acceptEdits", "--allowedTools", "mcp__natsbus__*"]
_CLAUDE += ["--output-format", "stream-json", "--verbose"]
_CODEX = ["codex", "exec", "-s", "workspace-write", "--skip-git-repo-check", "--json"]
_OPUS = [*_CLAUDE, "--model", "opus"]
PRESETS = {
    "sonnet": [*_CLAUDE, "--model", "sonnet"],
    "opus": _OPUS,
    "codex": [*_CODEX, "-"],
    "gemini": ["gemini", "--approval-mode", "auto_edit", "-o", "stream-json", "-p", "Do the job described above."],
    "opencode": ["opencode", "run", "--format", "json"],
    "opus-4.5": _OPUS,
    "codex-5.2": [*_CODEX, "-"],
    "codex-5.2-high": [*_CODEX, "-c", 'model_reasoning_effort="high"', "-"],
}
"""No command names a model's version, since makers retire those. The last three names are Agent Inbox's."""

_SAME_AS = {"opus-4.5": "opus", "codex-5.2": "codex", "codex-5.2-high": "codex", "opus": "opus-4.5"}
"""Whose replacement a preset follows. An owner who replaced `opus-4.5` meant the model of grave jobs, now `opus`."""


MAX_MODELS = 8


def model_name(typed: str) -> str:
    model = typed.strip().lower()
    is_one_word = model.isprintable() and " " not in model and "," not in model
    if not is_one_word or not 0 < len(model) <= 64:
        raise Refused(f"{quoted(typed)} is not a valid model name. Use one word of up to 64 characters.")
    return model


def model_names(typed: str) -> list[str]:
    """The models of `A,B`, in order of preference."""
    models = list(dict.fromkeys(map(model_name, typed.split(","))))
    if len(models) > MAX_MODELS:
        raise Refused(f"Name at most {MAX_MODELS} models.")
    return models


def sender_name(typed: str) -> str:
    sender = Address.parse(typed)
    if sender.agent == EXTERNAL.agent:
        raise Refused("'external' is any plain NATS client, so it can never start a job. Name an agent.")
    return str(sender)


def command_prefix(typed: str) -> str:
    words.split(typed)  # It refuses what cannot be read as a command.
    return typed.strip()


_Command = Annotated[list[Annotated[str, Field(pattern=r"^[^\x00]*$")]], Field(min_length=1)]
_Model = Annotated[str, AfterValidator(model_name)]
_Project = Annotated[str, AfterValidator(lambda typed: name(typed, "project"))]
_Sender = Annotated[str, AfterValidator(sender_name)]
_Prefix = Annotated[str, AfterValidator(command_prefix)]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, extra="forbid")


class Allowance(_Table):
    """Who may start jobs in one project, with which test commands, and in which folder."""

    senders: Annotated[list[_Sender], OneOrMany] = Field(default=[], alias="from")
    test: Annotated[list[_Prefix], OneOrMany] = []
    folder: str | None = None
    worktree: bool = False
    """Whether each job gets a worktree and a branch of its own."""


class Config(_Table):
    max_jobs: int = Field(2, ge=1, le=64)
    memory_command: _Command | None = None
    triage_model: _Model | None = None
    models: dict[_Model, _Command] = {}
    allow: dict[_Project, Allowance] = {}
    webhooks: list[Webhook] = []

    def wants_worktree(self, project: str) -> bool:
        return project in self.allow and self.allow[project].worktree

    def commands(self) -> dict[str, list[str]]:
        """The command of every model. The owner's own definition goes before a preset."""
        followed = {model: self.models[other] for model, other in _SAME_AS.items() if other in self.models}
        return PRESETS | followed | self.models

    def is_preset(self, model: str) -> bool:
        """Whether the model's command is natsbus's own."""
        return model not in self.models and _SAME_AS.get(model) not in self.models

    def client_of(self, model: str) -> str:
        """The client whose JSON a model's command prints. It is empty for the owner's own command."""
        return self.command(model)[0] if self.is_preset(model) else ""

    def restrained(self, model: str, variables: Mapping[str, str]) -> dict[str, str]:
        """A program's variables, with those that restrain a preset. The owner's own values stand."""
        client = self.client_of(model)
        return {**(CLIENTS[client].restraints() if client else {}), **variables}

    def require(self, models: str) -> None:
        """Refuse unless each model of `A,B` is known."""
        for model in model_names(models):
            self.command(model)

    def command(self, model: str) -> list[str]:
        """The command that runs a model's agent."""
        known = self.commands()
        if model not in known:
            raise Refused(
                f"There is no model {quoted(model)}.{suggestion(model, known)} "
                "To add one: natsbus dispatch model NAME -- COMMAND"
            )
        return known[model]


def load(home: Home) -> Config:
    """Read the settings anew each time, so that a change needs no restart."""
    return _checked(home.config(), home.config_file)


def _checked(document: dict[str, Any], path: Path) -> Config:
    table = document.get("dispatch", {})
    if not isinstance(table, dict):
        raise Unreadable(f"{path}: dispatch must be a table. Write it as [dispatch].")
    try:
        return Config.model_validate(table)
    except ValidationError as error:
        raise Unreadable(f"{path}: dispatch.{complaint(error)}. Correct the file.") from None
    except Refused as error:
        raise Unreadable(f"{path}, under [dispatch]: {error}") from None


def complaint(error: ValidationError) -> str:
    """The first fault that pydantic found, as `where: what`."""
    first = error.errors()[0]
    where = ".".join(str(part) for part in first["loc"])
    if first["type"] == "extra_forbidden":
        return f"{where}: no such setting"
    return f"{where}: {first['msg'].lower()}"


def put(home: Home, path: tuple[str, ...], value_for: Callable[[Config], Any]) -> Config:
    """Set one value under `[dispatch]`, and give the new settings. The rest of the file keeps its comments.

    `value_for` makes the value from the present settings. If it gives None, the value is removed.
    """
    file = home.config_file
    normalized = fold if path[0] == "allow" else str.lower
    with home.locked("config"):
        value = value_for(load(home))
        text = config_file.with_value(read_text(file) or "", file, ("dispatch", *path), value, normalized)
        config = _checked(config_file.parse(text, file), file)
        write_file(file, text)
    return config


def jobs_folder(home: Home, settings: Config, project: str) -> Path:
    """`project_folder`, with the choice that the settings have."""
    allowance = settings.allow.get(project)
    return project_folder(home, project, allowance.folder if allowance else None)


def project_folder(home: Home, project: str, chosen: str | None) -> Path:
    """Where a project's jobs run: in the folder that was chosen for them, or else in its only one."""
    candidates = [rule.pattern for rule in home.roster().rules if rule.agent == project]
    if chosen:
        candidates = [chosen]
    paths = {real_folder(home.caller, typed) for typed in candidates}
    folders = [path for path in paths if path.is_dir()]
    if len(folders) == 1:
        return folders[0]

    choose = f"natsbus dispatch allow {project} --folder PATH"
    if folders:
        raise Refused(f"{project} has {len(folders)} folders. Choose the one for its jobs: {choose}")
    if chosen:
        raise Refused(f"{quoted(chosen)} is not a folder. Choose another: {choose}")
    raise Refused(f"{project} has no folder on this host. Give it one: natsbus register {project} PATH")
