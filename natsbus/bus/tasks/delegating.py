"""Starting a task after other tasks, or for work that is handed over outside the bus."""

import shlex
from collections.abc import Sequence
from datetime import datetime

from natsbus.bus.effects import RESULT_QUOTE
from natsbus.bus.host import Host
from natsbus.bus.session import Session
from natsbus.bus.tasks import lookup
from natsbus.core import lifecycle, times
from natsbus.core.address import Address
from natsbus.core.code import Code
from natsbus.core.errors import NotFound, Refused, Unreachable
from natsbus.core.inbox import Entry
from natsbus.core.lifecycle import Opened, Released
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


async def require_same_steps(session: Session, task_id: str, code: Code) -> None:
    """A task that is sent again while it is open must not lose its test, review or landing by an oversight."""
    known = await session.host.tasks.find(session.me, task_id)
    if known is None or known.state != "open" or known.ending:
        return
    now = {"test": code.test or code.no_test, "review": code.review, "onto": code.onto}
    lost = [
        f"{name} {quoted(getattr(known.code, name))}" for name in now if getattr(known.code, name) and not now[name]
    ]
    if lost:
        raise Refused(
            f"The task {quoted(task_id)} is open, with {' and '.join(lost)}. "
            "Give that again, hand the task over with hand_to (--hand-to), or cancel it first."
        )


async def require_one_host(host: Host, to: Address, onto: str, moving: str = "") -> None:
    """A queue orders the landings of one host. Two hosts would each have a branch of that name.

    `moving` is the id of a task that is leaving its host.
    """
    site = host.site
    for task in await host.tasks.under_way() if onto else ():
        is_same_branch = task.code.onto == onto and task.box.agent == to.agent and task.task_id != moving
        if is_same_branch and site.host_of(task.box) != site.host_of(to):
            raise Refused(
                f"The branch {quoted(onto)} has open tasks on {site.host_of(task.box)}, such as {task.task_id}. "
                "Send this one there too, or choose another branch."
            )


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
    earlier = await _earlier(host, task)
    task = task._replace(released_on=lifecycle.releasing_host(task, earlier.values(), host.site))
    await host.mail.hold(message, shared=bool(task.released_on))
    await host.judge.apply(task.answer_to, task.task_id, Opened(task))
    try:
        return await review(host, task)
    except Unreachable:  # The task is held, and the task monitor reviews it too.
        return Status.HELD


async def _earlier(host: Host, task: Task) -> dict[str, Task | None]:
    delegator = task.answer_to
    return {one.task_id: await host.tasks.find(delegator._replace(slug=one.slug), one.task_id) for one in task.after}


async def review(host: Host, task: Task) -> Status:
    """Deliver a held task if the earlier ones are done, and cancel it if one has ended otherwise."""
    event = lifecycle.after_earlier_tasks(await _earlier(host, task))
    stored = await host.tasks.load(task.answer_to, task.task_id)
    if stored is None:
        return Status.CANCELLED
    left_to_executor = isinstance(event, Released) and stored.value.released_on
    if event is None or left_to_executor or not stored.value.held:
        return stored.value.status
    return (await host.judge.apply(task.answer_to, task.task_id, event) or task).status


async def release_here(host: Host, copy: Task) -> bool:
    """Deliver another host's held task, if that is left to this one and the earlier tasks are done as far as it knows.

    False if its text has yet to arrive. The judge learns of the release from the mark.
    """
    if not (copy.held and copy.released_on == host.site.host):
        return True
    copies = await _earlier(host, copy)
    earlier = {task_id: task and await host.judge.standing(task) for task_id, task in copies.items()}
    if not isinstance(lifecycle.after_earlier_tasks(earlier), Released):
        return True
    origin = host.site.host_of(copy.answer_to)
    message = await host.mail.held(copy.message_id, copy.box, origin)
    if message is None:
        return False
    await host.judge.effects.deliver_held(copy, message._replace(held_on=origin), copy.after)
    if delegation := await host.mail.find(message.id):
        await host.mail.mark(Entry.of(delegation), lambda mark: mark._replace(released=True))
    await host.judge.settle(copy.answer_to, copy.task_id)  # It may have been cancelled just now.
    return True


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
