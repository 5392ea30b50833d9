"""What the bus says about a task, to its delegator and to its executor."""

from natsbus.core import times
from natsbus.core.setback import Cause, Setback
from natsbus.core.task import MOVED, Ending, Reason, Status, Task
from natsbus.core.text import listed

_CAUSES = {
    Reason.OVERDUE: "its deadline passed",
    Reason.UNREACHABLE: "the host of {executor} is out of reach",
    Reason.GONE: "{executor} is gone",
    Reason.LIMITED: "{executor} has reached a usage limit",
    Reason.ERROR: "the model of {executor} fails",
    Reason.BLOCKED: "{executor} stands at a permission prompt",
    Reason.SILENT: "{executor} is in a turn, and shows no sign of life",
    Reason.IDLE: "{executor} is idle and has sent no result",
    Reason.UNREAD: "{executor} has not read it",
}
_CAUSES_AT_START = _CAUSES | {
    Reason.GONE: "{executor} never started, or ended before it read the task",
    Reason.BLOCKED: "{executor} has not started, and probably stands at a first-run dialog",
}


REWORK = "Your result was sent back. Go on from your earlier work, and do this:\n"
"""Goes before the delegator's notes, which end the text of a task that is sent back."""
UNCHECKED = "That task is done only once its executor's work has passed its checks."


def cause(reason: Reason, executor: str, *, at_start: bool = False) -> str:
    causes = _CAUSES_AT_START if at_start else _CAUSES
    return causes[reason].format(executor=executor)


def stall(task: Task, reason: Reason, attach: str = "", setback: Setback | None = None) -> str:
    """`attach` is given for a spawned executor that has not started. It is the command that shows its window."""
    news = f"Task {task.task_id} has stalled: {cause(reason, task.delegated_to, at_start=bool(attach))}."
    if setback and setback.cause == Cause.LIMIT:
        when = f"at {times.stamp(setback.resumes_at)}" if setback.resumes_at else "from time to time"
        news += f" It is tried again {when}."
    notice = _with_choices(news, task, to_wait="close this")
    if setback and setback.text:
        return f"{notice}\nIts client said: {setback.text}"
    if attach:
        return f"{notice}\nIts window shows why, and a dialog there is for the user to answer: {attach}"
    return notice


def nudge(setback: Setback) -> str:
    why = "a usage limit" if setback.cause == Cause.LIMIT else "an error of the model's API"
    return f"Your last turn was ended by {why}. Go on with your open work, unless other mail says to stop it."


def expiry(task: Task, reason: Reason, quiet_hours: float) -> str:
    why = _CAUSES[reason] if reason is Reason.OVERDUE else f"it was quiet for {quiet_hours:g} hours"
    news = f"The wait {task.task_id} expired: {why}."
    if task.ending:  # Nothing is left to decide.
        return f"{news} It was for: {task.description}"
    return _with_choices(news, task, to_wait="close this with outcome rearm")


def _with_choices(news: str, task: Task, to_wait: str) -> str:
    """The choices come early, since a wake shows only the start of the text."""
    choices = "wait or cancel it"
    ways = [f"To wait, {to_wait}.", "To cancel, close the task with outcome cancelled."]
    if task.rounds and not task.held:
        choices = "wait, send it elsewhere or cancel it"
        ways.append("To send it elsewhere, reply to this with hand_to.")
    return f"{news} You can {choices}. It is for: {task.description}\n{' '.join(ways)}"


def _who(ending: Ending) -> str:
    return "the owner" if ending.person else ending.by


def cancellation(by: str, person: bool, note: str, outcome: str = "cancelled") -> Ending:
    """The ending of a task that is called off. With another `outcome`, its delegator has merely stopped waiting."""
    ending = Ending(Status.CANCELLED, by, person, outcome=outcome)
    if outcome != "cancelled":
        return ending._replace(note=f"it is withdrawn. {note}".strip())
    why = f"cancelled by {_who(ending)}"
    return ending._replace(note=f"{why}: {note}" if note else why)


def ended_by_the_bus(task: Task, why: str) -> str:
    return f"Task {task.task_id} is {task.status}: {why} It was for: {task.description}"


def hand_over(task: Task, ending: Ending) -> str:
    return (
        f"Task {task.task_id} was handed over to {task.delegated_to} by {_who(ending)}. It is for: {task.description}"
    )


def why_stopped(ending: Ending) -> str:
    """Why a task has ended, or moved, over its executor's head."""
    if ending.status == MOVED:
        return "it has gone to another executor."
    if ending.status == Status.CANCELLED:
        return ending.note
    return f"{ending.by} has ended it as {ending.status}."


def stop_work(delegation_id: str, ending: Ending) -> str:
    return f"Stop work on {delegation_id}: {why_stopped(ending)}"


def what_became(ending: Ending) -> str:
    """Completes "The task was …"."""
    if ending.status == MOVED:
        return "handed over"
    if ending.status == Status.CANCELLED:
        return "cancelled"
    return f"ended as {ending.status}"


def too_late(ending: Ending) -> str:
    """Goes before the text of a report that changes nothing."""
    return f"This is no result and changes nothing, since the task was {what_became(ending)} before."


def crossing(amendments: list[str]) -> str:
    """Goes before the text of a result."""
    names = listed(amendments, 5)
    return f"This result crossed your amendment {names}: the work was done without it. Check it, or send it back."


def nothing_to_amend(ending: Ending) -> str:
    return f"That task was {what_became(ending)}, so this amends nothing. Send its result back for rework instead."


def refusal(ending: Ending) -> str:
    """Why nothing more can be done in a round that has ended."""
    if ending.status == MOVED:
        return "That task was handed over, so it is no longer yours. Write to its new executor instead."
    return f"That task is closed as {ending.status}, so its status stays. Send a new message instead."
