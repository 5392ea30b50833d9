"""An older home: which tool wrote it, and its messages with the ids that they get here."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from natsbus.errors import NotFound, Refused
from natsbus.importing import agent_inbox, team_os
from natsbus.importing.files import Fields, Skip, find, read_object, walk
from natsbus.importing.old import Format, OldMessage
from natsbus.model import ids
from natsbus.model.message import label
from natsbus.model.text import quoted


def format_of(folder: Path) -> Format:
    if not folder.is_dir():
        raise NotFound(f"{quoted(folder)} is not a folder. Give the older tool's home, such as ~/.agent-team-os.")
    for known in (team_os.FORMAT, agent_inbox.FORMAT):
        if any(find(folder, name) for name in (known.roster_file, *known.folders)):
            return known
    raise Refused(
        f"{folder} is not the home of agent-bus-mcp (AGENT_MAP.json, inboxes/) or of Agent Inbox "
        "(projects.json, pending/). Give the folder that holds those."
    )


def read_messages(folder: Path, known: Format, skip: Skip) -> Iterator[OldMessage]:
    for top in filter(None, (find(folder, name) for name in known.folders)):
        for path in walk(top, skip):
            try:
                if path.suffix.lower() != ".json":
                    raise Refused("It is not a .json file.")
                old = known.read_message(path, path.relative_to(folder).parts[:-1], Fields(read_object(path)))
                for value in (old.message.id, old.message.thread_id, old.message.in_reply_to):
                    label(value, "id")
            except (Refused, ValueError, RecursionError) as error:  # the last two from values that are no JSON
                skip(path, str(error))
            else:
                yield old


def renumbered(messages: Iterable[OldMessage], skip: Skip) -> list[tuple[str, OldMessage]]:
    """Oldest first, each with its old id. The new ids follow from the files alone, so a repeat finds them taken."""
    ordered = sorted(_distinct(messages, skip), key=lambda old: (old.message.ts, old.message.id))
    threads = _threads(ordered)

    def new_id(old: OldMessage) -> str:
        message = old.message
        return ids.message_id(f"import {message.to.key} {message.id}", message.thread_id or threads[message.id])

    first_copy = {old.message.id: new_id(old) for old in reversed(ordered)}

    def renumber(old: OldMessage) -> OldMessage:
        message, own = old.message, new_id(old)
        return old._replace(
            message=message._replace(
                id=own,
                thread_id=message.thread_id or threads[message.id],
                in_reply_to=first_copy.get(message.in_reply_to or "", message.in_reply_to),
                task_id=message.task_id or (ids.task_id(own) if message.delegation else None),
                imported=True,
            )
        )

    return [(old.message.id, renumber(old)) for old in ordered]


def _distinct(messages: Iterable[OldMessage], skip: Skip) -> Iterable[OldMessage]:
    """A message that is both open and filed counts as filed."""
    kept: dict[tuple[str, str], OldMessage] = {}
    for old in messages:
        twin = kept.setdefault(key := (old.message.to.key, old.message.id), old)
        if twin.message.summary != old.message.summary:
            skip(old.path, f"{twin.path.name} has the same id and another text. Give it an id of its own.")
        elif old.outcome:
            kept[key] = old
    return kept.values()


def _threads(ordered: list[OldMessage]) -> dict[str, str]:
    """By old id. A message that names no thread is in its parent's, or opens one under its own id."""
    threads = {old.message.id: old.message.thread_id for old in ordered if old.message.thread_id}
    for message in (old.message for old in ordered):
        parent = message.in_reply_to or message.id
        threads.setdefault(message.id, threads.get(parent, parent))
    return threads
