"""Messages as the rows of a list, and as the lines of a wake."""

from collections.abc import Collection, Iterable
from typing import Any

from natsbus.bus.host import Host
from natsbus.core import times
from natsbus.core.address import EXTERNAL, Address
from natsbus.core.inbox import Entry
from natsbus.core.mark import Mark
from natsbus.core.message import Envelope
from natsbus.core.text import offer, one_line, quoted

PREVIEW = 400
WHOLE = 4000
"""The characters up to which a wake gives a message whole."""
_LONG_LINES = 5
_POSTS = 30
LONG_TEXTS = "Long texts are cut; read a message for the rest."
_REWORK = "Sent back for rework. The end of its text says what to change."
UNCLAIMED = "Shared delegation: reading it shows the text and claims it."


def row(
    host: Host,
    entry: Entry,
    message: Envelope,
    viewer: Address | None,
    live_claims: Collection[str],
    status: str | None,
) -> dict[str, Any]:
    """The fields of a `Row`, without the empty ones, from a message's preview.

    A viewer of None is a person looking on.
    """
    mark = entry.mark
    holder = entry.holder if entry.id in live_claims else None
    is_recipient = viewer is not None and entry.visible_to(viewer)
    fields: dict[str, Any] = {
        "id": entry.id,
        "from": message.sender.owner,
        "reply_to": host.directory.spell(message.answer_to),
        "type": entry.type,
        "kind": entry.kind,
        "priority": entry.priority,
        "task_id": entry.task_id,
        "to": entry.to if entry.to != str(viewer) else None,
        "from_person": message.from_person,
        "read": viewer.slug in mark.read if viewer and is_recipient else bool(mark.read),
        "claimed_by": holder,
        "status": status,
        "progress": mark.status if entry.delegation and not mark.outcome and mark.status != status else None,
        "reason": message.reason,
    }
    if is_recipient and entry.claimable and not (entry.id in live_claims or mark.outcome):
        fields["note"] = UNCLAIMED
    else:
        fields["summary"] = text_of(message, mark)
        fields["cut"] = message.left_out.characters
        fields["choices"] = list(message.choices)
        fields["note"] = _REWORK if entry.rework else None
    fields = {key: value for key, value in fields.items() if value}
    if entry.delegation and not mark.outcome:
        fields["age_sec"] = max(int(host.clock.now() - times.unstamp(message.ts)), 0)
        if message.response_by:
            fields["deadline"] = message.response_by
    return fields


async def rows(host: Host, entries: Iterable[Entry], viewer: Address | None) -> list[dict[str, Any]]:
    loaded = await host.mail.previews(entries, PREVIEW)
    live_claims = await host.presences.live_claims(entry for entry, _ in loaded)
    shown = []
    for entry, message in loaded:
        status = await status_of(host, message, entry.mark)
        shown.append(row(host, entry.with_mark(entry.mark), message, viewer, live_claims, status))
    return shown


async def status_of(host: Host, message: Envelope, mark: Mark) -> str | None:
    """The status that a message shows. A delegation has its task's, once it has been reported on or closed."""
    if mark.overruled:
        return None
    if message.delegation:
        return (await host.judge.task_of(message)).status if mark.status or mark.outcome else None
    if Entry.of(message).result:
        return message.status or mark.status or "done"
    return message.status or (mark.state if mark.status else None)


def text_of(message: Envelope, mark: Mark) -> str:
    return "\n\n".join(filter(None, [mark.overruled or mark.crossed, mark.fetch_note, message.summary]))


def what_is(entry: Entry) -> str:
    """A message in a word, for whoever has to decide what to do about it."""
    if entry.delegation:
        return "delegation for rework" if entry.rework else "delegation"
    if entry.amendment:
        return "amendment"
    if entry.result:
        return "result"
    if entry.answer:
        return "answer"
    return entry.type if entry.type in ("question", "chat", "event") else "notice"


def origin(row: dict[str, Any]) -> str:
    """Who wrote a message, and where. The sender is in full, since `from` names only its agent."""
    words = ["from", row["reply_to"]]
    if "from_person" in row:
        words.append("(a person)")
    if _is_post(row):
        words += ["in", row["to"]]
    if "task_id" in row and row["kind"] != "delegation":
        task_id = row["task_id"]  # A sender may choose it, and its words must not pass for the bus's.
        words += ["on", quoted(task_id) if " " in task_id else task_id]
    return one_line(" ".join(words))


def wake_line(row: dict[str, Any], reader: str) -> str:
    """One line that no text can break out of. `reader` names the tool or the command that shows the rest."""
    words = [row["id"]]
    if row["priority"] != "normal":
        words.append(row["priority"])
    words += ["delegation" if row["kind"] == "delegation" else row["type"], origin(row)]
    if "deadline" in row:
        words.append(f"(due {row['deadline'][:16]}Z)")
    text = row.get("summary") or row["note"]
    rest = f"… ({reader} {row['id']})" if row.get("cut") else ""
    choices = f" {offer(row['choices'])}" if "choices" in row else ""
    return one_line(f"{' '.join(words)}: {text}{choices}{rest}")


async def wake_lines(host: Host, rows: list[dict[str, Any]], reader: str) -> list[str]:
    """A line for each message, but only for the newest of a long backlog of posts. The first have longer texts."""
    posts = [row["id"] for row in rows if _is_post(row)]
    older = set(posts[:-_POSTS])
    shown = [row for row in rows if row["id"] not in older]
    shown[:_LONG_LINES] = [await _with_more_text(host, row) for row in shown[:_LONG_LINES]]
    lines = [wake_line(row, reader) for row in shown]
    if older:
        lines.append(f"+{len(older)} earlier posts are unread")
    return lines


async def _with_more_text(host: Host, row: dict[str, Any]) -> dict[str, Any]:
    message = await host.mail.find(row["id"]) if row.get("cut") and row["from"] != EXTERNAL.agent else None
    if message is None:
        return row
    longer = message.preview(WHOLE)
    return row | {"summary": row["summary"] + longer.summary[PREVIEW:], "cut": longer.left_out.characters}


def _is_post(row: dict[str, Any]) -> bool:
    return str(row.get("to", "")).startswith("#")
