"""One account of the tasks of all hosts. Its cost depends on the period, and not on the history before it."""

import asyncio
import shlex
from collections import defaultdict
from collections.abc import Iterable

from natsbus.bus.concurrency import each
from natsbus.bus.host import Host
from natsbus.core import times
from natsbus.core.address import SYSTEM, Address
from natsbus.core.errors import Refused
from natsbus.core.task import DESCRIPTION, Status, Task
from natsbus.core.text import as_on_screen, cut, quoted
from natsbus.core.usage import Usage, by_model
from natsbus.core.views import Missing, ModelTokens, Report, ReportItem, Tokens
from natsbus.node import needs
from natsbus.report import facts
from natsbus.report.clones import Clones
from natsbus.report.facts import Facts
from natsbus.runners.jobs import overview

DEFAULT_SINCE = "24h"


def start(typed: str, now: float) -> float:
    advice = "Give a time ago such as 12h, a time of day such as 20:00, or a date such as 2030-01-31."
    try:
        since = times.start(typed, now)
    except Refused:
        raise Refused(f"It is not clear what time {quoted(typed)} is. {advice}") from None
    if since > now:
        raise Refused(f"{quoted(typed)} is in the future. {advice}")
    return max(since, 0)


async def gather(host: Host, since: float) -> list[Facts]:
    """The open tasks, and those that have ended from that time on, oldest first."""
    offsets = {name: contact.offset for name, contact in (await host.peers.contacts()).items()}

    async def look(listed: overview.Listed) -> Facts | None:
        task = listed.task
        at = await facts.time_of(host, task, offsets)
        return None if task.ending and at < since else await facts.of(host, task, at)

    found = await each(look, await overview.listed(host, since))
    return sorted(filter(None, found), key=lambda one: one.at)


async def report(host: Host, typed_since: str = DEFAULT_SINCE) -> Report:
    since = start(typed_since, host.clock.now())
    found = await gather(host, since)
    lists = await asyncio.to_thread(_lists, found, Clones(host))  # It runs git.
    away = [contact for contact in (await host.peers.contacts()).values() if not contact.reachable]
    return Report(
        since=times.stamp(since),
        landed=lists["landed"],
        ready=lists["ready"],
        done=lists["done"],
        failed=lists["failed"],
        open=lists["open"],
        attention=await needs.everything(host),
        tokens=model_tokens(usage for one in found for usage in one.usage),
        missing=[Missing(host=one.name, since=times.stamp(one.last_seen) if one.last_seen else None) for one in away],
    )


def _lists(found: list[Facts], clones: Clones) -> defaultdict[str, list[ReportItem]]:
    lists = defaultdict(list)
    for one in found:
        lists[one.group].append(item(one, clones))
    return lists


def model_tokens(usages: Iterable[Usage]) -> dict[str, ModelTokens]:
    return {usage.model: ModelTokens.model_validate(usage._asdict()) for usage in sorted(by_model(usages))}


def item(one: Facts, clones: Clones) -> ReportItem:
    task = one.task
    code = one.code
    total = Usage("")
    for usage in one.usage:
        total = total.plus(usage)
    commands = clones.commands(one)
    return ReportItem(
        task_id=task.task_id,
        description=task.description,
        executor=_executor(task),
        tokens=Tokens.model_validate(total._asdict()) if one.usage else None,
        cost_usd=total.cost_usd,
        shared_with=list(total.shared_with),
        delegator=task.delegator,
        status=task.status,
        reason=task.reason or None,
        resumes_at=times.stamp(task.resumes_at) if task.resumes_at and task.reason else None,
        progress=None if task.ending else task.progress or None,
        at=times.stamp(one.at),
        note=(_last_words(one.said) if one.group == "failed" else cut(one.said, DESCRIPTION)) or None,
        cause=_cause(one) if one.group == "failed" else None,
        base=code.base or None,
        commit=code.commit or None,
        branch=code.landed or code.branch or None,
        commits=code.commits,
        verified=code.verified,
        changed=list(code.changed),
        diff=commands.diff,
        merge=commands.merge,
        retry=retry_command([task.task_id]) if one.group == "failed" and task.rounds else None,
    )


def _executor(task: Task) -> str:
    """The record of a quick task may never have learnt who claimed it."""
    by = Address.exact(task.ending.by) if task.ending else None
    return str(by) if by and task.rounds and task.rounds[-1].is_for(by) else task.executor


def _last_words(result: str) -> str:
    """What follows a failure's first line is its agent's note or its test's output. Their ends say most."""
    words = " ".join(as_on_screen(result).strip().partition("\n")[2].split())
    return words if len(words) <= DESCRIPTION else "…" + words[1 - DESCRIPTION :]


def _cause(one: Facts) -> str:
    """The first sentence of what ended it. The rest names its own branch and quotes its own output."""
    task = one.task
    if task.after and task.ending and task.ending.by == str(SYSTEM) and task.status is Status.CANCELLED:
        return "it came after a task that is not done"
    first_line = one.said.removeprefix(f"{task.status}:").strip().partition("\n")[0]
    sentence = first_line.partition(". ")[0].removesuffix(".")
    return cut(sentence, DESCRIPTION) or task.status


def retry_command(task_ids: Iterable[str]) -> str:
    """The owner speaks for every delegator, so it works in any folder."""
    return shlex.join(["natsbus", "retry", *task_ids, "--as", "owner"])
