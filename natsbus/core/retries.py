"""Which tasks a retry sends again, and in which order."""

from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from natsbus.core.address import SYSTEM
from natsbus.core.errors import Refused
from natsbus.core.task import Status, Task

Key = tuple[str, str]
"""A task's delegator and its id."""


def key(task: Task) -> Key:
    return task.delegator, task.task_id


def earlier_keys(task: Task) -> list[Key]:
    return [(str(task.answer_to._replace(slug=one.slug)), one.task_id) for one in task.after]


def has_failed(task: Task) -> bool:
    """It has failed, was declined or was cancelled."""
    return task.ending is not None and task.status is not Status.DONE


def _fell_with_another(task: Task) -> bool:
    return task.status is Status.CANCELLED and task.ending is not None and task.ending.by == str(SYSTEM)


def with_later_ones(chosen: Sequence[Task], known: Iterable[Task]) -> list[Task]:
    """The chosen tasks and those that were cancelled for coming after them. Each follows those that it comes after."""
    found = {key(task): task for task in chosen}
    fallen = [task for task in known if _fell_with_another(task)]
    while later := [one for one in fallen if key(one) not in found and found.keys() & set(earlier_keys(one))]:
        found |= {key(task): task for task in later}
    order = TopologicalSorter({one: earlier_keys(task) for one, task in found.items()})
    try:
        return [found[one] for one in order.static_order() if one in found]
    except CycleError:  # Ids that were used again can make one.
        raise Refused("These tasks come after each other in a circle. Send them as new tasks.") from None


def obstacle(task: Task, known: Mapping[Key, Task]) -> str | None:
    """The id of an earlier task for which this one would be cancelled again at once."""
    return next((one[1] for one in earlier_keys(task) if one in known and has_failed(known[one])), None)
