"""The tokens that a model has used for a task, as its client counted them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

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


def share(usage: Usage, task_ids: Sequence[str], place: int) -> Usage:
    """The part of one of several tasks. The parts add up to the whole."""
    count = len(task_ids)

    def part(tokens: int) -> int:
        return tokens // count + (place < tokens % count)

    cost = None if usage.cost_usd is None else usage.cost_usd / count
    others = (*task_ids[:place], *task_ids[place + 1 :])
    return Usage(usage.model, part(usage.input), part(usage.cached), part(usage.output), cost, others)
