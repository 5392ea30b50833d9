"""Messages as the rows of a list, and as the lines of a wake."""

from collections.abc import Collection, Iterable
from typing import Any

from natsbus.bus.host import Host
from natsbus.core import times
from natsbus.core.address import SYSTEM, Address
from natsbus.core.inbox import Entry, Mark
from natsbus.core.message import Envelope
from natsbus.core.text import cut, offer, one_line

PREVIEW = 400
_LINE = 160
_POSTS = 30
LONG_TEXTS = "Long texts are cut; read a message for the rest."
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
    return f"{mark.overruled}\n\n{message.summary}" if mark.overruled else message.summary


def wake_line(row: dict[str, Any], *, for_shell: bool = True) -> str:
    """One short line that no text can break out of. `for_shell` adds the command that shows the rest of a long text."""
    is_delegation = row["kind"] == "delegation"
    words = [row["id"]]
    if row["priority"] == "urgent":
        words.append("urgent")
    words += ["delegation" if is_delegation else row["type"], "from", row["reply_to"]]
    if "from_person" in row:
        words.append("(a person)")
    if _is_post(row):
        words += ["in", row["to"]]
    if "task_id" in row and not is_delegation:
        words += ["on", row["task_id"]]
    if "deadline" in row:
        words.append(f"(due {row['deadline'][:16]}Z)")
    text = row.get("summary") or row["note"]
    rest = f" (natsbus read {row['id']})" if for_shell and len(text) > _LINE else ""
    choices = f" {offer(row['choices'])}" if "choices" in row else ""
    start = _start_of(text, row["reply_to"])
    return one_line(f"{' '.join(words)}: {start}{choices}{rest}")


def _start_of(text: str, sender: str) -> str:
    """The bus's own notices are cut at the end of a line, since half of an instruction could mislead."""
    start = cut(text, _LINE)
    if sender == str(SYSTEM) and start != text and "\n" in start:
        return start.rpartition("\n")[0] + " …"
    return start


def wake_lines(rows: list[dict[str, Any]]) -> list[str]:
    """A line for each message, but only for the newest of a long backlog of posts."""
    posts = [row["id"] for row in rows if _is_post(row)]
    older = set(posts[:-_POSTS])
    lines = [wake_line(row) for row in rows if row["id"] not in older]
    if older:
        lines.append(f"+{len(older)} earlier posts are unread")
    return lines


def _is_post(row: dict[str, Any]) -> bool:
    return str(row.get("to", "")).startswith("#")
