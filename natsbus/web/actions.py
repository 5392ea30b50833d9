"""What the owner can do from the page. Each call is `POST /api/<name>`."""

from pathlib import Path

from natsbus.api import Bus
from natsbus.bus import reservations
from natsbus.bus.channels import audience
from natsbus.bus.mail import closing, recipients
from natsbus.bus.reservations import Reservations
from natsbus.bus.session import Session
from natsbus.bus.tasks import lookup
from natsbus.bus.tasks.lookup import Found
from natsbus.core import notices
from natsbus.core.address import Address
from natsbus.core.errors import Refused
from natsbus.core.inbox import Entry
from natsbus.core.task import Status
from natsbus.core.text import as_on_screen
from natsbus.core.views import Closed, Landing, Retried, Sent
from natsbus.runners.jobs import control
from natsbus.web import diffs, tasks
from natsbus.web.owner import Owner
from natsbus.web.shapes import Marked


async def send(
    owner: Owner,
    to: str,
    text: str,
    type: str = "chat",
    in_reply_to: str | None = None,
    thread_id: str | None = None,
    key: str | None = None,
) -> Sent:
    """Send new mail, or a remark in a thread. It closes no mail of others."""
    await owner.arrive()
    if not recipients.names_several(to):
        # `Bus.send` would refuse an unknown name too, but it advises an option that the page does not have.
        box = await owner.host.directory.resolve(to)
        if box.channel:
            await audience.require_channel(owner.host, box)
    sent = await Bus(owner).send(to, text, type=type, in_reply_to=in_reply_to, thread_id=thread_id, key=key)
    return await audience.warned(owner.host, sent)


async def reply(owner: Owner, id: str, text: str, key: str | None = None) -> Sent:
    """Answer a message. This closes a question or the owner's own mail. The answer to a delegation is its result."""
    await owner.arrive()
    sent = await Bus(owner).reply(id, text, key=key)
    return await audience.warned(owner.host, sent)


async def answer(owner: Owner, id: str, text: str) -> Sent:
    """Answer a question with one tap, unless it has been answered. Its key makes one answer of two taps at once."""
    question = await owner.find(id)
    mark = await owner.host.mail.mark_of(Entry.of(question))
    if mark.outcome:
        raise Refused("That question has been answered or closed meanwhile, so nothing was sent.")
    return await reply(owner, question.id, text, key=f"choice {question.id}")


async def read(owner: Owner, id: str) -> Marked:
    """Mark a message as read if it is the owner's own, or mentions them. The mail of others stays as it is."""
    message = await owner.find(id)
    if message.to.channel:
        await owner.mentions.mark_read([Entry.of(message)])
    await Bus(owner).read(message.id)
    return Marked(id=message.id)


async def close(owner: Owner, id: str, note: str = "") -> Closed:
    """Close a message without answering it."""
    return await Bus(owner).close(id, note=note)


async def _task(owner: Owner, message_id: str, waiter: str, task_id: str) -> Found:
    """The task of a delegation or, if it has none, the one that the waiter has under this id."""
    if not message_id:
        return await lookup.of_delegator(owner.host, Address.parse(waiter), task_id)
    message = await owner.find(message_id)
    if not message.delegation:
        raise Refused("That message is no task. Close it, or reply to it, instead.")
    return await tasks.find(owner, message.id, "")


async def cancel(owner: Owner, id: str = "", waiter: str = "", task_id: str = "", note: str = "") -> Closed:
    """Call off a task, and tell both sides. It is safe to repeat. The result's `note` says how far it has come."""
    found = await _task(owner, id, waiter, task_id)
    cancelled = await closing.cancel(owner, found, note)
    site = owner.host.site
    outcome = "Cancelled."
    if found.task.status is Status.CANCELLED and not cancelled.warnings:
        outcome = "It was cancelled before."
    elif cancelled.warnings:
        is_stopped = found.delegation is not None and site.holds(found.delegation.to)
        outcome = "The work is stopped." if is_stopped else "The wait has ended, but the work has not been stopped."
    elif found.delegation and not site.holds(found.delegation.to):
        there = site.host_of(found.delegation.to)
        outcome = f"The wait has ended, and the word to stop the work is on its way to {there}."
    return cancelled.model_copy(update={"note": outcome})


async def finish(
    owner: Owner, text: str, id: str = "", waiter: str = "", task_id: str = "", key: str | None = None
) -> Sent:
    """Send a task's result in the place of its executor."""
    found = await _task(owner, id, waiter, task_id)
    task = found.task
    if task.ending:
        raise Refused(notices.refusal(task.ending))
    if task.status is Status.HELD:
        raise Refused("That task is held until earlier tasks are done. Wait for them, or cancel it.")
    await owner.arrive()
    bus = Bus(owner)
    if found.delegation is None:
        return await bus.send(waiter, text, type="response", task_id=task.task_id, key=key)
    if found.delegation.answer_to == owner.me:
        raise Refused("You are the one who waits for this result. Cancel the task instead.")
    return await bus.reply(found.delegation.id, text, status="done", key=key)


async def hand_over(owner: Owner, id: str, to: str, note: str = "", key: str | None = None) -> Sent:
    """Move a task to another executor."""
    await owner.arrive()
    sent = await Bus(owner).reply(id, note.strip() or "Please take this over.", hand_to=to, key=key)
    return await audience.warned(owner.host, sent)


async def land(owner: Owner, id: str, onto: str = "") -> Landing:
    """Merge a finished task in the clone that has its commits. It returns when the merged result has been tested."""
    git = await diffs.clone(owner.host, await tasks.facts_of(owner, id, ""))
    caller = control.for_agents(owner.host.home).caller._replace(folder=Path(git.folder))
    in_clone = Session(owner.host, owner.me, person=True, caller=caller)
    (landing,) = (await Bus(in_clone).land([id], onto=onto.strip() or None)).tasks
    return landing.model_copy(update={"note": as_on_screen(landing.note)})


async def send_back(owner: Owner, id: str, note: str) -> Sent:
    """Have a task's executor go on from its result."""
    await owner.arrive()
    return await Bus(owner).reply(id, note, status="rework")


async def retry(owner: Owner, ids: list[str], model: str = "") -> Retried:
    """Send tasks again that are not done, and those that were cancelled for coming after them."""
    await owner.arrive()
    return await Bus(owner).retry(ids, model=model.strip() or None)


async def release(owner: Owner, holder: str, repositories: list[str], glob: str = "") -> Reservations:
    """End a session's reservation of this glob, or all that it has in these repositories, and tell it."""
    session = owner.host.site.here(Address.parse(holder))
    ended = []
    warning = None
    for repository in repositories:
        freed = await reservations.free(owner, repository, session, lambda held: glob in ("", held), force=True)
        ended += freed.reservations
        warning = warning or freed.warning
    return Reservations(count=len(ended), reservations=ended, warning=warning)


CALLS = (send, reply, answer, read, close, cancel, finish, hand_over, land, send_back, retry, release)
