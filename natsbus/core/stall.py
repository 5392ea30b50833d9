"""When a task stalls, recovers or expires. The task monitor applies these rules, and keeps their timers."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from natsbus.core import ids
from natsbus.core.lifecycle import Recovered, ResetMoved, Stalled
from natsbus.core.mark import NO_RESULT, Mark
from natsbus.core.setback import Cause, Setback
from natsbus.core.sleep import Sleep, time_asleep
from natsbus.core.task import Reason, Task

_OF_THE_MODEL = (Reason.LIMITED, Reason.ERROR)
_TOLD_BY_EXPIRY = (Reason.IDLE, Reason.UNREAD)


class Whereabouts(NamedTuple):
    """What a host knows of the place where a task lies."""

    reachable: bool = True
    gone: bool = False
    """The executor's client has ended. For a shared box, no session is left that could take the task."""
    blocked: bool = False
    """The executor stands at a permission prompt."""
    queued: bool = False
    """A runner that is up will start the task."""
    unstarted: str = ""
    """For a spawned executor that has yet to begin its first turn, the command that shows its window."""
    setback: Setback | None = None
    """Why the executor's last turn did not end normally."""
    host: str = ""
    last_heard: float = 0
    """When that host was last in reach."""
    life: int = 0
    """Which life of its session the executor is in."""


class Timeouts(NamedTuple):
    """The settings, in seconds."""

    gone_sec: float
    stall_sec: float
    start_sec: float


class Suspicion(NamedTuple):
    """A reason that holds for one delegation. A sign of life makes it another suspicion, with a new timer."""

    message_id: str
    last_sign: float
    reason: Reason


class Finding(NamedTuple):
    event: Stalled | ResetMoved | Recovered | None
    timers: dict[Suspicion, float]
    """Since when each suspicion has held."""
    next_look: float = math.inf


def suspicions(task: Task, mark: Mark, place: Whereabouts, timeouts: Timeouts) -> dict[Reason, float]:
    """The reasons that hold now, each with the seconds for which it must go on holding. The gravest comes first."""
    found: dict[Reason, float] = {}
    if not place.reachable:
        found[Reason.UNREACHABLE] = timeouts.stall_sec
    if place.setback and not (mark.outcome or task.questions or (task.lapsed and not place.queued)):
        found |= _after_setback(task, place.setback, timeouts)
    if place.queued or mark.finishing:
        return found
    if place.unstarted and place.gone:
        return {Reason.GONE: 0}  # Nothing will start it again.
    if place.unstarted:
        return {Reason.BLOCKED: min(timeouts.start_sec, timeouts.stall_sec)}
    if place.gone:
        found[Reason.GONE] = timeouts.gone_sec
    if place.blocked:
        found[Reason.BLOCKED] = timeouts.stall_sec
    if mark.idle and not task.lapsed:
        found[Reason.IDLE] = 0
    elif _left_waiting(task, mark):
        found[Reason.IDLE] = timeouts.stall_sec
    if not (task.begun or mark.outcome):
        found[Reason.UNREAD] = timeouts.stall_sec
    return {reason: found[reason] for reason in Reason if reason in found}


def _after_setback(task: Task, setback: Setback, timeouts: Timeouts) -> dict[Reason, float]:
    if setback.cause == Cause.LIMIT:
        return {Reason.LIMITED: 0}
    if setback.is_refusal:  # Its tries may never come, if nothing can wake the executor.
        return {Reason.ERROR: 0 if setback.is_hopeless else timeouts.stall_sec}
    if not task.begun:
        return {}
    if setback.cause == Cause.SILENCE:  # That has lasted long enough, unless the task has been reported on meanwhile.
        return {Reason.SILENT: 0 if task.last_sign <= setback.at else timeouts.stall_sec}
    return {Reason.IDLE: timeouts.stall_sec}


def _left_waiting(task: Task, mark: Mark) -> bool:
    """Whether each side waits for the other, with no stop hook to notice it."""
    if mark.outcome:
        return mark.verdict == NO_RESULT or not task.rearmed
    # The question was closed without an answer, or the executor has not read the answer.
    return bool(mark.asked_by) and not task.questions and not task.lapsed


def examine(
    task: Task,
    holding: Mapping[Reason, float],
    place: Whereabouts,
    timers: Mapping[Suspicion, float],
    now: float,
    not_before: float,
) -> Finding:
    """Run a task's timers for the reasons that are `holding`. The times count only while this host is awake."""
    if task.state == "expired":
        holding = {reason: timeout for reason, timeout in holding.items() if reason not in _TOLD_BY_EXPIRY}
    if task.told_of_expiry:
        task = task._replace(reason="")
    if task.reason and task.reason not in holding and place.reachable:
        return Finding(Recovered(), {})
    running = {}
    ripe = []
    next_look = math.inf
    for reason, timeout in holding.items():
        suspicion = Suspicion(task.message_id, task.last_sign, reason)
        # What was last heard of a host that is out of reach starts no timer, and proves nothing.
        provable = place.reachable or reason is Reason.UNREACHABLE
        if not provable and suspicion not in timers:
            continue
        running[suspicion] = timers.get(suspicion, now)
        ripe_at = max(running[suspicion] + timeout, not_before)
        if provable and ripe_at <= now:
            ripe.append(reason)
        elif provable:
            next_look = min(next_look, ripe_at)
    if ripe and _is_graver(ripe[0], task.reason):
        setback = place.setback if ripe[0] in _OF_THE_MODEL else None
        return Finding(Stalled(ripe[0], place.unstarted, _cause(task, ripe[0], place), setback), running, next_look)
    if task.reason == Reason.LIMITED and place.setback and place.setback.resumes_at != task.resumes_at:
        return Finding(ResetMoved(place.setback.resumes_at), running, next_look)
    return Finding(None, running, next_look)


def _cause(task: Task, reason: Reason, place: Whereabouts) -> str:
    """The same for all the tasks that one mishap stops, and another for the next mishap of its kind."""
    setback = place.setback
    facts: tuple[object, ...] = (task.message_id, task.last_sign)
    if reason is Reason.UNREACHABLE:
        facts = (place.host, round(place.last_heard))
    elif reason is Reason.GONE and not (task.box.shared or place.unstarted):
        facts = (task.executor, place.life)
    elif setback and reason is Reason.LIMITED:  # The sessions of one account have the same reset.
        facts = (place.host, setback.resumes_at or setback.since)
    elif setback and reason in (Reason.ERROR, Reason.SILENT, Reason.IDLE):
        facts = (task.executor, setback.since)
    return f"{reason}-{ids.digest(repr(facts), 16)}"


def _is_graver(reason: Reason, current: str) -> bool:
    order = list(Reason)
    return not current or order.index(reason) < order.index(Reason(current))


def expires_at(task: Task, quiet_sec: float, sleeps: Iterable[Sleep], now: float) -> float:
    """When an open wait expires unless something happens, on the wall clock. A held task is allowed its silence."""
    if task.deadline and not task.ending:
        return task.deadline
    if task.held:
        return math.inf
    return max(task.touched + quiet_sec + time_asleep(sleeps, task.touched, now), task.deadline)
