"""Adding an older roster to this home's. Where they disagree, this home's stands."""

import shlex
from pathlib import Path
from typing import Any

from natsbus.core.errors import Refused
from natsbus.core.roster import Roster, Rule
from natsbus.home.folder import Home
from natsbus.home.identity import real_folder, workspace_agents
from natsbus.home.projects import edit_roster


def merge_roster(home: Home, old: dict[str, Any]) -> tuple[int, list[str]]:
    """Merge an older roster in. Give the number of rules that were added, and remarks for the user."""
    added, remarks = _new_rules(home, old)
    incoming = dict(old)
    rules_key = _as_spelled(old, "rules")
    if rules_key in old:
        incoming[rules_key] = added

    def change(document: dict[str, Any]) -> None:
        document.update(_merged(document, incoming))
        try:
            Roster.parse(document)
        except Refused as error:
            raise Refused(f"Joined with {home.roster_file}, {error}") from None

    # The file is rewritten only if it gains something, because the older home may be this very home.
    current = home.roster_document()
    if _merged(current, incoming) != current:
        agents_before = workspace_agents(home)
        edit_roster(home, change)
        remarks += _remarks_on_moves(agents_before, workspace_agents(home))
    return len(added), remarks


def _new_rules(home: Home, old: dict[str, Any]) -> tuple[list[Any], list[str]]:
    """The older rules for folders that have none here, as they were typed, and a remark on each that disagrees."""

    def place(rule: Rule) -> tuple[Path, bool]:
        return real_folder(home.caller, rule.pattern), rule.exact

    rules = Roster.parse(old).rules
    typed_rules = old.get(_as_spelled(old, "rules")) or []
    owners = {place(rule): rule.agent for rule in reversed(home.roster().rules)}  # The first rule for a place wins.
    added = []
    remarks = []
    for typed, rule in zip(typed_rules, rules, strict=True):
        owner = owners.get(place(rule))
        if owner is None:
            added.append(typed)
        elif owner != rule.agent:
            remarks.append(f"{rule.pattern} stays {owner}'s. To give it to {rule.agent}, run `natsbus register`.")
    return added, remarks


def _remarks_on_moves(before: dict[Path, str], after: dict[Path, str]) -> list[str]:
    """A remark for each folder in use that the new rules give to another agent."""
    remarks = []
    for folder, agent in after.items():
        former = before.get(folder, agent)
        if former != agent:
            remarks.append(
                f"{folder} was {former}'s and is now {agent}'s, so its mail is out of view. "
                f"To undo that: natsbus register {former} {shlex.quote(str(folder))}"
            )
    return remarks


def _as_spelled(document: dict[str, Any], wanted: str) -> str:
    """A key as the document spells it, whatever its case."""
    return next((key for key in document if key.strip().lower() == wanted.strip().lower()), wanted)


def _merged(ours: Any, theirs: Any) -> Any:
    """Join objects and lists. Of two plain values, ours stands."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        respelled = {_as_spelled(ours, key): value for key, value in theirs.items()}
        return ours | {key: _merged(ours.get(key), value) for key, value in respelled.items()}
    if isinstance(ours, list) and isinstance(theirs, list):
        return ours + [item for item in theirs if item not in ours]
    if ours is None:
        return theirs
    return ours
