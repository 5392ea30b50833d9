"""The executor's side of a round, which is the mark on its delegation. It follows the task's record."""

from natsbus.core import notices, times
from natsbus.core.address import EXTERNAL, SYSTEM, Address, Site
from natsbus.core.lifecycle import Reported, step
from natsbus.core.mark import NO_RESULT, Mark
from natsbus.core.message import Envelope, new_id
from natsbus.core.task import ENDED, MOVED, Ending, Status, Task


def ended(mark: Mark, ending: Ending, now: float) -> Mark:
    """The mark of a delegation whose round has ended."""
    if mark.verdict == ending.status:
        return mark
    note = ending.note  # A note on its progress would be stale now.
    if ending.status != MOVED:
        mark = mark.with_status(ending.status, note, now)
    return mark.with_close(ending.outcome, now)._replace(verdict=ending.status, finisher=ending.by, note=note)


def stop_notice(delegation: Envelope, mark: Mark, ending: Ending, site: Site, now: float) -> Envelope | None:
    """The word to an executor that has begun, if somebody else has ended its round. Its id makes it go out once."""
    executor = delegation.to._replace(slug=mark.claimed_by or delegation.to.slug)
    begun = bool(mark.read or mark.woken or mark.told) and not executor.shared
    goes_on = mark.verdict == NO_RESULT or not mark.outcome
    needs_word = begun and not mark.runner  # A runner ends its agent itself.
    if not goes_on or ending.by == str(executor) or not (needs_word or executor == EXTERNAL):
        return None
    by = Address.exact(ending.by)
    speaks_here = site.holds(by) and by != EXTERNAL  # A host sends only in the name of its own sessions.
    return Envelope(
        id=new_id(SYSTEM, executor, f"stop {delegation.id} {site.host}", delegation.thread_id),
        sender=by if speaks_here else SYSTEM,
        to=executor,
        summary=notices.stop_work(delegation.id, ending),
        ts=times.stamp(now),
        thread_id=delegation.thread_id,
        type="chat",
        priority="urgent",
        in_reply_to=delegation.id,
        task_id=None if ending.status == MOVED else delegation.task_id,  # A reply must not pass for the result.
        from_person=ending.person,
        status=Status.CANCELLED if ending.status == Status.CANCELLED else None,
    )


def sent_back(delegation: Envelope, executor: Address, feedback: str, number: int, now: float) -> Envelope:
    """The word to a session whose work has not passed a step. Its id makes it go out once."""
    return Envelope(
        id=new_id(SYSTEM, executor, f"back {delegation.id} {number}", delegation.thread_id),
        sender=SYSTEM,
        to=executor,
        summary=f"Task {delegation.id} is not done yet. Put this right, and send its result again.\n\n{feedback}",
        ts=times.stamp(now),
        thread_id=delegation.thread_id,
        type="chat",
        priority="urgent",
        in_reply_to=delegation.id,
        task_id=delegation.task_id,
    )


def ahead_of_the_judge(task: Task, mark: Mark, now: float) -> Task:
    """A copy of a task with what its present round's mark shows, which the delegator's host may not know yet."""
    if task.last_ending:
        return task
    task = step(task, Reported(task.message_id, mark), now)
    ending = Ending(mark.state, mark.finisher, outcome=mark.outcome, note=mark.note)
    if mark.verdict == MOVED:
        return task._replace(rounds=(*task.rounds[:-1], task.rounds[-1]._replace(ending=ending)))
    if mark.outcome and mark.state in ENDED:
        return task._replace(ending=ending, ended_at=mark.closed_at, reason="", questions=(), held=False)
    if mark.stalled:
        return task._replace(reason=mark.stalled, cause=mark.cause)
    return task


def without_the_judge(copy: Task, mark: Mark, lapsed: bool, now: float) -> Task:
    """`ahead_of_the_judge`, for finding stalls. The questions that the judge knows of may be outdated."""
    task = ahead_of_the_judge(copy._replace(reason="", cause="", state="open"), mark, now)
    return task._replace(questions=(mark.asked_by,) if mark.asked_by else (), lapsed=lapsed)
