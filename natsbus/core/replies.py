"""What a new message does: what it answers, and what it means for its task.

That is decided here, once, and written into the message. No reader guesses it again.
"""

from collections.abc import Sequence
from typing import NamedTuple

from natsbus.core import notices
from natsbus.core.address import EXTERNAL, Address, Site
from natsbus.core.errors import Refused
from natsbus.core.inbox import Entry
from natsbus.core.message import Envelope
from natsbus.core.task import MOVED, Ending, Round, Status, Task
from natsbus.core.text import quoted


class Context(NamedTuple):
    """What the sender's host knows about a new message."""

    site: Site
    parent: Envelope | None = None
    named_task: bool = False
    """Whether its sender gave the `task_id`, rather than inheriting it."""
    status: str | None = None
    """The ending that its sender gave."""
    own_mail: Sequence[Entry] = ()
    """The sender's open mail on this task from the recipient's agent."""
    task: Task | None = None
    """The task, if the recipient's agent has delegated it."""
    sender_waits: bool = False
    """Whether the sender's agent waits for it."""
    own_task: Task | None = None
    """The task, if the parent is the sender's own delegation."""


class Relation(NamedTuple):
    message: Envelope
    answered: Sequence[Entry] = ()
    """The mail of this host that it answers."""
    warnings: tuple[str, ...] = ()
    too_late_for: Ending | None = None
    """If its task has ended, so that it is to be refused: how."""
    ends_task: bool = False
    """Whether it is to be its task's result."""
    round: Round | None = None
    """The round that it reports in."""

    @property
    def closed(self) -> list[Entry]:
        """The answered mail that the message closes."""
        return [entry for entry in self.answered if _closes(self.message, entry)]


def relate(message: Envelope, context: Context) -> Relation:
    relation = _relate(message, context)
    if Entry.of(relation.message).result or context.status in (None, Status.DONE) or relation.warnings:
        return relation
    raise Refused(f"Only the result of a task can be {context.status}. Reply to a task that you were given.")


def _relate(message: Envelope, context: Context) -> Relation:
    parent = context.parent
    answered = [Entry.of(parent)] if parent and _goes_back(message, parent, context.site) else []
    if message.to.channel or message.delegation:
        return Relation(message, answered)
    if context.own_task and message.type == "response" and context.status in (None, Status.DONE):
        return _amendment(message, context.own_task)
    answers_question = parent is not None and _answers_question(message, parent)
    if not message.task_id:
        return Relation(message._replace(answer=answers_question), answered)
    if _is_remark(message, context, answers_question):
        return Relation(message._replace(answer=answers_question, remark=True), answered)
    if answers_question and not context.status:
        return Relation(message._replace(answer=True), answered)
    if message.type not in ("question", "response"):
        return Relation(message, answered)

    if not (parent and parent.delegation):
        answered += _answered_by_task_id(message, context, has_parent=bool(answered))
    task = context.task
    if task and goes_to_delegator(message, task):
        # In the shared box, another session could take it.
        return _to_delegator(message._replace(to=task.answer_to), context, task, answered)
    if context.sender_waits:
        return Relation(message._replace(answer=message.type == "response"), answered)
    if not (context.named_task or context.status):
        return Relation(message._replace(remark=True), answered)
    return Relation(_as_report(message, context.status), answered, _nobody_waits(message, context))


def _amendment(message: Envelope, task: Task) -> Relation:
    """A delegator's response to its own delegation goes to whoever has the task by now."""
    answer = message._replace(answer=True, task_id=task.task_id)
    if task.ending:
        return Relation(answer, warnings=(notices.nothing_to_amend(task.ending),))
    return Relation(answer._replace(to=Address.exact(task.executor), amendment=True))


def goes_to_delegator(message: Envelope, task: Task) -> bool:
    return message.to == task.answer_to or (message.to.shared and message.sender != task.answer_to)


def _goes_back(message: Envelope, parent: Envelope, site: Site) -> bool:
    """Whether the message goes back to where a message in a box of this host came from."""
    to = message.to
    is_at_hand = site.holds(parent.to) or Entry.of(parent).visible_to(message.sender)
    if parent.to.channel or not is_at_hand or to.owner != parent.answer_to.owner:
        return False
    same_task = bool(parent.task_id) and not parent.delegation and parent.to == message.sender
    return to.shared or to == parent.answer_to or same_task


def _answers_question(message: Envelope, parent: Envelope) -> bool:
    is_question = parent.type == "question" and not parent.delegation
    to_asker = message.to in (parent.sender, parent.sender.shared_box)
    return is_question and to_asker and message.type in ("response", "info")


def _is_remark(message: Envelope, context: Context, answers_question: bool) -> bool:
    """A third party's reply that merely inherits its task id is a remark, and so is any reply to a remark."""
    parent = context.parent
    meant_for_the_task = context.status or (context.named_task and not answers_question)
    if parent is None or meant_for_the_task or (parent.delegation and message.type == "response"):
        return False
    parties = (parent.sender.agent, parent.answer_to.agent, parent.to.agent)
    return parent.remark or message.sender.agent not in parties


def _answered_by_task_id(message: Envelope, context: Context, has_parent: bool) -> list[Entry]:
    to_their_sender = [entry for entry in context.own_mail if message.to.shared or message.to == entry.answer_to]
    return [entry for entry in to_their_sender if entry.delegation or (entry.type == "question" and not has_parent)]


def _to_delegator(message: Envelope, context: Context, task: Task, answered: list[Entry]) -> Relation:
    parent = context.parent
    on_delegation = task.round(parent.id) if parent else None
    own_round = _own_round(message.sender, task)
    is_meant = bool(context.named_task or context.status or (on_delegation and message.type == "response"))
    is_outsiders_reply = not task.rounds and parent is not None and parent.to == message.sender
    if not (is_meant or own_round or is_outsiders_reply):
        return Relation(message._replace(remark=True), [entry for entry in answered if not entry.delegation])

    reported_in = on_delegation if message.type == "response" and on_delegation else own_round
    ending = task.ending_of(reported_in) if reported_in else task.ending
    message = message._replace(round=reported_in.id if reported_in else None)
    if ending is None:
        report = _as_report(message, context.status)
        return Relation(report, answered, ends_task=message.type == "response", round=reported_in)
    return _after_the_end(message, context, ending, [entry for entry in answered if not entry.delegation], is_meant)


def _own_round(sender: Address, task: Task) -> Round | None:
    """Of the sessions behind a shared box, neither the delegator nor those that came too late execute its task."""
    own = task.round_of(sender)
    if own is None or not own.box.shared or sender.is_the_owner:
        return own
    claimed_by_another = own.id == task.message_id and task.executor not in (own.to, str(sender))
    return None if claimed_by_another or sender == task.answer_to else own


def _as_report(message: Envelope, status: str | None) -> Envelope:
    if message.type == "question":
        return message
    return message._replace(status=status or Status.DONE.value)


def _after_the_end(
    message: Envelope, context: Context, ending: Ending, answered: list[Entry], is_meant: bool
) -> Relation:
    """A task has one result. A later one is refused, or goes as a notice."""
    remark = message._replace(remark=True, round=None)
    by_sender = ending.by == str(message.sender)
    if message.type == "question" or (by_sender and not is_meant):
        return Relation(remark, answered)
    refused = Relation(_as_report(message, context.status), answered, too_late_for=ending)
    if message.closes_as:
        return refused
    if ending.status == MOVED:
        if by_sender and context.status:
            return refused
    elif by_sender and ending.status == (context.status or Status.DONE):
        return Relation(_as_report(message, ending.status), answered)  # The delegator may rearm its wait for more.
    elif context.status or (message.round and is_meant and not by_sender and ending.status != Status.CANCELLED):
        return refused
    notice = remark._replace(type="info", summary=f"{notices.too_late(ending)}\n\n{message.summary}")
    warning = f"That task was {notices.what_became(ending)}, so this went as a notice, and is no result."
    return Relation(notice, [], (warning,))


def _nobody_waits(message: Envelope, context: Context) -> tuple[str, ...]:
    to = message.to
    if to == EXTERNAL or not context.site.holds(to):
        return ()
    hint = f"it belongs to {context.task.delegator}" if context.task else "check the task id"
    return (f"{to} has no wait {quoted(message.task_id)}; {hint}.",)


def _closes(message: Envelope, entry: Entry) -> bool:
    """Whether a message closes the mail that it answers. A delegation is closed when its round ends instead.

    Only its recipient closes a message by answering it. Others would take it away unread, and its wake with it. The
    exception is a question that somebody answers for its recipient.
    """
    if entry.delegation or message.type not in ("response", "chat"):
        return False
    if entry.visible_to(message.sender):
        return True
    speaks_for_recipient = message.from_person or entry.box.owner == message.sender.owner
    return message.type == "response" and entry.type == "question" and speaks_for_recipient
