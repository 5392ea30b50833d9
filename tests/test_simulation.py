"""A share of the simulation. `make simulate` plays far more."""

import pytest

from tests.simulation.history import play
from tests.simulation.old_rules import OLD_RULES, first_seed_that_breaks


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_histories_keep_every_rule(first):
    statuses = {task.status for seed in range(first, first + 50) for task in play(seed).values()}
    assert statuses >= {"done", "failed", "cancelled", "stalled"}


def test_a_history_follows_from_its_seed():
    def story(seed):
        lines = []
        play(seed, lambda line: lines.append(line()))
        return lines

    assert story(7) == story(7) != story(8)


@pytest.mark.parametrize("promise", OLD_RULES)
def test_a_wrong_rule_is_found(promise):
    assert first_seed_that_breaks(promise) is not None


@pytest.mark.parametrize("seed", [6126, 10190])
def test_a_claim_that_changes_during_a_stop_and_a_verdict_that_is_overtaken_keep_the_rules(seed):
    assert play(seed)
