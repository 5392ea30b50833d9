"""Finding the task that a caller means."""

from typing import NamedTuple

from natsbus.bus.host import Host
from natsbus.bus.session import Session
from natsbus.core import ids
from natsbus.core.address import Address
from natsbus.core.errors import NotFound, Refused
from natsbus.core.message import Envelope
from natsbus.core.task import Task
from natsbus.core.text import quoted


class Found(NamedTuple):
    task: Task
    delegation: Envelope | None
    """The one that was named, else the present one. A held task, and work outside the bus, have none."""
    judged_here: bool


async def up_to_date(host: Host, task: Task) -> Task:
    """The task, once the mail that has come for its delegator has been judged."""
    if host.site.holds(task.answer_to):
        await host.mailboxes.of(task.answer_to, None).inbox.catch_up()
        task = await host.tasks.find(task.answer_to, task.task_id) or task
    return await host.judge.standing(task)


async def own_task(session: Session, task_id: str) -> Task:
    """The caller's task, else that of another session of its agent."""
    task = await _agents_task(session, task_id.strip())
    if task and session.host.site.holds(task.answer_to):
        return await up_to_date(session.host, task)
    raise NotFound(
        f"{session.me.agent} has no wait {quoted(task_id)}. The inbox lists its waits. "
        "To finish work that was delegated to you, reply to that message."
    )


async def _agents_task(session: Session, task_id: str) -> Task | None:
    host = session.host
    task = await host.tasks.find(session.me, task_id) or await host.tasks.find(session.me.shared_box, task_id)
    if task is None and session.person and task_id:  # The owner speaks for every delegator.
        candidates = reversed(await host.tasks.everywhere(task_id))
        return max(candidates, key=lambda one: (not one.finished, host.site.holds(one.answer_to)), default=None)
    return task


async def find(session: Session, typed: str) -> Found:
    """The task with this id, or the one that the message with this id belongs to."""
    typed = typed.strip()
    host = session.host
    if task := await _agents_task(session, typed):
        return await of_task(host, task)
    for entry in await session.inbox.on_task(typed):
        if entry.delegation:
            return await of_message(session, await session.find(entry.id))
    try:
        message = await session.find(ids.delegation_of(typed.lower()) or typed)
    except NotFound:
        for task in await host.tasks.of(session.me.shared_box, ended=True):
            if task.message_id == typed.lower():  # It is held, so its message is not stored yet.
                return await of_task(host, task)
        raise NotFound(f"No task or message {quoted(typed)}. Your inbox lists your waits.") from None
    return await of_message(session, message)


async def of_message(session: Session, message: Envelope) -> Found:
    """The task that a message belongs to."""
    host = session.host
    if not (message.task_id or message.delegation):
        raise Refused(f"The message {message.id} belongs to no task. Close it, or reply to it, instead.")
    delegation = message if message.delegation else await _delegation_in_thread(session, message)
    if delegation is None:
        return await of_delegator(host, message.to, str(message.task_id))
    await host.judge.hear(delegation)  # Its sender may have died before the task was recorded.
    task = await host.judge.record_of(delegation)
    if task is None:
        return Found(await host.judge.task_of(delegation), delegation, judged_here=False)
    return Found(await up_to_date(host, task), delegation, host.site.holds(task.answer_to))


async def of_delegator(host: Host, delegator: Address, task_id: str) -> Found:
    task = await host.tasks.find(delegator, task_id)
    if task is None:
        raise NotFound(f"No task {quoted(task_id)} is known here. Your inbox lists your waits.")
    return await of_task(host, task)


async def of_task(host: Host, task: Task) -> Found:
    task = await up_to_date(host, task)
    return Found(task, await host.mail.find(task.message_id), host.site.holds(task.answer_to))


async def _delegation_in_thread(session: Session, message: Envelope) -> Envelope | None:
    """The newest delegation of the message's task."""
    thread = await session.host.mail.thread(ids.thread_of(message.id))
    delegations = [one for one in thread if one.delegation and one.task_id == message.task_id]
    return await session.host.mail.whole(delegations[-1]) if delegations else None


def speaks_for_delegator(session: Session, task: Task) -> bool:
    """Any session of the delegator's agent does, and so does the owner."""
    return session.person or task.answer_to.owner == session.me.owner
