"""The bus's results as text for people."""

import json
import time
from collections import Counter
from collections.abc import Awaitable, Callable

from natsbus.cli.output import at_terminal, invocation, print_json, remark, say, table
from natsbus.core.text import counted, cut, offer, one_line
from natsbus.core.times import age, unstamp
from natsbus.core.views import Closed, HostView, Listing, Message, Row, Sent, Waited, WaitView

_TEXT = 160


def sent(result: Sent, as_json: bool, out: Callable[[str], None] = say) -> None:
    if as_json:
        print_json(result)
        return
    for one in result.sent or [result]:
        task = f" (task {one.task_id})" if one.task_id else ""
        out(f"{_verb(one)} {one.id} to {one.to}{task}")
    if result.attached:
        remark(one_line(f"Attached: {', '.join(result.attached)}"))
    if result.released:
        remark(one_line(f"Released: {', '.join(result.released)}"))
    warnings(result.warnings)
    if result.unread:
        remark("You have unread mail: natsbus inbox")
    remark(result.note)


def warnings(texts: list[str]) -> None:
    for text in texts:
        remark(f"warning: {text}")


def _verb(result: Sent) -> str:
    if result.dry_run:
        return "would send"
    if result.status in ("held", "cancelled"):
        return result.status
    if result.status == "in_progress":  # No message has gone out.
        return "reported on"
    return "queued" if result.queued else "sent"


def closed(result: Closed, as_json: bool) -> None:
    if as_json:
        print_json(result)
        return
    each = result.closed or [result]
    lines = ["; ".join(facts) for facts in map(_closing_facts, each) if facts]
    last = [*lines[-1:], f"{result.remaining} open"]
    say("\n".join([*lines[:-1], "; ".join(last)]))
    for one in each:
        warnings(one.warnings)
        remark(one.note)


def _closing_facts(result: Closed) -> list[str]:
    if result.outcome == "cancelled":
        return [f"cancelled {result.task_id}"]
    if result.status == "in_progress":
        return [f"submitted {result.message_id} for its checks"]
    facts = []
    if result.message_id:
        facts.append(f"closed {result.message_id} as {result.outcome}")
    if result.result_id:
        facts.append(f"sent the result {result.result_id}")
    if result.wait:
        facts.append(f"wait {result.task_id} is {result.wait}")
    if result.status == "cancelled":
        facts.append("the task is withdrawn")
    return facts


def _text(row: Row) -> str:
    text = cut(row.summary, _TEXT) if row.summary else f"({row.note})"
    if row.choices:
        text = f"{text} {offer(row.choices)}"
    if row.claimed_by:
        text = f"[claimed by {row.claimed_by}] {text}"
    if row.deadline:
        text = f"[due {row.deadline[:16]}Z] {text}"
    return text


def _cells(row: Row) -> tuple[str | None, ...]:
    sender = f"{row.reply_to} (a person)" if row.from_person else row.reply_to
    what = f"{row.type} delegation" if row.kind == "delegation" else row.type
    priority = None if row.priority == "normal" else row.priority
    seen = "read" if row.read else "new"
    # A good result shows as any other mail does, so that the eye finds the ones that are not.
    state = seen if row.status is None or (row.type == "response" and row.status == "done") else row.status
    return row.id, sender, row.to, what, priority, state, _text(row)


def listing(result: Listing, as_json: bool, empty: str) -> None:
    if as_json:
        print_json(result)
        return
    columns = ("id", "from", "to", "type", "priority", "state", "text")
    if at_terminal():  # In a pipe, scripts count on the columns as they are.
        ages = [None if row.age_sec is None else age(row.age_sec) for row in result.messages]
        cells = [(*one[:-1], old, one[-1]) for one, old in zip(map(_cells, result.messages), ages, strict=True)]
        table((*columns[:-1], "age", columns[-1]), cells, empty)
    else:
        table(columns, map(_cells, result.messages), empty)
    if len(result.messages) < result.count:
        remark(f"{result.count - len(result.messages)} more are not shown; raise --limit.")
    if any(len(row.summary or "") > _TEXT for row in result.messages):
        remark("Long texts are cut. For the rest: natsbus read ID")


def waits(views: list[WaitView], empty: str | None = None) -> None:
    def cells(wait: WaitView) -> tuple[str | None, ...]:
        deadline = f"{wait.deadline[:16]}Z" if wait.deadline else None
        description = cut(wait.description, _TEXT)
        return (
            wait.task_id,
            wait.owner,
            wait.delegated_to,
            age(wait.age_sec),
            deadline,
            wait.status,
            _next(wait),
            description,
            _detail(wait),
        )

    columns = ("task", "owner", "with", "age", "deadline", "status", "next", "description", "progress")
    table(columns, map(cells, views), empty)
    for cause, count in Counter(wait.postponed for wait in views if wait.postponed).items():
        remark(f"No wake yet for {counted(count, 'task')}: {cause}.")


def _detail(wait: WaitView) -> str | None:
    """What the status leaves out."""
    if wait.state != "open":
        return f"wait {wait.state}"
    if wait.resumes_at:
        return f"resumes at {wait.resumes_at}"
    return wait.progress if wait.status in ("sent", "in_progress") and wait.progress != wait.status else None


def _stall(wait: WaitView) -> str | None:
    return f"stalled: {wait.reason}" if wait.status == "stalled" else None


def _next(wait: WaitView) -> str | None:
    if wait.waiting_on_you:
        return f"answer {', '.join(wait.waiting_on_you)}"
    if wait.unhandled_returns:
        return f"handle {', '.join(wait.unhandled_returns)}"
    if wait.after:
        return f"after {', '.join(wait.after)}"
    return _stall(wait)


async def waited(result: Waited, whole: Callable[[Row], Awaitable[Row]]) -> None:
    """The results, questions and stalls, each fetched `whole` in its turn. The rest goes out of a pipe's way."""
    for wait in result.waits:
        executor = f" ({wait.delegated_to})" if wait.delegated_to else ""
        remark(one_line(f"{wait.task_id}{executor}: {_stall(wait) or wait.status}"))
        for row in result.messages:
            if row.task_id == wait.task_id:
                say((await whole(row)).summary or "")
                remark(offer(row.choices) if row.choices else None)
                await invocation().drain()
        for question in wait.waiting_on_you:
            remark(f"Answer with: natsbus reply {question} TEXT")
    if result.outcome == "timeout":
        remark("The time is up. The tasks go on.")
    stalls = [row.id for row in result.messages if row.status == "stalled"]
    if stalls and result.outcome == "attention":
        remark(f"To go on waiting, first close the notice: natsbus close {' '.join(stalls)}")


def message(found: Message) -> None:
    headers = {
        "id": found.id,
        "from": f"{found.reply_to} (a person)" if found.from_person else found.reply_to,
        "to": found.to,
        "type": f"{found.type} ({found.kind}, {found.priority})",
        "intent": found.intent,
        "date": found.ts,
        "thread": found.thread_id if found.thread_id != found.id else None,
        "task": found.task_id,
        "due": found.response_by,
        **{name: found.code.get(name) for name in ("test", "review", "onto")},
        "choices": offer(found.choices) if found.choices else None,
        "status": found.status,
        "claimed": found.claimed_by,
        "closed": found.outcome,
        "note": found.note,
    }
    for key, value in headers.items():
        if value:
            say(f"{key + ':':9}{one_line(str(value))}")
    say(f"\n{found.summary}")
    for title, data in (("details", found.details), ("context_refs", found.context_refs)):
        if data:
            say(f"\n--- {title}\n{json.dumps(data, indent=2, ensure_ascii=False)}")
    for file in found.files:
        say(f"\n--- file {one_line(file.name)}\n{file.content}")


def thread_entry(entry: Message) -> None:
    say(f"{entry.id}  {entry.ts[:19]}Z  {entry.reply_to} → {entry.to}  {entry.type}")
    say(entry.summary or f"({entry.note})", indent="    ")
    if entry.choices:
        say(offer(entry.choices), indent="    ")


def ago(stamp: str | None) -> str:
    return f"{age(time.time() - unstamp(stamp))} ago" if stamp else "never"


def hosts(views: list[HostView], ways: dict[str, str], empty: str | None = None) -> None:
    def cells(view: HostView) -> tuple[object, ...]:
        reachable = "yes" if view.reachable else "no"
        return view.name, reachable, ago(view.last_seen), view.queued, view.note or ways.get(view.name)

    table(("host", "reachable", "seen", "queued", "link"), map(cells, views), empty)
