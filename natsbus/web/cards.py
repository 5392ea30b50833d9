"""Messages and their attachments as the page draws them."""

import asyncio
import json
from collections.abc import Sequence
from typing import NamedTuple

from natsbus.bus.concurrency import each
from natsbus.bus.session import Session
from natsbus.core import rounds
from natsbus.core.inbox import Entry
from natsbus.core.mark import Mark
from natsbus.core.message import Envelope
from natsbus.core.text import cut, one_line
from natsbus.web import markup
from natsbus.web.shapes import Card, Figure

IN_LIST = 1500
"""The characters of a message that a list shows."""
IN_THREAD = 12_000
"""The characters of a message or an attachment that a thread shows."""
IN_QUOTE = 200


async def cards(owner: Session, messages: Sequence[Envelope], length: int = IN_LIST) -> list[Card]:
    """Draw up to `length` characters of each message. Nothing is marked, so its recipient notices nothing."""

    async def mark_of(message: Envelope) -> Mark:
        if message.to.channel:
            return Mark()
        mark = await owner.host.mail.peek_mark(message.to, message.id)
        if message.delegation and not mark.outcome and not owner.host.site.keeps(message.to):
            # While the link is down, the task's record knows of an ending that the executor's host does not.
            task = await owner.host.judge.record_of(message)
            given = task.round(message.id) if task else None
            if task and given and (ending := task.ending_of(given)):
                return rounds.ended(mark, ending, owner.host.clock.now())
        return mark

    marks = await each(mark_of, messages)

    def draw() -> list[Card]:
        return [_card(owner, message, mark, length) for message, mark in zip(messages, marks, strict=True)]

    # Rendering Markdown is slow, and the event loop is the whole node's.
    return await asyncio.to_thread(draw)


def _card(owner: Session, message: Envelope, mark: Mark, length: int) -> Card:
    entry = Entry.of(message).with_mark(mark)
    is_open = not entry.post and not mark.outcome
    is_here = owner.host.site.keeps(message.to)
    return Card(
        id=message.id,
        seq=message.seq,
        thread_id=message.thread_id,
        sender=one_line(str(message.sender)),
        to=one_line(str(message.to)),
        ts=message.ts,
        type=_shown_type(entry),
        delegation=message.delegation,
        priority=message.priority,
        person=message.from_person,
        due=message.response_by,
        html=markup.markdown(_start(message, length)),
        line=quote(message.summary or message.left_out.excerpt),
        cut=message.length > length,
        attached=message.attached,
        choices=list(message.choices),
        status=entry.status,
        state=None if entry.post else mark.progress,
        note=one_line(cut(mark.overruled or mark.note, 300)),
        holder=entry.holder,
        open=is_open,
        here=is_here,
        mine=entry.visible_to(owner.me),
        unread=is_open and not mark.read,
        answerable=is_open and is_here and asks_for_an_answer(entry),
    )


def _start(message: Envelope, length: int) -> str:
    if message.length <= length:
        return message.summary
    more = "…"  # It stands for the rest, which a preview lacks.
    return message.summary[: markup.end_of_piece(message.summary + more, 0, length)]


def asks_for_an_answer(entry: Entry) -> bool:
    """Whether it is a question from somebody other than the owner."""
    return entry.type == "question" and not entry.delegation and not entry.answer_to.is_the_owner


def quote(text: str, length: int = IN_QUOTE) -> str:
    """The start of a text as one line, up to its first block of code."""
    start = cut(text, length)
    before_code = start.partition("\n```")[0]
    words = before_code.split() or start.split()
    return one_line(" ".join(words))


def _shown_type(entry: Entry) -> str:
    if entry.result:
        return "result"
    if entry.answer:
        return "answer"
    return entry.type


class Attached(NamedTuple):
    name: str
    text: str
    language: str


def attachments(message: Envelope) -> list[Attached]:
    """A message's details, references and files."""
    found = []
    for name, value in (("details", dict(message.details or {})), ("context_refs", message.context_refs)):
        if value:
            found.append(Attached(name, json.dumps(value, indent=2, ensure_ascii=False), "json"))
    for file in message.files:
        extension = file["name"].rpartition(".")[2]
        found.append(Attached(file["name"], file["content"], extension))
    return found


def figure(number: int, attached: Attached) -> Figure:
    return Figure(
        number=number,
        name=one_line(cut(attached.name, 200)),
        html=markup.code(attached.text[:IN_THREAD], attached.language),
        cut=len(attached.text) > IN_THREAD,
    )
