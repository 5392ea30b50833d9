"""`natsbus report`."""

from collections import defaultdict
from collections.abc import Callable
from datetime import datetime
from typing import Annotated

import typer

from natsbus.cli.common import Json, callers_home, connected
from natsbus.cli.host.needs import show_needs
from natsbus.cli.output import print_json, say
from natsbus.core.text import counted, cut, listed, one_line
from natsbus.core.views import Attention, Report, ReportItem, Tokens
from natsbus.report import account

_DESCRIPTION = 100


async def report(
    since: Annotated[
        str, typer.Option(metavar="WHEN", help="A time ago such as 12h, a time of day such as 20:00, or a date.")
    ] = account.DEFAULT_SINCE,
    as_json: Json = False,
) -> None:
    """Show what has landed, failed or stalled on all hosts, and what it took."""
    async with connected(callers_home()) as host:
        found = await account.report(host, since)
    if as_json:
        attention = found.attention.model_dump(mode="json", exclude_none=True)
        print_json(found.model_dump(mode="json") | {"attention": attention})
        return
    _show_heading(found)
    _show_needs(found, host.site.host)
    _show_landed(found.landed)
    _show_list("Ready to land", found.ready)
    _show_list("Done, with no commits", found.done)
    _show_failed(found.failed)
    _show_list("Open", found.open)
    _show_tokens(found)


def _local(stamp: str) -> str:
    return f"{datetime.fromisoformat(stamp).astimezone():%a %d %b %H:%M}"


def _show_heading(found: Report) -> None:
    stalled = found.count_stalled()
    counts = {
        "landed": len(found.landed),
        "ready": len(found.ready),
        "done": len(found.done),
        "failed": len(found.failed),
        "stalled": stalled,
        "going on": len(found.open) - stalled,
    }
    summary = ", ".join(f"{count} {word}" for word, count in counts.items() if count)
    say(f"Since {_local(found.since)}: {summary or 'no tasks'}.")
    for missing in found.missing:
        lack = f"from {_local(missing.since)} on" if missing.since else "altogether"
        say(f"{missing.host} is out of reach, so its part is missing {lack}.")
    say("")


def _show_needs(found: Report, here: str) -> None:
    """The failures have their own list below."""
    failed = {(item.delegator, item.task_id) for item in found.failed}
    every = found.attention.items
    rest = [need for need in every if need.kind != "failure" or (need.delegator, need.task_id) not in failed]
    show_needs(Attention(count=found.attention.count - len(every) + len(rest), items=rest), here)


def _grouped(items: list[ReportItem], key: Callable[[ReportItem], str | None]) -> list[list[ReportItem]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def _show_landed(items: list[ReportItem]) -> None:
    for group in _grouped(items, lambda item: item.merge):
        say(f"Landed on {group[0].branch} ({len(group)}):")
        for item in group:
            _show_item(item)
        _show_command("merge", group[0].merge, "  ")
        say("")


def _show_failed(items: list[ReportItem]) -> None:
    for group in _grouped(items, lambda item: f"{item.status} {item.cause}"):
        first = group[0]
        say(one_line(f"{first.status.capitalize()} ({len(group)}): {first.cause}"))
        for item in group:
            _show_item(item)
        task_ids = [item.task_id for item in group if item.retry]
        _show_command("retry", account.retry_command(task_ids) if task_ids else None, "  ")
        say("")


def _show_list(title: str, items: list[ReportItem]) -> None:
    if not items:
        return
    say(f"{title} ({len(items)}):")
    for item in items:
        _show_item(item)
        _show_command("land", item.merge, "    ")
    say("")


def _show_item(item: ReportItem) -> None:
    description = cut(" ".join(item.description.split()), _DESCRIPTION)
    say(one_line(f"{item.task_id}  {description}"), indent="  ")
    size = item.commits and f"{counted(item.commits, 'commit')}, {counted(len(item.changed), 'file')}"
    tokens = item.tokens and _tokens(item.tokens, item.cost_usd)
    shared = item.shared_with and f"shared with {listed(item.shared_with, 3)}"
    facts = [item.executor, _standing(item), size, tokens, shared]
    say(one_line("; ".join(str(fact) for fact in facts if fact)), indent="    ")
    if item.cause and item.note:
        say(one_line(item.note), indent="    ")
    _show_command("diff", item.diff, "    ")


def _standing(item: ReportItem) -> str | None:
    if item.reason:
        until = f" until {_local(item.resumes_at)}" if item.resumes_at else ""
        return f"stalled: {item.reason}{until}"
    if item.status == "done" and item.verified is False:
        return "not verified"
    if item.status in ("held", "sent", "asked"):
        return item.status
    return item.progress


def _show_command(label: str, command: str | None, indent: str) -> None:
    if command:
        say(one_line(f"{label + ':':7}{command}"), indent=indent)


def _tokens(tokens: Tokens, cost_usd: float | None) -> str:
    money = "" if cost_usd is None else f", ${cost_usd:,.2f}"
    return f"{tokens.input:,} in, {tokens.cached:,} cached, {tokens.output:,} out{money}"


def _show_tokens(found: Report) -> None:
    unknown = found.count_unknown()
    if found.tokens or unknown:
        say("Tokens:")
    for model, tokens in found.tokens.items():
        say(one_line(f"{model}: {_tokens(tokens, tokens.cost_usd)}"), indent="  ")
    if unknown:
        say(f"Not known for {counted(unknown, 'task')} that ended.", indent="  ")
