"""The tokens that a model has used for a task, as its client counted them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

EDGE_SEC = 60
"""A model is called to fetch a task, and again to end its turn after the result. Such calls come within this time."""
_SHARERS_KEPT = 20


class Usage(NamedTuple):
    """The three counts do not overlap."""

    model: str
    input: int = 0
    """What the model read afresh, including what was written to its cache."""
    cached: int = 0
    """What it read from its cache."""
    output: int = 0
    """What it wrote, including its reasoning."""
    cost_usd: float | None = None
    """Only where the client reports it."""
    shared_with: tuple[str, ...] = ()
    """The tasks that the session held at the same time, and that got equal shares."""

    @property
    def total(self) -> int:
        return self.input + self.cached + self.output

    def plus(self, other: "Usage") -> "Usage":
        costs = [cost for cost in (self.cost_usd, other.cost_usd) if cost is not None]
        return Usage(
            self.model,
            self.input + other.input,
            self.cached + other.cached,
            self.output + other.output,
            sum(costs) if costs else None,
            tuple(dict.fromkeys(self.shared_with + other.shared_with))[:_SHARERS_KEPT],
        )


def by_model(usages: Iterable[Usage]) -> tuple[Usage, ...]:
    """One sum for each model."""
    sums: dict[str, Usage] = {}
    for usage in usages:
        sums[usage.model] = sums.get(usage.model, Usage(usage.model)).plus(usage)
    return tuple(sums.values())


def _share(usage: Usage, task_ids: Sequence[str], place: int) -> Usage:
    """The part of one of several tasks. The parts add up to the whole."""
    count = len(task_ids)

    def part(tokens: int) -> int:
        return tokens // count + (place < tokens % count)

    cost = None if usage.cost_usd is None else usage.cost_usd / count
    others = (*task_ids[:place], *task_ids[place + 1 :])
    return Usage(usage.model, part(usage.input), part(usage.cached), part(usage.output), cost, others)


class Call(NamedTuple):
    """One call of a session's model."""

    id: str
    at: float
    usage: Usage


class Held(NamedTuple):
    """When a session had a task. A time that has not come is zero."""

    task_id: str
    woken_at: float
    read_at: float
    closed_at: float

    def is_in_hand(self, at: float) -> bool:
        return 0 < self.read_at <= at <= (self.closed_at or at)

    def is_near(self, at: float) -> bool:
        is_fetched = 0 <= at - self.woken_at <= EDGE_SEC and at < (self.read_at or self.closed_at or at + 1)
        is_left = 0 <= at - self.closed_at <= EDGE_SEC and bool(self.read_at or self.woken_at)
        return is_fetched or is_left


def shares(call: Call, held: Sequence[Held]) -> dict[Held, Usage]:
    """The tasks that a call was made for, each with its share. Any other work of the session counts for none."""
    owners = [one for one in held if one.is_in_hand(call.at)]
    if not owners:
        near = [one for one in held if one.is_near(call.at)]
        coming = [one for one in near if not 0 < one.closed_at <= call.at]
        owners = coming or sorted(near, key=lambda one: one.closed_at)[-1:]
    task_ids = [one.task_id for one in owners]
    return {one: _share(call.usage, task_ids, place) for place, one in enumerate(owners)}
