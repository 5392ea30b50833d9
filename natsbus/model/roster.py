"""The roster, `AGENT_MAP.json`: which folder is which agent, where agents live, and who may write to whom."""

from typing import Any, NamedTuple, TypeVar

from natsbus.errors import Refused
from natsbus.model.address import name
from natsbus.model.text import quoted

T = TypeVar("T")

_SHAPES: dict[type, str] = {dict: "an object", list: "a list", str: "a string"}


class Rule(NamedTuple):
    pattern: str
    agent: str
    exact: bool = False


class Roster(NamedTuple):
    rules: tuple[Rule, ...]
    fallback: str | None
    hub: str | None
    hosts: frozenset[str]
    agents: dict[str, str]
    """Every agent that the roster names, with its host if it has one."""
    denied: dict[tuple[str, str], str]
    """Sender and recipient, with the reason."""

    @classmethod
    def parse(cls, document: object) -> "Roster":
        top = _object(document, "the roster")
        rules = tuple(_rule(rule, f"rules[{n}]") for n, rule in enumerate(_field(top, "rules", list, "")))
        fallback = _name(top["fallback"], "fallback", "agent") if top.get("fallback") else None
        hosts = _named(top, "hosts", "host")
        agents = dict.fromkeys([*(rule.agent for rule in rules), *([fallback] if fallback else [])], "")
        for agent, entry in _named(top, "agents", "agent").items():
            agents[agent] = _name(entry["host"], f"agents.{agent}.host", "host") if entry.get("host") else ""
        hubs = [host for host, entry in hosts.items() if str(entry.get("hub")).lower() == "true"]
        if len(hubs) > 1:
            raise Refused(f"hosts has more than one hub: {' and '.join(hubs)}.")
        return cls(rules, fallback, hubs[0] if hubs else None, frozenset(hosts), agents, _denied(top))


def _shaped(value: object, shape: type[T], where: str) -> T:
    if not isinstance(value, shape):
        raise Refused(f"{where} must be {_SHAPES[shape]}, not {quoted(value)}.")
    return value


def _object(value: object, where: str) -> dict[str, Any]:
    return {key.strip().lower(): item for key, item in _shaped(value, dict, where).items()}


def _field(parent: dict[str, Any], key: str, shape: type[T], where: str) -> T:
    return shape() if parent.get(key) is None else _shaped(parent[key], shape, f"{where}.{key}".lstrip("."))


def _name(value: object, where: str, what: str) -> str:
    return name(_shaped(value, str, where), f"{what} ({where})")


def _named(top: dict[str, Any], key: str, what: str) -> dict[str, dict[str, Any]]:
    """A table of objects by name. Keys that start with `_` or `$` are comments."""
    return {
        _name(entry, key, what): _object(value or {}, f"{key}.{entry}")
        for entry, value in _field(top, key, dict, "").items()
        if not entry.startswith(("_", "$"))
    }


def _rule(value: object, where: str) -> Rule:
    rule = _object(value, where)
    pattern = _shaped(rule.get("pattern"), str, f"{where}.pattern").strip()
    if not pattern.startswith(("/", "~")):
        raise Refused(f"{where}.pattern must be a folder that starts with / or ~, not {quoted(pattern)}.")
    match = _field(rule, "match", str, where).strip().lower() or "prefix"
    if match not in ("prefix", "exact"):
        raise Refused(f"{where}.match must be prefix or exact, not {quoted(match)}.")
    return Rule(pattern, _name(rule.get("agent"), f"{where}.agent", "agent"), match == "exact")


def _denied(top: dict[str, Any]) -> dict[tuple[str, str], str]:
    denied = {}
    for sender, rule in _named(top, "routing_rules", "agent").items():
        where = f"routing_rules.{sender}"
        for recipient in _field(rule, "deny", list, where):
            denied[sender, _name(recipient, f"{where}.deny", "agent")] = _field(rule, "reason", str, where)
    routing = _object(_field(top, "routing", dict, ""), "routing")
    for n, value in enumerate(_field(routing, "blocked_pairs", list, "routing")):
        where = f"routing.blocked_pairs[{n}]"
        listed = isinstance(value, list) and len(value) == 2
        pair = {"from": value[0], "to": value[1]} if listed else _object(value, where)
        sender, recipient = (_name(pair.get(end), f"{where}.{end}", "agent") for end in ("from", "to"))
        denied[sender, recipient] = _field(pair, "reason", str, where)
    return denied
