"""A share of the simulation. `make simulate` plays far more."""

import pytest

from natsbus.core import finishing
from natsbus.runners.finishing import queue
from tests.simulation import landing
from tests.simulation.history import play
from tests.simulation.old_rules import OLD_RULES, first_seed_that_breaks
from tests.simulation.rules import Broken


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


RARE = {
    "a claim changes during a stop": 6126,
    "a verdict is overtaken": 10190,
    "a task that its executor's host has released is handed over": 2944,
    "the clock is set back while the judge is away": 21677,
}


@pytest.mark.parametrize("story", RARE)
def test_a_rare_history_keeps_every_rule(story):
    assert play(RARE[story])


def test_landings_keep_every_rule_whatever_crashes():
    assert {status for seed in range(20) for status in landing.play(seed)} == {"done", "failed", "cancelled"}


@pytest.mark.parametrize(
    ("module", "name", "wrong", "promise"),
    [
        (queue, "try_lock", lambda _: True, "one task lands at a time"),
        (queue.PidFile, "held", lambda _: False, "in the order of finishing"),
        (finishing, "_rejected", lambda state, _, plan: finishing._done(state, plan), "done means landed"),
    ],
)
def test_a_wrong_landing_is_found(monkeypatch, module, name, wrong, promise):
    monkeypatch.setattr(module, name, wrong)
    with pytest.raises(Broken, match=promise):
        list(map(landing.play, range(40)))
