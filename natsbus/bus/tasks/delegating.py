"""Starting a task: at once, after other tasks, or for work that is handed over outside the bus."""

import shlex
import time
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from natsbus.bus.host import Host
from natsbus.bus.session import Session
from natsbus.bus.tasks import ledger, lookup
from natsbus.bus.tasks.effects import RESULT_QUOTE
from natsbus.errors import NotFound, Refused, Unreachable
from natsbus.model import times
from natsbus.model.address import SYSTEM, Address
from natsbus.model.message import Envelope, label, require_text
from natsbus.model.task import Change, Event, Status, Task
from natsbus.model.text import cut, quoted
from natsbus.model.views import Expected
from natsbus.model.wait import DESCRIPTION, ORPHAN_SEC, Earlier, Wait

MAX_AFTER = 50

_QUOTE_BYTES = 6 * (RESULT_QUOTE + 500)
"""The most that one quoted result adds to a message, with JSON's escapes."""


class Plan(NamedTuple):
    """How a new task relates to others."""

    after: tuple[Earlier, ...] = ()
    gathered: tuple[str, ...] = ()


async def delegate(host: Host, message: Envelope, data: bytes, plan: Plan) -> bool:
    """Store the wait, then the delegation. False if that was there already.

    After a crash between the two, the node removes the wait.
    """
    wait = ledger.wait_for(message)._replace(gathered=plan.gathered)
    new = await ledger.register(host, wait)
    try:
        seq = await host.mail.append(message, data)
    except Refused:
        if new:
            await ledger.strike(host, wait)
        raise
    slept = time.time() - wait.created > ORPHAN_SEC / 2
    if slept or not new:  # The node may have removed the wait, or the task follows its newer delegation.
        try:
            await ledger.renew(host, wait)
        except Unreachable as error:
            error.uncertain = True
            raise
    return seq is not None


async def earlier_tasks(session: Session, typed: Sequence[str]) -> tuple[Earlier, ...]:
    """The tasks that a new one is to come after."""
    if len(typed) > MAX_AFTER:
        raise Refused(f"A task comes after at most {MAX_AFTER} others. Put a task in between that collects some.")
    found = []
    for one in typed:
        wait = (await lookup.find(session, one)).wait
        if wait is None or wait.agent != session.me.agent:
            raise NotFound(f"{quoted(one)} is not a task of {session.me.agent}. A task can only come after your own.")
        found.append(Earlier(wait.slug, wait.task_id))
    return tuple(dict.fromkeys(found))


async def refuse_cycle(session: Session, task_id: str, after: Sequence[str]) -> None:
    """Only a task that its sender names can close a circle."""
    held = {wait.task_id: wait for wait in await session.host.waits.of(session.me.shared_box) if wait.held}
    seen: set[str] = set()
    rest = [one.strip() for one in after]
    while rest:
        earlier = rest.pop()
        if earlier == task_id:
            raise Refused(f"That is a cycle: {quoted(task_id)} would come after itself. Take it out of after.")
        if earlier not in seen and earlier in held:
            rest += [one.task_id for one in held[earlier].after]
        seen.add(earlier)


async def check_hold(host: Host, message: Envelope, plan: Plan) -> bool:
    """Refuse a task that cannot be held. True if this very one has been held before."""
    known = await host.waits.find(message.sender, str(message.task_id), ended=True)
    if known and known.message_id == message.id:
        return True
    if known and known.state == "open":
        raise Refused(f"The task {quoted(message.task_id)} is open already. Give the one that comes after a new id.")
    # It has to fit with the results that will be added to it.
    message._replace(summary=message.summary + " " * _QUOTE_BYTES * len(plan.after)).encode()
    return False


async def hold(session: Session, message: Envelope, plan: Plan) -> Status:
    """Keep a delegation until the earlier tasks are done, which they may be already."""
    host = session.host
    wait = ledger.wait_for(message)._replace(held=True, after=plan.after, gathered=plan.gathered)
    await host.mail.hold(message)
    await ledger.register(host, wait)
    try:
        return await review(host, wait)
    except Unreachable:  # The task is held, and the node reviews it too.
        return Status.HELD


async def review(host: Host, wait: Wait) -> Status:
    """Deliver a held task if the earlier ones are done, and cancel it if one has ended otherwise."""
    endings = {earlier.task_id: await _ending(host, wait, earlier) for earlier in wait.after}
    failures = [f"{task_id} is {ending}" for task_id, ending in endings.items() if ending not in (None, Status.DONE)]

    def decide(task: Task) -> Iterator[Change]:
        if task.status is not Status.HELD:
            return
        if failures:
            yield Change(Event.CANCELLED, by=str(SYSTEM), note=f"it came after a task that is not done: {failures[0]}.")
        elif all(endings.values()):
            yield Change(Event.RELEASED)

    task = await ledger.change(host, wait, host.inboxes.entries, decide)
    return task.status if task else Status.CANCELLED


async def _ending(host: Host, wait: Wait, earlier: Earlier) -> Status | None:
    """Bring the earlier task up to date, so that its wait names the result that is to be quoted."""
    known = await host.waits.find(Address(wait.agent, earlier.slug), earlier.task_id, ended=True)
    task = await ledger.change(host, known, host.inboxes.entries) if known else None
    return task.ending if task else Status.CANCELLED


async def expect(
    session: Session,
    description: str,
    delegated_to: str | None,
    deadline: str | datetime | None,
    task_id: str | None,
) -> Expected:
    """Open a wait for work that was handed over outside the bus."""
    host = session.host
    now = time.time()
    wait = Wait(
        task_id=label(task_id, "task id") or f"t-{session.attempt.new_key()[-8:]}",
        agent=session.me.agent,
        slug=session.me.slug,
        description=cut(require_text(description), DESCRIPTION),
        delegated_to=label(delegated_to, "name for the executor") or "",
        created=now,
        touched=now,
        deadline=times.deadline(deadline, now) if deadline else 0,
    )
    if not await ledger.register(host, wait) and wait.deadline:
        await ledger.amend(host, wait, lambda old: old._replace(deadline=wait.deadline))
    address = host.directory.spell(session.me)
    command = f"natsbus send --to {address} --type response --task-id {shlex.quote(wait.task_id)}"
    return Expected(task_id=wait.task_id, prompt_line=f'When you are done, report back with: {command} "RESULT"')
