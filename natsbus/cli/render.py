"""The bus's results as text for people."""

import json
import textwrap
import time

from natsbus.cli.output import print_json, remark, say, table
from natsbus.model.text import cut, one_line
from natsbus.model.times import age, unstamp
from natsbus.model.views import HostView, Listing, Message, Row, Sent, WaitView

_TEXT = 160


def sent(result: Sent, as_json: bool) -> None:
    if as_json:
        return print_json(result)
    verb = "would send" if result.dry_run else "queued" if result.queued else "sent"
    say(f"{verb} {result.id} to {result.to}" + (f" (task {result.task_id})" if result.task_id else ""))
    for warning in result.warnings:
        remark(f"warning: {warning}")
    if result.unread:
        remark("You have unread mail: natsbus inbox")
    return remark(result.note)


def _text(row: Row) -> str:
    text = cut(row.summary, _TEXT) if row.summary else f"({row.note})"
    return f"[claimed by {row.claimed_by}] {text}" if row.claimed_by else text


def listing(result: Listing, as_json: bool, empty: str) -> None:
    if as_json:
        return print_json(result)
    table(
        ("id", "from", "to", "type", "priority", "state", "text"),
        (
            (
                row.id,
                f"{row.reply_to} (a person)" if row.from_person else row.reply_to,
                row.to,
                f"{row.type} delegation" if row.kind == "delegation" else row.type,
                None if row.priority == "normal" else row.priority,
                row.status or ("read" if row.read else "new"),
                _text(row),
            )
            for row in result.messages
        ),
        empty,
    )
    if len(result.messages) < result.count:
        remark(f"{result.count - len(result.messages)} more are not shown; raise --limit.")
    if any(len(row.summary or "") > _TEXT for row in result.messages):
        remark("Long texts are cut. For the rest: natsbus read ID")
    return None


def waits(views: list[WaitView], empty: str | None = None) -> None:
    def attention(wait: WaitView) -> str:
        if wait.waiting_on_you:
            return f"answer {', '.join(wait.waiting_on_you)}"
        return f"handle {', '.join(wait.unhandled_returns)}" if wait.unhandled_returns else ""

    table(
        ("task", "owner", "with", "age", "deadline", "progress", "next", "description"),
        (
            (
                wait.task_id,
                wait.owner,
                wait.delegated_to,
                age(wait.age_sec),
                wait.deadline and f"{wait.deadline[:16]}Z",
                wait.progress if wait.state == "open" else wait.state,
                attention(wait),
                cut(wait.description, _TEXT),
            )
            for wait in views
        ),
        empty,
    )
    for wait in views:
        remark(wait.postponed and f"{wait.task_id} has a wake postponed: {wait.postponed}")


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
        "status": found.status,
        "claimed": found.claimed_by,
        "closed": found.outcome,
        "note": found.note,
    }
    for key, value in headers.items():
        if value:
            say(f"{key + ':':9}{one_line(value)}")
    say(f"\n{found.summary}")
    for title, data in (("details", found.details), ("context_refs", found.context_refs)):
        if data:
            say(f"\n--- {title}\n{json.dumps(data, indent=2, ensure_ascii=False)}")
    for file in found.files:
        say(f"\n--- file {one_line(file.name)}\n{file.content}")


def thread_entry(entry: Message) -> None:
    say(f"{entry.id}  {entry.ts[:19]}Z  {entry.reply_to} → {entry.to}  {entry.type}")
    say(textwrap.indent(entry.summary or f"({entry.note})", "    "))


def ago(stamp: str | None) -> str:
    return f"{age(time.time() - unstamp(stamp))} ago" if stamp else "never"


def hosts(views: list[HostView], ways: dict[str, str], empty: str | None = None) -> None:
    table(
        ("host", "reachable", "seen", "queued", "link"),
        (
            (
                view.name,
                "yes" if view.reachable else "no",
                ago(view.last_seen),
                view.queued,
                view.note or ways.get(view.name),
            )
            for view in views
        ),
        empty,
    )
