"""Handing a task to another executor. It keeps its id and its thread, and its result still goes to the delegator.

Whoever hands over sends the delegation of the next round. The judge takes it or not, as it would a result.
"""

from collections.abc import Awaitable, Callable

from natsbus.bus.mail import sending
from natsbus.bus.mail.answering import open_to_caller
from natsbus.bus.mail.drafts import Draft
from natsbus.bus.session import Session
from natsbus.bus.tasks import cancelling, executing, lookup
from natsbus.bus.tasks.executing import AlreadyEnded
from natsbus.core import times
from natsbus.core.address import Address
from natsbus.core.errors import Refused, Unreachable
from natsbus.core.inbox import Entry
from natsbus.core.lifecycle import NotNow
from natsbus.core.message import Envelope, new_id, require_text
from natsbus.core.task import Round, Task
from natsbus.core.views import Sent
from natsbus.home.room import require_room

Check = Callable[[Session, Envelope], Awaitable[None]]
"""Refuses a new delegation for what only the runners know."""


async def hand_over(session: Session, typed: str, to: str, note: str, check: Check) -> Sent:
    """The executor passes its task on, or the delegator moves it. It is safe to repeat."""
    host = session.host
    task = (await lookup.find(session, typed)).task
    target = await host.directory.resolve(to, remedy=" The status lists the sessions.")
    note = require_text(note)
    warnings = [] if target.channel else await host.directory.ambiguity(Address.parse(to), target)
    given_up = _round_to_give_up(session, task)
    delegation = await host.mail.find(given_up.id)
    if delegation is None:
        raise Refused("The task's delegation has yet to reach this host. Hand it over on its delegator's host.")
    is_repeat = delegation.delegator and (delegation.sender, delegation.to) == (session.me, target)
    if is_repeat:
        message = delegation
    else:
        message = _successor(session, delegation, target, note)
        await check(session, message)
        await _send(session, task, given_up, delegation, message)
        warnings += await cancelling.reach_warnings(host, delegation.to)
        warnings += await _work_left_behind(session, delegation, target)
    if target == message.answer_to.shared_box:
        warnings.append(f"{message.answer_to} delegated it, so only the other sessions of {target} can take it.")
    found = await sending.warnings_for(session, message, Draft(note))
    return Sent(
        id=message.id,
        to=str(message.to),
        thread_id=message.thread_id,
        task_id=message.task_id,
        queued=found.queued,
        warnings=list(dict.fromkeys([*warnings, *found.warnings])),
        note=f"Handed over. The result goes to {message.answer_to}. {found.note}".strip(),
    )


async def _work_left_behind(session: Session, delegation: Envelope, target: Address) -> list[str]:
    host = session.host
    code = delegation.options
    name = host.site.host_of(delegation.to)
    stays = name == host.site.host_of(target)
    if stays or not (code.clone or code.needs_worktree) or await host.peers.reaches(delegation.to):
        return []
    return [f"Unless {name} is back when it starts, the task starts anew, without the code that was written there."]


def _round_to_give_up(session: Session, task: Task) -> Round:
    """An executor hands over its own round, and whoever speaks for the delegator the present one."""
    own = None if session.me == task.answer_to else task.round_of(session.me)
    speaks = lookup.speaks_for_delegator(session, task)
    if not (own or speaks):
        raise Refused("Only its executor or its delegator can hand a task over. Write to one of them.")
    if not task.rounds:
        raise Refused("That work was handed over outside the bus. Cancel its wait, and send it as a new task.")
    if task.held:
        raise NotNow("That task is held until earlier tasks are done. Wait for them, or cancel it.")
    if own and not (speaks and own.ending):
        return own
    return task.rounds[-1]


def _successor(session: Session, delegation: Envelope, target: Address, note: str) -> Envelope:
    """The delegation for the new executor. It is from whoever hands over, so that nobody borrows others' rights."""
    me = session.me
    if target.channel:
        raise Refused("A task needs one executor. Hand it to an agent or a session, not to a channel.")
    if target == me:
        raise Refused("You cannot hand a task to yourself. Name another session.")
    if target == delegation.answer_to:
        raise Refused(f"{target} is the task's delegator. To give it back, decline it.")
    if target == delegation.to and not target.shared:
        raise Refused(f"{target} has that task already. Name another session.")
    session.host.directory.check_route(me, target)
    now = session.host.clock.now()
    deadline_stands = bool(delegation.response_by) and times.unstamp(str(delegation.response_by)) > now
    return delegation._replace(
        id=new_id(me, target, f"hand over {delegation.id}", delegation.thread_id),
        sender=me,
        to=target,
        summary=f"{delegation.summary}\n\nHanded over by {me}: {note}",
        ts=times.stamp(now),
        in_reply_to=delegation.id,
        response_by=delegation.response_by if deadline_stands else None,
        from_person=delegation.from_person and session.person,  # A person has to have written both parts.
        imported=False,
        keyed=False,
        held_on=None,
        delegator=str(delegation.answer_to),
        seq=0,
    )


async def _send(session: Session, task: Task, given_up: Round, delegation: Envelope, message: Envelope) -> None:
    host = session.host
    data = message.encode()
    is_new = not await host.mail.find(message.id)
    if is_new and (ending := task.bars_hand_over(given_up)):
        raise AlreadyEnded(ending)
    if is_new and host.home.runs_server:
        require_room(host.home, len(data))
    if is_new and session.sees(Entry.of(delegation)) and not lookup.speaks_for_delegator(session, task):
        await executing.require_right_to_end(session, open_to_caller(session, delegation))
    try:
        seq = await host.mail.append(message, data)
        judged = await sending.judged(host, message._replace(seq=seq or 0))
    except Unreachable as error:
        advice = "It is safe to hand over again, to the same address."
        # An error without a key would say that nothing was sent.
        raise Unreachable(f"{error} {advice}", uncertain=True, key=message.id) from None
    new_round = judged.round(message.id) if judged else None
    if is_new and new_round and new_round.ending:  # A result or another hand-over came first.
        raise AlreadyEnded(new_round.ending)
