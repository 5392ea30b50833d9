"""The roster, `AGENT_MAP.json`: which folder is which agent, where agents live, and who may write to whom."""

from typing import Any, NamedTuple, TypeVar

from natsbus.core.address import name
from natsbus.core.errors import Refused
from natsbus.core.text import quoted

T = TypeVar("T")

_SHAPES: dict[type, str] = {dict: "an object", list: "a list", str: "a string"}


class Rule(NamedTuple):
    """Gives the folder `pattern` to an agent, along with the folders below it unless `exact` is set."""

    pattern: str
    agent: str
    exact: bool = False


class Roster(NamedTuple):
    rules: tuple[Rule, ...]
    fallback: str | None
    """The agent of any folder that no rule covers."""
    hub: str | None
    hosts: frozenset[str]
    agents: dict[str, str]
    """Every agent that the roster names, with its host if it has one."""
    denied: dict[tuple[str, str], str]
    """Each sender and recipient between whom mail is refused, with the reason."""

    @classmethod
    def parse(cls, document: object) -> "Roster":
        """Check the roster's JSON. An error names the faulty place, which the helpers below pass on as `where`."""
        top = _object(document, "the roster")
        typed_rules = _field(top, "rules", list, "")
        rules = tuple(_rule(rule, f"rules[{index}]") for index, rule in enumerate(typed_rules))
        fallback = None
        if top.get("fallback"):
            fallback = _name(top["fallback"], "fallback", "agent")
        hosts = _named(top, "hosts", "host")
        agents = _agents(top, rules, fallback)
        return cls(rules, fallback, _hub(hosts), frozenset(hosts), agents, _denied(top))


def _shaped(value: object, shape: type[T], where: str) -> T:
    if not isinstance(value, shape):
        raise Refused(f"{where} must be {_SHAPES[shape]}, not {quoted(value)}.")
    return value


def _object(value: object, where: str) -> dict[str, Any]:
    """A JSON object, with its keys in lower case."""
    typed = _shaped(value, dict, where)
    return {key.strip().lower(): item for key, item in typed.items()}


def _field(parent: dict[str, Any], key: str, shape: type[T], where: str) -> T:
    """An optional field. One that is missing or null counts as empty."""
    value = parent.get(key)
    if value is None:
        return shape()
    return _shaped(value, shape, f"{where}.{key}".lstrip("."))


def _name(value: object, where: str, what: str) -> str:
    return name(_shaped(value, str, where), f"{what} ({where})")


def _named(top: dict[str, Any], key: str, what: str) -> dict[str, dict[str, Any]]:
    """A table of objects by name. Keys that start with `_` or `$` are comments."""
    table = {}
    for typed, value in _field(top, key, dict, "").items():
        if not typed.startswith(("_", "$")):
            folded = _name(typed, key, what)
            table[folded] = _object(value or {}, f"{key}.{typed}")
    return table


def _rule(value: object, where: str) -> Rule:
    rule = _object(value, where)
    pattern = _shaped(rule.get("pattern"), str, f"{where}.pattern").strip()
    if not pattern.startswith(("/", "~")):
        raise Refused(f"{where}.pattern must be a folder that starts with / or ~, not {quoted(pattern)}.")
    match = _field(rule, "match", str, where).strip().lower() or "prefix"
    if match not in ("prefix", "exact"):
        raise Refused(f"{where}.match must be prefix or exact, not {quoted(match)}.")
    agent = _name(rule.get("agent"), f"{where}.agent", "agent")
    return Rule(pattern, agent, exact=match == "exact")


def _agents(top: dict[str, Any], rules: tuple[Rule, ...], fallback: str | None) -> dict[str, str]:
    agents = {rule.agent: "" for rule in rules}
    if fallback:
        agents[fallback] = ""
    for agent, entry in _named(top, "agents", "agent").items():
        agents[agent] = ""
        if entry.get("host"):
            agents[agent] = _name(entry["host"], f"agents.{agent}.host", "host")
    return agents


def _hub(hosts: dict[str, dict[str, Any]]) -> str | None:
    hubs = [host for host, entry in hosts.items() if str(entry.get("hub")).lower() == "true"]
    if len(hubs) > 1:
        raise Refused(f"hosts has more than one hub: {' and '.join(hubs)}.")
    return hubs[0] if hubs else None


def _denied(top: dict[str, Any]) -> dict[tuple[str, str], str]:
    """The roster can refuse mail in two ways: under `routing_rules`, and under `routing.blocked_pairs`."""
    return _denied_by_sender(top) | _blocked_pairs(top)


def _denied_by_sender(top: dict[str, Any]) -> dict[tuple[str, str], str]:
    denied = {}
    for sender, rule in _named(top, "routing_rules", "agent").items():
        where = f"routing_rules.{sender}"
        for typed in _field(rule, "deny", list, where):
            reason = _field(rule, "reason", str, where)
            recipient = _name(typed, f"{where}.deny", "agent")
            denied[sender, recipient] = reason
    return denied


def _blocked_pairs(top: dict[str, Any]) -> dict[tuple[str, str], str]:
    """A pair is an object with `from` and `to`, or a list of the two."""
    denied = {}
    routing = _object(_field(top, "routing", dict, ""), "routing")
    for index, value in enumerate(_field(routing, "blocked_pairs", list, "routing")):
        where = f"routing.blocked_pairs[{index}]"
        if isinstance(value, list) and len(value) == 2:
            value = {"from": value[0], "to": value[1]}
        pair = _object(value, where)
        sender = _name(pair.get("from"), f"{where}.from", "agent")
        recipient = _name(pair.get("to"), f"{where}.to", "agent")
        denied[sender, recipient] = _field(pair, "reason", str, where)
    return denied
