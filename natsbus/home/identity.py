"""Who is calling: from a flag, the environment, the client that the caller belongs to, or the folder."""

import os
import unicodedata
from pathlib import Path
from typing import NamedTuple

from natsbus.core.address import EXTERNAL, OWNER, OWNER_ALIASES, Address, name
from natsbus.core.caller import Caller
from natsbus.core.client_registry import ClientRecord
from natsbus.core.errors import Refused
from natsbus.core.roster import Rule
from natsbus.home import checkouts, client_registry, workspaces
from natsbus.home.folder import Home

_INSTALL = Path(__file__).resolve().parents[1]


class Identity(NamedTuple):
    address: Address
    """It has a host only if one was typed."""
    rule: str
    """What decided the agent, in words for the user."""
    workspace: Path | None = None
    """The folder that the address was taken from, if any."""
    names_agent: bool = False
    """Whether the agent is named after that folder."""
    record: ClientRecord | None = None
    """The client that the caller belongs to, if any."""
    person: bool = False
    """Whether the caller is the owner in person, and no agent that merely uses the owner's address."""


def identify(home: Home, typed: str | None = None, *, folder: Path | None = None) -> Identity:
    """Work out the session of a command or a program. In a client's shell it is the client's, in whatever folder."""
    caller = home.caller
    if typed and _means_the_owner(home, Address.parse(typed)):
        is_agent = bool(client_registry.around(home) or caller.variable("NATSBUS_JOB"))
        return Identity(OWNER._replace(host=Address.parse(typed).host), "--as", person=not is_agent)
    if is_fixed(caller, typed):
        return _identify_fixed(home, typed, folder)
    around = client_registry.around(home)
    if not around:
        return first_identity(home, typed, folder=folder)

    given = _given(caller, typed)
    around = [record for record in around if not given or Address.exact(record.address).agent == given.address.agent]
    # A program that is known only by its MCP servers may be an editor, with a window for each workspace.
    is_one_client = len(around) == 1 and (around[0].named or around[0].app)
    if is_one_client and not caller.variable("AB_CWD"):
        return of_client(around[0])
    first = first_identity(home, typed, folder=folder)
    for record in around:
        if record.first == str(first.address):
            return of_client(record)
    return first


def _identify_fixed(home: Home, typed: str | None, folder: Path | None) -> Identity:
    """In the shell of a nested client, the variables still name the client that started it."""
    first = first_identity(home, typed, folder=folder)
    for record in () if typed else client_registry.around(home):
        if record.nested and record.first == str(first.address._replace(host="")):
            return of_client(record)
    return first


def _means_the_owner(home: Home, address: Address) -> bool:
    if address.shared and address.agent in OWNER_ALIASES:
        return address.agent not in home.agents() and not workspaces.recorded(home, address.agent)
    return address.is_owners


def of_client(record: ClientRecord) -> Identity:
    workspace = Path(record.folder) if record.folder else None
    rule = f"the client with pid {record.process.pid}"
    return Identity(Address.exact(record.address), rule, workspace, record=record)


def is_fixed(caller: Caller, typed: str | None) -> bool:
    given = _given(caller, typed)
    if given and not given.address.shared:
        return True
    return caller.variable("AB_SESSION_SLUG") is not None


def first_identity(
    home: Home, typed: str | None = None, *, folder: Path | None = None, server: bool = False
) -> Identity:
    """The session of a caller that is no client: from `typed` (the `--as` flag), then its variables, then its folder.

    `folder` stands in for the working directory. `server` is for an MCP server. It refuses the folders
    in which a client starts its servers for want of a better one.
    """
    caller = home.caller
    given = _given(caller, typed)
    slug = caller.variable("AB_SESSION_SLUG")
    # AB_SESSION_SLUG overrides a session that another variable names, but not one that was typed.
    if given and slug and (given.address.shared or not typed):
        address = given.address._replace(slug=name(slug, "session"))
        return Identity(address, f"{given.rule} and AB_SESSION_SLUG")
    if given and not given.address.shared:
        return given

    folder = named_folder(caller) or folder or caller.working_folder
    workspace = workspace_of(folder)
    if server and _is_nowhere(caller, folder, workspace):
        raise Refused(
            f"natsbus will not guess a session from {folder}. In this MCP server's environment set "
            "AB_AGENT and AB_SESSION_SLUG, or set AB_CWD or CLAUDE_PROJECT_DIR to the project's folder."
        )
    agent = given or _agent_of(home, folder, workspace)
    names_agent = agent.names_agent
    if slug:
        slug = name(slug, "session")
        if names_agent and not workspace.name.isascii():  # The record keeps a later call from choosing another agent.
            workspaces.slug_of(home, agent.address.agent, workspace, names_agent=True)
    else:
        slug = workspaces.slug_of(home, agent.address.agent, workspace, names_agent=names_agent)
    return Identity(agent.address._replace(slug=slug), agent.rule, workspace, names_agent)


def _given(caller: Caller, typed: str | None) -> Identity | None:
    """The address that the flag or a variable names. It may be an agent alone."""
    given = Identity(Address.parse(typed), "--as") if typed else _from_variables(caller)
    if given and given.address.agent == EXTERNAL.agent:
        raise Refused("'external' is the name for plain NATS clients. Choose another agent name.")
    return given


def _from_variables(caller: Caller) -> Identity | None:
    for variable in ("AB_AGENT", "CLAUDE_PROJECT"):
        value = caller.variable(variable)
        if value:
            without_spaces = "-".join(value.split())
            return Identity(Address.parse(without_spaces), variable)
    return None


def workspace_agents(home: Home) -> dict[Path, str]:
    """Each workspace that has had a session, with the agent that the roster gives it now."""
    folders = {workspace.folder for workspace in workspaces.recorded(home)}
    return {folder: _agent_of(home, folder, folder).address.agent for folder in sorted(folders)}


def real_folder(caller: Caller, path: str | Path) -> Path:
    """The absolute path that the caller means, with symbolic links resolved."""
    return Path(os.path.realpath(caller.path(path)))


def same_folder(one: Path, other: Path) -> bool:
    """On a Mac one folder has many spellings: in another letter case, and with accents composed or not."""
    if one == other:
        return True
    if _folded(one) != _folded(other):
        return False
    return not (one.exists() and other.exists()) or one.samefile(other)


def _folded(path: Path) -> str:
    return unicodedata.normalize("NFD", str(path)).casefold()


def rule_for(caller: Caller, rules: tuple[Rule, ...], path: Path) -> Rule | None:
    """The rule for the nearest folder at or above the path. Among equals an exact rule wins, and then the first."""
    ranks: dict[Rule, tuple[int, bool]] = {}
    for rule in rules:
        folder = real_folder(caller, rule.pattern)
        depth = len(folder.parts)
        if same_folder(folder, path if rule.exact else Path(*path.parts[:depth])):
            ranks[rule] = (depth, rule.exact)
    return max(ranks, key=ranks.__getitem__, default=None)


def ruled_folder(caller: Caller, rule: Rule, path: Path) -> Path:
    """The folder of the rule for a path, spelled as the path spells it."""
    depth = len(real_folder(caller, rule.pattern).parts)
    return Path(*path.parts[:depth])


def named_folder(caller: Caller) -> Path | None:
    """The folder that a variable names in place of the working directory, if it exists."""
    return first_folder(caller.variable("AB_CWD"), caller.variable("CLAUDE_PROJECT_DIR"))


def first_folder(*candidates: object) -> Path | None:
    """The first candidate that is the absolute path of a folder."""
    for candidate in candidates:
        if isinstance(candidate, str):
            path = Path(candidate)
            if path.is_absolute() and checkouts.exists(path) and path.is_dir():
                return path.resolve()
    return None


def workspace_of(folder: Path) -> Path:
    """The root of the git worktree that the folder is in, or else the folder itself."""
    return checkouts.root_of(folder) or folder


def _is_nowhere(caller: Caller, folder: Path, workspace: Path) -> bool:
    """Whether the folder tells nothing of a project: it is `/`, or merely where natsbus is installed."""
    if workspace == Path("/"):
        return True
    in_installation = workspace == _INSTALL.parent or folder.is_relative_to(_INSTALL)
    return in_installation and not named_folder(caller)


def _agent_of(home: Home, folder: Path, workspace: Path) -> Identity:
    """The agent that a folder belongs to, with no session yet."""
    roster = home.roster()
    rule = rule_for(home.caller, roster.rules, folder)
    if rule:
        return Identity(Address(rule.agent), f"roster rule {rule.pattern}")
    main = checkouts.origin_of(workspace)
    if main:
        return _agent_of_worktree(home, workspace, main)
    return _agent_without_rule(home, workspace)


def _agent_without_rule(home: Home, workspace: Path) -> Identity:
    fallback = home.roster().fallback
    if fallback:
        return Identity(Address(fallback), "roster fallback")
    agent = workspaces.agent_named_after(home, workspace)
    return Identity(Address(agent), "workspace name", names_agent=True)


def _agent_of_worktree(home: Home, worktree: Path, main: Path) -> Identity:
    """A worktree belongs to the agent of its main checkout or bare repository, unless it has another address."""
    is_checkout = checkouts.exists(main / ".git")
    named_after = main if is_checkout else main.with_name(main.name.removesuffix(".git"))
    rule = rule_for(home.caller, home.roster().rules, main)
    owner = Identity(Address(rule.agent), "") if rule else _agent_without_rule(home, named_after)
    agent = owner.address.agent
    if not workspaces.is_recorded(home, agent, worktree):
        own = _agent_without_rule(home, worktree)
        if workspaces.is_recorded(home, own.address.agent, worktree):
            return own
        if is_checkout:  # It is recorded first, so that a worktree of the same name does not take its address.
            workspaces.slug_of(home, agent, main, names_agent=owner.names_agent)
    return Identity(Address(agent), f"a worktree of {main}")
