"""An older home: which tool wrote it, what it holds, and its messages with the ids that they get here."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from natsbus.core import ids
from natsbus.core.errors import NotFound, Refused
from natsbus.core.message import Envelope, label
from natsbus.core.task import Task
from natsbus.core.text import quoted
from natsbus.importing import agent_inbox, team_os
from natsbus.importing.files import Fields, Skip, find, read_object, walk
from natsbus.importing.old import Format, OldMessage, Reader


def format_of(folder: Path) -> Format:
    if not folder.is_dir():
        raise NotFound(f"{quoted(folder)} is not a folder. Give the older tool's home, such as ~/.agent-team-os.")

    def signs(known: Format) -> int:
        return sum(find(folder, name) is not None for name in (known.roster_file, *known.readers))

    likeliest = max(team_os.FORMAT, agent_inbox.FORMAT, key=signs)
    if signs(likeliest):
        return likeliest
    raise Refused(
        f"{folder} is not the home of agent-bus-mcp (AGENT_MAP.json, inboxes/) or of Agent Inbox "
        "(projects.json, pending/). Give the folder that holds those."
    )


class Contents(NamedTuple):
    messages: list[OldMessage]
    waits: list[Task]
    paths: set[Path]
    """The files that these were read from."""


def read_contents(folder: Path, known: Format, skip: Skip) -> Contents:
    """Read the messages and the waits of an older home. A file that cannot be read goes to `skip`."""
    contents = Contents([], [], set())
    for name, reader in known.readers.items():
        top = find(folder, name)
        if top is None:
            continue
        for path in walk(top, skip):
            if any(map(path.match, known.logs)):
                continue
            try:
                found = _read_file(folder, reader, path)
            except (Refused, ValueError, RecursionError) as error:  # Values that are no JSON raise the last two.
                skip(path, str(error))
                continue
            contents.paths.add(path)
            if isinstance(found, Task):
                contents.waits.append(found)
            else:
                contents.messages.append(found)
    return contents


def _read_file(folder: Path, reader: Reader, path: Path) -> OldMessage | Task:
    if path.suffix.lower() != ".json":
        raise Refused("It is not a .json file.")
    folders_between = path.relative_to(folder).parts[:-1]
    found = reader(path, folders_between, Fields(read_object(path)))
    if isinstance(found, OldMessage):
        for old_id in (found.message.id, found.message.thread_id, found.message.in_reply_to):
            label(old_id, "id")  # It refuses what cannot serve as an id.
    return found


def renumbered(messages: Iterable[OldMessage], skip: Skip) -> list[tuple[str, OldMessage]]:
    """Give the messages their ids on the bus, and list them oldest first, each beside its old id.

    The new ids follow from the files alone, so a second import finds them taken.
    """
    ordered = sorted(_distinct(messages, skip), key=lambda old: (old.message.ts, old.message.id))
    threads = _threads(ordered)

    def thread_of(message: Envelope) -> str:
        return message.thread_id or threads[message.id]

    def new_id(message: Envelope) -> str:
        return ids.message_id(f"import {message.to.key} {message.id}", thread_of(message))

    # A message to several boxes has one old id and a new id for each copy.
    first_copy = {old.message.id: new_id(old.message) for old in reversed(ordered)}
    copy_of_agent = {(old.message.to.agent, old.message.id): new_id(old.message) for old in reversed(ordered)}

    def parent_of(message: Envelope) -> str | None:
        """A reply refers to the copy that its sender got, or else to the first."""
        old_id = message.in_reply_to
        if not old_id:
            return None
        return copy_of_agent.get((message.sender.agent, old_id)) or first_copy.get(old_id, old_id)

    def renumber(message: Envelope) -> Envelope:
        own_id = new_id(message)
        task_id = message.task_id or None
        if message.delegation and not task_id:
            task_id = ids.task_id(own_id)
        parent = parent_of(message)
        thread_id = thread_of(message)
        return message._replace(id=own_id, thread_id=thread_id, in_reply_to=parent, task_id=task_id, imported=True)

    return [(old.message.id, old._replace(message=renumber(old.message))) for old in ordered]


def _distinct(messages: Iterable[OldMessage], skip: Skip) -> Iterable[OldMessage]:
    """Keep one file for each message in a box. A message that is both open and filed counts as filed."""
    kept: dict[tuple[str, str], OldMessage] = {}
    for old in messages:
        key = (old.message.to.key, old.message.id)
        twin = kept.setdefault(key, old)
        if twin.message.summary != old.message.summary:
            skip(old.path, f"{twin.path.name} has the same id and another text. Give it an id of its own.")
        elif twin.message.to != old.message.to:
            skip(old.path, f"{twin.path} has the same id and is for another host. Give it an id of its own.")
        elif old.outcome:
            kept[key] = old
    return kept.values()


def _threads(ordered: list[OldMessage]) -> dict[str, str]:
    """The thread of each old id. A message that names none is in its parent's, or opens one under its own id."""
    messages = [old.message for old in ordered]
    threads = {message.id: message.thread_id for message in messages if message.thread_id}
    for message in messages:
        parent = message.in_reply_to or message.id
        threads.setdefault(message.id, threads.get(parent, parent))
    return threads
