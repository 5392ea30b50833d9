"""The checks of `natsbus doctor`. Each one that is not ok comes with its fix."""

import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from natsbus.bus import health, overview
from natsbus.bus.host import Host
from natsbus.bus.probe import round_trip
from natsbus.cli.host.proofreading import proofread
from natsbus.clients.makes import CLIENTS, Client
from natsbus.clients.setup.audit import Registration, audit
from natsbus.clients.setup.options import is_user_folder, project_folder
from natsbus.core.address import Address
from natsbus.core.errors import BusError, Sandboxed, Unreachable
from natsbus.core.text import counted, listed
from natsbus.core.views import Status
from natsbus.home.folder import Home
from natsbus.home.identity import identify, real_folder
from natsbus.home.links import read_links
from natsbus.home.room import room
from natsbus.ipc import unreadable
from natsbus.node import renewal
from natsbus.node.files import NodeFiles
from natsbus.node.recovery import report
from natsbus.outbound.notify import faults, targets
from natsbus.runners.jobs.files import DispatchFiles
from natsbus.server.floods import last_flood

SERVER = "server"
"""The name of the check that fails when the server cannot be reached."""

_NAMED = 5
_MIB = 1024 * 1024
_LOW_BYTES = 1024 * _MIB


class Check(NamedTuple):
    name: str
    status: Literal["ok", "warn", "fail"]
    detail: str
    fix: str = ""


async def examine(home: Home, typed: str | None) -> list[Check]:
    """Run every check. `typed` is the session that the user named, if any."""
    checks = [_home(home)]
    if checks[0].status == "fail":  # every other check depends on the home's files
        return checks

    for warning in proofread(home):
        checks.append(Check("files", "warn", warning, "Correct the file, then `natsbus down` and `natsbus up`."))

    me = None
    try:
        identity = identify(home, typed)
        me = identity.address
        checks.append(Check("identity", "ok", f"{me}, by {identity.rule}"))
    except (BusError, OSError) as error:
        checks.append(Check("identity", "fail", str(error), "Pass --as, or set AB_AGENT and AB_SESSION_SLUG."))

    checks.append(_node(home))
    checks += _folders(home)
    checks += await _bus(home, me)
    checks += _store(home)
    checks += _flood(home)
    checks += _notifications(home)
    checks += _dispatcher(home)
    checks += _clients(home)
    checks.append(_disk(home))
    return checks


def _home(home: Home) -> Check:
    try:
        _ = home.settings
        home.roster()
        return Check("home", "ok", f"{home.path}, host {home.host()}")
    except BusError as error:
        return Check("home", "fail", str(error), "Correct that, and run `natsbus doctor` again for the other checks.")
    except OSError as error:
        return Check("home", "fail", str(error), "Give your user access to the home, or set NATSBUS_HOME.")


def _node(home: Home) -> Check:
    files = NodeFiles(home)
    try:
        if renewal.is_outdated(files.node):
            return Check("node", "warn", renewal.OUTDATED, renewal.REMEDY)
        if files.is_ready():
            return Check("node", "ok", f"pid {files.node.pid()}")
    except BusError as error:
        return Check("node", "fail", str(error), f"See {files.node_log}.")
    if files.node.held():
        return Check("node", "fail", "It runs, and is not ready.", f"See {files.node_log}; `natsbus down`, then `up`.")
    return Check("node", "fail", "No node is running.", "Run `natsbus up`.")


def _folders(home: Home) -> list[Check]:
    """Whether the node may read this folder and the projects, as the caller may."""
    folders = {real_folder(home.caller, rule.pattern) for rule in home.roster().rules}
    if home.caller.folder:
        folders.add(home.caller.folder)
    readable = [folder for folder in sorted(folders) if not unreadable.is_denied(folder)]
    denied = unreadable.ask(readable)
    if not denied:
        return []
    detail = f"The node may not read {listed(denied, _NAMED)}. Calls from there are slower, and its jobs there fail."
    fix = (
        f"On macOS, give {sys.executable} Full Disk Access in System Settings > Privacy & Security. "
        "Or start the node from a terminal: `natsbus down`, then `natsbus up`."
    )
    return [Check("folders", "warn", detail, fix)]


async def _bus(home: Home, me: Address | None) -> list[Check]:
    """The checks that need the server. Each needs the one before it, so the first failure ends them."""
    checks = []
    step = SERVER
    try:
        async with Host.open(home) as host:
            version = await health.server_version(host)
            checks.append(Check(step, "ok", f"nats-server {version} at {health.server_address(home)}"))

            step = "round trip"
            seconds = await round_trip(host)
            checks.append(Check(step, "ok", f"stored, delivered and read back in {seconds * 1000:.0f} ms"))

            step = "links"
            status = await overview.status(host, host.site.here(me) if me else None)
    except BusError as error:
        return [*checks, Check(step, "fail", str(error), _server_fix(home, error))]
    return [*checks, *_links(home, status), *_waking(status)]


def _server_fix(home: Home, error: BusError) -> str:
    """What to do about the server itself. An error with another cause carries its own remedy, and is shown whole."""
    if isinstance(error, Sandboxed):
        return "Run `natsbus doctor` in a terminal of your own."
    if home.caller.variable("NATSBUS_URL"):
        return "Check NATSBUS_URL and the log of that server, and run `natsbus up`."
    files = NodeFiles(home)
    if not isinstance(error, Unreachable):
        return f"If the fault stays, see {files.server_log}; `natsbus down`, then `up`."
    if files.node.held():
        return f"See {files.server_log}; `natsbus down`, then `natsbus up`."
    return "Run `natsbus up`."


def _links(home: Home, status: Status) -> Iterator[Check]:
    peers = status.hosts[1:]  # the first is this host
    if not peers:
        yield Check("links", "ok", "none")
    for peer in peers:
        queued = f"{counted(peer.queued, 'message')} queued"
        if peer.reachable:
            yield Check("links", "ok", f"{peer.name} is reachable, {queued}")
        elif peer.note:
            yield Check("links", "fail", f"{peer.name} is unreachable, {queued}.", f"{peer.note}.")
        else:
            detail = f"{peer.name} is unreachable, {queued}."
            fix = f"Run `natsbus up` on {peer.name}, check the network, and see `natsbus link status`."
            yield Check("links", "fail", detail, fix + _local_network_advice(home, peer.name))


def _local_network_advice(home: Home, peer: str) -> str:
    """macOS can block the side of a link that dials. It never blocks the side that listens."""
    link = read_links(home).to(peer)
    if link is None:
        return ""
    if link.listen:
        return f" If {peer} is a Mac, run `natsbus doctor` there, since macOS may be blocking its connections."
    if sys.platform == "darwin":
        return (
            " Since macOS 15, a node that starts at login cannot dial the local network without permission:"
            " allow Python, and nats-server if it is listed, in System Settings > Privacy & Security > Local Network."
        )
    return ""


def _waking(status: Status) -> Iterator[Check]:
    session = next((one for one in status.sessions if one.address == status.me), None)
    if not session or session.state == "gone":
        return
    if session.woken_by:
        yield Check("waking", "ok", f"{session.address} is woken by {session.woken_by}")
    else:
        fix = "Run `natsbus setup` and restart the client, Gemini CLI in tmux. Or keep `natsbus watch` running."
        yield Check("waking", "warn", f"Nothing would wake {session.address} now.", fix)
    if session.clients:
        fix = "Start one of them with AB_SESSION_SLUG set to another name."
        yield Check("identity", "warn", f"{session.clients} clients share {session.address} and its inbox.", fix)


def _store(home: Home) -> Iterator[Check]:
    damage = report.unread(NodeFiles(home))
    if damage:
        yield Check("store", "fail", report.describe(damage), f"Check the disk. {report.DISMISSAL}")


def _flood(home: Home) -> Iterator[Check]:
    when = last_flood(NodeFiles(home).server_log)
    if when:
        detail = f"The server turned writes away at {when:%F %T}. Plain publishes that were not repeated are lost."
        yield Check("flood", "warn", detail, "Make the plain NATS client publish as requests, and await the answers.")


def _notifications(home: Home) -> Iterator[Check]:
    try:
        found = targets.load(home)
    except (BusError, OSError) as error:
        yield Check("notify", "fail", str(error), "Correct that, and run `natsbus notify test`.")
        return
    if not found and home.dispatcher.held():
        detail = "Jobs run here, and this host has nowhere to notify. While its link is down, nobody hears of them."
        yield Check("notify", "warn", detail, "Run `natsbus notify add URL` here.")
    for target in found:
        fault = faults.of(home, target)
        if fault:
            fix = f"Check the service and its URL, and run `natsbus notify test {target.number}`."
            yield Check("notify", "fail", f"{target}: {fault}.", fix)
        elif caveat := faults.caveat(home, target):
            fix = f"Run `natsbus notify test {target.number}`, and watch for it. For one that is confirmed, add a URL."
            yield Check("notify", "warn", f"{target}: {caveat}", fix)
        else:
            yield Check("notify", "ok", str(target))


def _dispatcher(home: Home) -> Iterator[Check]:
    files = DispatchFiles(home)
    pid = files.dispatcher.pid()
    if renewal.is_outdated(files.dispatcher):
        detail = "It is of another version or installation of natsbus, and may refuse newer settings."
        fix = "The node replaces it between jobs. To replace it now: `natsbus dispatch stop`, then `dispatch start`."
        yield Check("dispatcher", "warn", detail, fix)
    elif pid:
        yield Check("dispatcher", "ok", f"pid {pid}")
    elif files.wanted.exists():
        yield Check("dispatcher", "fail", "It was started, and is not running.", "Run `natsbus dispatch start`.")


def _clients(home: Home) -> list[Check]:
    scopes = _scopes(home)
    checks = [check for client in CLIENTS.values() for check in _client(home, client, scopes)]
    return checks or [Check("clients", "warn", "No agent client is set up for this folder.", "Run `natsbus setup`.")]


def _scopes(home: Home) -> list[Path | None]:
    """Where a client may be set up: for the user, which is None, and for the caller's project."""
    if home.caller.folder is None:  # the working directory has been deleted
        return [None]
    project = project_folder(home)
    if is_user_folder(home, project):
        return [None]
    return [None, project]


def _client(home: Home, client: Client, scopes: list[Path | None]) -> Iterator[Check]:
    audits = [audit(client, home, scope) for scope in scopes]
    registrations = [registration for registration in audits if registration]
    for registration in registrations:
        yield _registration(client, registration)
    if len(registrations) > 1:
        fix = f"Keep one: `natsbus setup {client.name} --remove`."
        yield Check(client.name, "warn", "It is set up both for this project and globally.", fix)
    if not registrations and client.installed(home.caller):
        fix = f"Run `natsbus setup {client.name}`."
        yield Check(client.name, "warn", f"{client.title} is not set up for this folder.", fix)


def _registration(client: Client, found: Registration) -> Check:
    troubles = found.faults + found.gaps
    if not troubles:
        return Check(client.name, "ok", f"registered in {found.file}{_limits(found)}")
    if found.outdated:
        troubles.insert(0, "its entries are outdated")
    detail = f"{found.file}: {'; '.join(troubles)}."
    command = shlex.join(["natsbus", "setup", client.name, *found.flags])
    return Check(client.name, "fail" if found.faults else "warn", detail, f"Run `{command}`.")


def _limits(found: Registration) -> str:
    if "--no-allow" in found.flags:
        return "; its tools are not allowed in advance, so a woken session may stop at a prompt"
    return ""


def _disk(home: Home) -> Check:
    try:
        spare = room(home)
    except BusError:  # the home check has reported its settings
        return Check("disk", "warn", "not checked", "Correct config.toml first.")
    detail = f"{max(spare, 0) // _MIB:,} MiB left for new mail"
    if spare >= _LOW_BYTES:
        return Check("disk", "ok", detail)
    fix = f"Free space on the disk that holds {home.path}. When none is left, sends are refused."
    return Check("disk", "fail" if spare <= 0 else "warn", detail, fix)
