"""The changes that commands make to the `[dispatch]` table: who may start jobs, the models and the webhooks."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from natsbus.core.code import Code
from natsbus.core.errors import NotFound, Refused
from natsbus.core.text import quoted
from natsbus.home.folder import Home
from natsbus.home.identity import real_folder
from natsbus.outbound import webhooks
from natsbus.outbound.settings import Webhook
from natsbus.runners.git.start import AT_HEAD
from natsbus.runners.jobs import branches, config, limits
from natsbus.runners.jobs.config import Allowance, Config


def allow(
    home: Home, project: str, senders: list[str], tests: list[str], folder: Path | None, worktree: bool | None = None
) -> Allowance | None:
    """Add senders and test commands to what a project allows, and give what it allows now. None changes nothing."""

    def widened(settings: Config) -> dict[str, Any]:
        old = settings.allow.get(project, Allowance())
        chosen = str(real_folder(home.caller, folder)) if folder else old.folder
        source = config.project_folder(home, project, chosen)  # refuses a project whose jobs would have nowhere to run
        in_worktrees = old.worktree if worktree is None else worktree
        if in_worktrees:
            branches.plan(home, "0" * 10, source, Code(), AT_HEAD)  # refuses a folder of which no worktree can be made
        if not old.senders and not senders:
            raise Refused(f"Name who may start jobs in {project}, with --from AGENT.")
        changes = {
            "senders": list(dict.fromkeys(old.senders + senders)),
            "test": list(dict.fromkeys(old.test + tests)),
            "folder": chosen,
            "worktree": in_worktrees,
        }
        return as_table(old.model_copy(update=changes))

    return config.put(home, ("allow", project), widened).allow.get(project)


def disallow(
    home: Home, project: str, senders: list[str], tests: list[str], worktree: bool = False
) -> Allowance | None:
    """Take senders, test commands or the worktrees away, or with none the whole allowance. Gives what is left."""

    def narrowed(settings: Config) -> dict[str, Any] | None:
        old = settings.allow.get(project)
        if old is None:
            raise NotFound(f"{project} allows no jobs. `natsbus dispatch status` shows what is allowed.")
        absent = [sender for sender in senders if sender not in old.senders]
        absent += [test for test in tests if test not in old.test]
        if absent:
            raise NotFound(f"{quoted(absent[0])} is not on the list. {described(project, old)}")
        if not senders and not tests and not worktree:
            return None
        senders_left = [sender for sender in old.senders if sender not in senders]
        if not senders_left:
            return None
        tests_left = [test for test in old.test if test not in tests]
        changes = {"senders": senders_left, "test": tests_left, "worktree": old.worktree and not worktree}
        return as_table(old.model_copy(update=changes))

    return config.put(home, ("allow", project), narrowed).allow.get(project)


def as_table(allowance: Allowance) -> dict[str, Any]:
    """An allowance with the keys that `config.toml` has."""
    table = allowance.model_dump(by_alias=True, exclude_none=True)
    if not allowance.worktree:
        del table["worktree"]
    return table


def described(project: str, allowance: Allowance) -> str:
    senders = ", ".join(allowance.senders) or "nobody"
    tests = "no test but the project's"
    if allowance.test:
        tests = f"tests that start with {' or '.join(map(quoted, allowance.test))}"
    where = ", each in a worktree of its own" if allowance.worktree else ""
    return f"{project} takes jobs from {senders}, with {tests}{where}"


def set_model(home: Home, model: str, command: list[str], warn: Callable[[str], None]) -> Config:
    """Add a model or replace one. A program that is missing draws only a warning, since it may be installed later."""
    program, *arguments = command
    is_path = "/" in program
    wanted = str(home.caller.path(program)) if is_path else program  # jobs run in another folder
    if shutil.which(wanted, path=home.caller.search_path):
        program = wanted
    else:
        warn(f"there is no program {quoted(program)} here. Jobs with {model} fail until there is.")
    limits.put_back(home, model)
    return config.put(home, ("models", model), lambda _: [program, *arguments])


def remove_model(home: Home, model: str) -> Config:
    if model not in config.load(home).models:
        raise NotFound(f"No model {quoted(model)} was added. `natsbus dispatch model` lists them.")
    return config.put(home, ("models", model), lambda _: None)


def add_webhook(home: Home, webhook: Webhook) -> str:
    """Add a webhook, or replace the one with its address. Gives the secret that signs its events."""
    config.put(home, ("webhooks",), lambda settings: [*_other_webhooks(settings, webhook.url), webhook.model_dump()])
    return webhooks.secret(home, webhook.url)


def remove_webhook(home: Home, url: str) -> None:
    if all(webhook.url != url for webhook in config.load(home).webhooks):
        raise NotFound("No webhook has that address. `natsbus webhook list` shows them.")
    config.put(home, ("webhooks",), lambda settings: _other_webhooks(settings, url) or None)
    webhooks.forget_secret(home, url)


def _other_webhooks(settings: Config, url: str) -> list[dict[str, Any]]:
    return [webhook.model_dump() for webhook in settings.webhooks if webhook.url != url]
