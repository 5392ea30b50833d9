"""Registering projects and setting their commands, by edits that keep everything else in the two files."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from natsbus.core.address import EXTERNAL, fold, name
from natsbus.core.errors import NotFound, Refused, Unreadable
from natsbus.core.roster import Rule
from natsbus.core.text import quoted, suggestion
from natsbus.home import config_file
from natsbus.home.folder import Home, read_text, write_file
from natsbus.home.identity import real_folder, same_folder


def edit_roster(home: Home, change: Callable[[dict[str, Any]], None]) -> None:
    """Let `change` edit the roster's JSON in place, and write it back."""
    with home.locked("roster"):
        # This raises if the roster is faulty, and so leaves such a file alone.
        home.roster()
        document = home.roster_document()
        change(document)
        write_file(home.roster_file, json.dumps(document, indent=2, ensure_ascii=False) + "\n")


def register(home: Home, project: str, path: Path) -> Rule:
    """Make the folder this agent's. A folder has one agent; an agent may have many folders."""
    agent = name(project, "project")
    folder = real_folder(home.caller, path)
    if agent == EXTERNAL.agent:
        raise Refused("'external' is the name for plain NATS clients. Choose another project name.")
    if not folder.is_dir():
        raise Refused(f"{quoted(path)} is not a folder. Give the project's folder.")

    def is_elsewhere(rule: Rule) -> bool:
        return not same_folder(real_folder(home.caller, rule.pattern), folder)

    def change(document: dict[str, Any]) -> None:
        rules = _keep_rules(home, document, is_elsewhere)
        rules.append({"pattern": str(folder), "match": "prefix", "agent": agent})

    edit_roster(home, change)
    return Rule(str(folder), agent)


def unregister(home: Home, project: str) -> str:
    """Remove the agent's rules. Its mail stays, and its name stays known."""
    agent = name(project, "project")
    known = {rule.agent for rule in home.roster().rules}
    if agent not in known:
        raise NotFound(f"No project {quoted(project)} is registered.{suggestion(agent, known)}")

    def change(document: dict[str, Any]) -> None:
        _keep_rules(home, document, lambda rule: rule.agent != agent)

    write_file(home.path / "unregistered" / agent, "")
    edit_roster(home, change)
    return agent


class Commands(NamedTuple):
    """What this host's owner has set for a project. Either may be empty."""

    prepare: str = ""
    test: str = ""


def all_commands(home: Home) -> dict[str, Commands]:
    """A faulty table raises, since it must not pass for a project without a test."""
    tables = home.config().get("projects", {})
    if not isinstance(tables, dict):
        raise Unreadable(f"{home.config_file}: projects must be tables. Write each as [projects.NAME].")
    found = {}
    for project, table in tables.items():
        if not isinstance(table, dict) or not all(isinstance(table.get(key, ""), str) for key in Commands._fields):
            raise Unreadable(f'{home.config_file}: write [projects.{project}] with lines such as test = "make test".')
        found[fold(project)] = Commands(*(table.get(key, "").strip() for key in Commands._fields))
    return found


def commands(home: Home, project: str) -> Commands:
    return all_commands(home).get(project, Commands())


def set_commands(home: Home, project: str, changes: dict[str, str]) -> None:
    """An empty command removes the one that was set."""
    file = home.config_file
    with home.locked("config"):
        all_commands(home)
        text = read_text(file) or ""
        for key, command in changes.items():
            text = config_file.with_value(text, file, ("projects", project, key), command.strip() or None, fold)
        write_file(file, text)


def _keep_rules(home: Home, document: dict[str, Any], keep: Callable[[Rule], bool]) -> list[Any]:
    """Drop the other rules from the document, and give its list. Those that stay are kept as the user typed them."""
    key = next((key for key in document if key.strip().lower() == "rules"), "rules")
    typed_rules = document.get(key) or []
    kept = [typed for typed, rule in zip(typed_rules, home.roster().rules, strict=True) if keep(rule)]
    document[key] = kept
    return kept
