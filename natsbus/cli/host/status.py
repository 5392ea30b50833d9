"""`natsbus status` and `forget`."""

from typing import Annotated

import typer

from natsbus.bus import forgetting, overview
from natsbus.bus.host import Host
from natsbus.cli import render
from natsbus.cli.common import As, Json, on_host
from natsbus.cli.host.needs import show_needs
from natsbus.cli.host.proofreading import proofread
from natsbus.cli.output import at_terminal, print_json, remark, say, table
from natsbus.core.text import counted
from natsbus.core.views import Attention, SessionView, Status
from natsbus.home.identity import identify
from natsbus.home.surroundings import own_home
from natsbus.node import needs, renewal
from natsbus.node.files import NodeFiles
from natsbus.node.recovery import report

_COLUMNS = ("session", "state", "woken by", "pending", "seen", "waits for", "client", "activity", "task", "branch")


def status(
    agent: Annotated[str | None, typer.Option(help="Only this agent's sessions.")] = None,
    as_: As = None,
    as_json: Json = False,
) -> None:
    """Show what needs you, the sessions, the hosts and the node."""

    async def look(host: Host) -> tuple[Status, Attention]:
        me = host.site.here(identify(host.home, as_).address)
        found = await overview.status(host, me, agent)
        is_shown = as_json or at_terminal()
        return found, await needs.everything(host) if is_shown else Attention(count=0)

    found, attention = on_host(look)
    home = own_home()
    found.warnings.extend(proofread(home))
    files = NodeFiles(home)
    found.warnings.extend(renewal.warnings(files.home))
    pids = files.pids()
    damage = report.unread(files)
    if damage:
        found.warnings.append(report.warning(damage))
    if not pids["pid"]:
        found.warnings.append("No node is running, so waits do not expire. Start it with `natsbus up`.")
    if as_json:
        document = found.model_dump(mode="json", exclude_none=True)
        document["attention"] = attention.model_dump(mode="json", exclude_none=True)
        print_json(document | {"node": pids} | report.as_json(damage))
    else:
        show_needs(attention, found.hosts[0].name)
        _show(found, pids["pid"])


def forget(
    address: Annotated[str, typer.Argument(metavar="ADDRESS", help="A gone session of this host.")],
    as_json: Json = False,
) -> None:
    """Remove a gone session. Its tasks are declined, and its other mail is closed."""
    forgotten = on_host(lambda host: forgetting.forget(host, address))
    if as_json:
        print_json(forgotten)
        return
    say(f"forgot {forgotten.address}")
    if forgotten.closed:
        remark(f"Closed {counted(forgotten.closed, 'open message')}.")
    if forgotten.declined:
        remark(f"Their delegators are told that these tasks are declined: {', '.join(forgotten.declined)}.")


def _show(found: Status, node_pid: int | None) -> None:
    here, *others = found.hosts
    heading = f"{found.me} on {here.name}"
    if node_pid:
        heading += f", node pid {node_pid}"
    say(heading)

    sessions = [_session_row(session) for session in found.sessions]
    table(_COLUMNS, sessions, "No sessions yet.")
    render.hosts(others, {})
    channels = [(channel.name, len(channel.members), channel.topic) for channel in found.channels]
    table(("channel", "members", "topic"), channels)
    for box, count in found.shared.items():
        say(f"{box} has {counted(count, 'message')} in its shared box")
    for warning in found.warnings:
        remark(f"warning: {warning}")


def _session_row(session: SessionView) -> tuple[object, ...]:
    state = "starting" if session.attach else session.state
    if session.reachable is False:
        state += " when last heard"
    woken_by = session.woken_by or "nothing"
    mail = (session.address, state, woken_by, session.pending, render.ago(session.last_seen), session.waiting_agent)
    return (*mail, session.client, session.activity, session.task, session.branch)
