"""Starting a task after other tasks, or for work that is handed over outside the bus."""

import shlex
from collections.abc import Sequence
from datetime import datetime

from natsbus.bus.effects import RESULT_QUOTE
from natsbus.bus.host import Host
from natsbus.bus.session import Session
from natsbus.bus.tasks import lookup
from natsbus.core import lifecycle, times
from natsbus.core.errors import NotFound, Refused, Unreachable
from natsbus.core.lifecycle import Opened
from natsbus.core.message import Envelope, label, require_text
from natsbus.core.task import DESCRIPTION, Earlier, Status, Task
from natsbus.core.text import cut, quoted
from natsbus.core.views import Expected

MAX_AFTER = 50

_QUOTE_BYTES = 6 * (RESULT_QUOTE + 500)
"""The most that one quoted result adds to a message, with JSON's escapes."""


async def earlier_tasks(session: Session, typed: Sequence[str]) -> tuple[Earlier, ...]:
    """The tasks that a new one is to come after."""
    if len(typed) > MAX_AFTER:
        raise Refused(f"A task comes after at most {MAX_AFTER} others. Put a task in between that collects some.")
    earlier = []
    for one in typed:
        task, _, judged_here = await lookup.find(session, one)
        if not judged_here or task.answer_to.agent != session.me.agent:
            raise NotFound(f"{quoted(one)} is not a task of {session.me.agent}. A task can only come after your own.")
        earlier.append(Earlier(task.answer_to.slug, task.task_id))
    return tuple(dict.fromkeys(earlier))


async def refuse_cycle(session: Session, task_id: str, after: Sequence[str]) -> None:
    """Only a task that its sender names can close a circle."""
    held = {task.task_id: task for task in await session.host.tasks.of(session.me.shared_box) if task.held}
    seen: set[str] = set()
    rest = [one.strip() for one in after]
    while rest:
        earlier = rest.pop()
        if earlier == task_id:
            raise Refused(f"That is a cycle: {quoted(task_id)} would come after itself. Take it out of after.")
        if earlier not in seen and earlier in held:
            rest += [one.task_id for one in held[earlier].after]
        seen.add(earlier)


async def check_hold(host: Host, message: Envelope, after: Sequence[Earlier]) -> bool:
    """Refuse a task that cannot be held. True if this very one has been held before."""
    known = await host.tasks.find(message.sender, str(message.task_id))
    if known and message.id in known.heard:
        return True
    if known and (known.state == "open" or not known.ending):
        raise Refused(f"The task {quoted(message.task_id)} is open already. Give the one that comes after a new id.")
    # It has to fit with the results that will be added to it.
    message._replace(summary=message.summary + " " * _QUOTE_BYTES * len(after)).encode()
    return False


async def hold(host: Host, message: Envelope, after: tuple[Earlier, ...]) -> Status:
    """Keep a delegation until the earlier tasks are done, which they may be already."""
    task = Task.of(message, host.clock.now())._replace(held=True, after=after)
    await host.mail.hold(message)
    await host.judge.apply(task.answer_to, task.task_id, Opened(task))
    try:
        return await review(host, task)
    except Unreachable:  # The task is held, and the task monitor reviews it too.
        return Status.HELD


async def review(host: Host, task: Task) -> Status:
    """Deliver a held task if the earlier ones are done, and cancel it if one has ended otherwise."""
    earlier = {
        one.task_id: await host.tasks.find(task.answer_to._replace(slug=one.slug), one.task_id) for one in task.after
    }
    event = lifecycle.after_earlier_tasks(earlier)
    stored = await host.tasks.load(task.answer_to, task.task_id)
    if event is not None and stored and stored.value.held:
        return (await host.judge.apply(task.answer_to, task.task_id, event) or task).status
    return stored.value.status if stored else Status.CANCELLED


async def expect(
    session: Session,
    description: str,
    delegated_to: str | None,
    deadline: str | datetime | None,
    task_id: str | None,
) -> Expected:
    """Open a wait for work that was handed over outside the bus."""
    host = session.host
    now = host.clock.now()
    task = Task(
        task_id=label(task_id, "task id") or f"t-{session.attempt.new_key()[-8:]}",
        delegator=str(session.me),
        description=cut(require_text(description), DESCRIPTION),
        outsider=label(delegated_to, "name for the executor") or "",
        created=now,
        touched=now,
        deadline=times.deadline(deadline, now) if deadline else 0,
    )
    await host.judge.apply(session.me, task.task_id, Opened(task))
    address = host.directory.spell(session.me)
    command = f"natsbus send --to {address} --type response --task-id {shlex.quote(task.task_id)}"
    return Expected(task_id=task.task_id, prompt_line=f'When you are done, report back with: {command} "RESULT"')
