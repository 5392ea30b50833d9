"""From what a sender typed to a message."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from natsbus.bus.session import Session
from natsbus.core import ids, records, times
from natsbus.core.address import Address
from natsbus.core.code import Code
from natsbus.core.errors import Refused
from natsbus.core.message import Envelope, checked_choices, choose_kind, label, new_id, require_text
from natsbus.core.task import Earlier
from natsbus.core.terms import PRIORITIES, TYPES


class Draft(NamedTuple):
    """A message as its sender typed it. `Bus.send` explains the fields."""

    summary: str
    type: str = "info"
    kind: str | None = None
    expect_result: bool | None = None
    priority: str = "normal"
    intent: str | None = None
    details: Mapping[str, Any] | None = None
    context_refs: Sequence[Any] = ()
    files: Sequence[Mapping[str, str]] = ()
    thread_id: str | None = None
    in_reply_to: str | None = None
    task_id: str | None = None
    requires_response: bool = False
    response_by: str | datetime | None = None
    job: Mapping[str, Any] | None = None
    code: Code = Code()
    choices: Sequence[str] = ()
    key: str | None = None
    made_up_key: bool = False
    """True if the bus made the key up. Such a key lasts only as long as its message."""
    allow_unknown: bool = False
    dry_run: bool = False
    named: Address | None = None
    """The recipient as it was typed. A key goes with that, since where a name leads can change."""
    status: str | None = None
    """How a result ends its task, if the sender said so."""
    closes_as: str | None = None
    """For the result that closing a delegation stands for, the outcome of that close."""
    stops_runner: bool = False
    """Whether this result may end a task that a runner has."""
    checked: bool = False
    """Whether the work of this result has passed its test, its review and its landing, as far as it has them."""
    amendments: Sequence[str] | None = None
    """For a result that was kept back, those that its executor had read when it sent it."""
    commit: str = ""
    after: tuple[Earlier, ...] = ()
    gathered: tuple[str, ...] = ()
    expects_listener: bool = True
    """False if the recipient is known to fetch its mail by itself."""
    runs_as_job: bool | None = None
    """Whether a dispatcher will take it, so that no session needs to be there. With None, its host's word decides."""
    warnings: tuple[str, ...] = ()
    """What the sender should hear whatever becomes of the send."""

    @property
    def delegation(self) -> bool:
        return choose_kind(TYPES.parse(self.type), self.kind, self.expect_result) == "delegation"


class Outgoing(NamedTuple):
    to: Address
    draft: Draft


async def compose(session: Session, to: Address, draft: Draft, key: str, parent: Envelope | None) -> Envelope:
    now = session.host.clock.now()
    summary = require_text(draft.summary)
    delegation = draft.delegation
    if draft.details is not None and not isinstance(draft.details, Mapping):
        raise Refused("details must be a JSON object. Put the value under a key.")
    task_id = label(draft.task_id, "task id")
    if parent and not task_id and not delegation and to.agent in _parties(parent):
        task_id = parent.task_id
    thread_id = await _thread(session, label(draft.thread_id, "thread id"), task_id, parent)
    message_id = new_id(session.me, draft.named or to, key, thread_id)
    if delegation and not task_id:
        task_id = ids.task_id(message_id)
    return Envelope(
        id=message_id,
        sender=session.me,
        to=to,
        summary=summary,
        ts=times.stamp(now),
        thread_id=thread_id or message_id,
        type=TYPES.parse(draft.type),
        kind="delegation" if delegation else "notice",
        priority=PRIORITIES.parse(draft.priority),
        intent=label(draft.intent, "intent"),
        details=dict(draft.details) if draft.details else None,
        context_refs=draft.context_refs,
        files=draft.files,
        in_reply_to=parent.id if parent else None,
        task_id=task_id,
        requires_response=draft.requires_response or delegation,
        response_by=times.stamp(times.deadline(draft.response_by, now)) if draft.response_by else None,
        job=draft.job,
        code=records.dump(draft.code) if delegation and any(draft.code) else None,
        checked=draft.checked,
        commit=draft.commit,
        from_person=session.person,
        keyed=key == label(draft.key, "key") and not draft.made_up_key,
        closes_as=draft.closes_as,
        gathered=draft.gathered,
        choices=checked_choices(draft.choices, TYPES.parse(draft.type)),
    )


def _parties(message: Envelope) -> tuple[str, ...]:
    return message.sender.agent, message.answer_to.agent, message.to.agent


async def _thread(session: Session, typed: str | None, task_id: str | None, parent: Envelope | None) -> str | None:
    """The thread must follow from the arguments alone, or a repeat with the same key would get another id."""
    if parent and not typed:
        return parent.thread_id
    related = _related(typed, task_id)
    found = await session.host.mail.find(related) if related else None
    return found.thread_id if found else typed


def _related(thread_id: str | None, task_id: str | None) -> str | None:
    """What names the thread that a new message joins. It may be the id of any message in that thread."""
    return thread_id or ids.delegation_of(task_id or "")


def former_ids(message: Envelope, draft: Draft) -> list[str]:
    """The ids that this send may have had before retention removed its thread.

    A message that is gone no longer leads to its thread, so a repeat that names one gets another id than the first.
    """
    related = _related(label(draft.thread_id, "thread id"), message.task_id if draft.task_id else None)
    if related and ids.is_id(related):
        return list(dict.fromkeys([message.id, ids.in_thread_of(related, message.id)]))
    return [message.id]
