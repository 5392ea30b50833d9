"""What the bus says about a task, to its delegator and to its executor."""

from natsbus.model.address import SYSTEM
from natsbus.model.task import MOVED, Reason, Status
from natsbus.model.wait import Effect, Wait

_CAUSES = {
    Reason.OVERDUE: "its deadline passed",
    Reason.UNREACHABLE: "the host of {executor} is out of reach",
    Reason.GONE: "{executor} is gone",
    Reason.BLOCKED: "{executor} stands at a permission prompt",
    Reason.IDLE: "{executor} is idle and has sent no result",
    Reason.UNREAD: "{executor} has not read it",
}
_CAUSES_AT_START = _CAUSES | {
    Reason.GONE: "{executor} never started, or ended before it read the task",
    Reason.BLOCKED: "{executor} has not started, and probably stands at a first-run dialog",
}


def cause(reason: Reason, executor: str, *, at_start: bool = False) -> str:
    causes = _CAUSES_AT_START if at_start else _CAUSES
    return causes[reason].format(executor=executor)


def stall(wait: Wait, reason: Reason, attach: str = "") -> str:
    """`attach` is given for a spawned executor that has not started. It is the command that shows its window."""
    news = f"Task {wait.task_id} has stalled: {cause(reason, wait.delegated_to, at_start=bool(attach))}."
    notice = _with_choices(news, wait, to_wait="close this")
    if attach:
        return f"{notice}\nIts window shows why, and a dialog there is for the user to answer: {attach}"
    return notice


def expiry(wait: Wait, reason: str, quiet_hours: float) -> str:
    """An expiry has no reason if the result is in, and then nothing is left to decide."""
    cause = _CAUSES[Reason.OVERDUE] if reason == Reason.OVERDUE else f"it was quiet for {quiet_hours:g} hours"
    news = f"The wait {wait.task_id} expired: {cause}."
    if not reason:
        return f"{news} It was for: {wait.description}"
    return _with_choices(news, wait, to_wait="close this with outcome rearm")


def _with_choices(news: str, wait: Wait, to_wait: str) -> str:
    """The choices come early, since a wake shows only the start of the text."""
    choices = "wait or cancel it"
    ways = [f"To wait, {to_wait}.", "To cancel, close the task with outcome cancelled."]
    if wait.message_id and not wait.held:
        choices = "wait, send it elsewhere or cancel it"
        ways.append("To send it elsewhere, reply to this with hand_to.")
    return f"{news} You can {choices}. It is for: {wait.description}\n{' '.join(ways)}"


def why_stopped(stop: Effect) -> str:
    """Why a task has ended, or moved, over its executor's head."""
    if stop.verdict == MOVED:
        return "it has gone to another executor."
    if stop.verdict != Status.CANCELLED:
        return f"{stop.by} has ended it as {stop.verdict}."
    if stop.by == str(SYSTEM):
        return stop.note
    if stop.outcome != "cancelled":
        return f"it is withdrawn. {stop.note}".strip()
    canceller = "the owner" if stop.person else stop.by
    return f"cancelled by {canceller}: {stop.note}" if stop.note else f"cancelled by {canceller}"


def stop_work(delegation_id: str, why: str) -> str:
    return f"Stop work on {delegation_id}: {why}"
