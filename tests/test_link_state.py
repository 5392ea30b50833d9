"""The state machine of a link, under any order of events."""

from hypothesis import given, strategies

from natsbus.core.link_state import (
    FIRST_GRACE_SEC,
    LINGER_SEC,
    LONGEST_GRACE_SEC,
    SILENCE_SEC,
    Event,
    LinkState,
    Probe,
    Status,
    Tuning,
    step,
    tuning,
)

PAUSES = strategies.sampled_from([0, 0.125, 0.5, 1.5, 3, 70])
HISTORIES = strategies.lists(strategies.tuples(PAUSES, strategies.sampled_from(Event)), max_size=40)
"""Each event comes with the time since the one before."""

LATE_PING = [(0.5, Event.PROBE_HEARD)] * 3 + [(0.25, Event.PING_LATE)]
"""One ping that waits behind a transfer, while the probe goes on."""


class Link:
    def __init__(self, history):
        self.state = LinkState()
        self.now = 0
        self.play(history)

    def play(self, history):
        for pause, event in history:
            self.now += pause
            self.state = step(self.state, event, self.now)

    @property
    def tuning(self):
        return tuning({"mini": self.state}, self.now)


@given(HISTORIES)
def test_one_answer_brings_a_link_up_with_a_probe_beside_it(history):
    link = Link([*history, (0, Event.PING_ANSWERED)])
    assert (link.state.status, link.state.probe) == (Status.UP, Probe.BESIDE)


@given(HISTORIES, strategies.sampled_from([Event.PING_ANSWERED, Event.PING_LATE]))
def test_a_transfer_is_protected_for_as_long_as_the_probe_hears_even_if_it_began_with_the_link(history, first):
    link = Link([*history, (0, Event.PING_UNSERVED), (1.5, first)])
    expected = link.tuning._replace(long_timeout=True)
    for _ in range(50):
        link.play(LATE_PING)
        assert (link.state.status, link.state.probe, link.tuning) == (Status.BUSY, Probe.BESIDE, expected)


@given(HISTORIES)
def test_a_silent_link_goes_down_and_is_left_to_the_short_timeout(history):
    link = Link([*history, (SILENCE_SEC, Event.PING_LATE)])
    assert link.state.status is Status.DOWN
    link.play([(LINGER_SEC, Event.PING_LATE)])
    assert not link.tuning.long_timeout


def test_a_link_that_dies_while_it_is_idle_changes_no_configuration():
    link = Link([(0, Event.PING_ANSWERED), (0.5, Event.PROBE_HEARD)])
    for _ in range(10):
        link.play([(1.5, Event.PING_LATE)])
        assert link.tuning == Tuning()


@given(HISTORIES, strategies.lists(PAUSES))
def test_no_new_probe_vouches_for_a_connection_that_has_shown_no_life(history, pauses):
    link = Link([*history, (0, Event.PING_ANSWERED), (0, Event.PROBE_LOST)])
    link.play([(pause, Event.PING_LATE) for pause in pauses])
    assert link.state.probe is Probe.NONE


@given(HISTORIES)
def test_a_trial_does_not_make_a_link_count_as_busy(history):
    link = Link([*history, (0, Event.PING_UNSERVED), (0, Event.PROBE_HEARD), (0, Event.PING_LATE)])
    assert (link.state.status, link.tuning.long_timeout) == (Status.DOWN, False)


@given(HISTORIES)
def test_the_server_redials_only_a_lost_link_whose_host_answered_a_trial_a_while_ago(history):
    link = Link([])
    answered = None
    for pause, event in history:
        before = link.state
        link.play([(pause, event)])
        if link.state.redials != before.redials:
            assert (event, link.state.redials) == (Event.PING_UNSERVED, before.redials + 1)
            assert link.now - answered >= FIRST_GRACE_SEC
            answered = None
        elif link.state.served:
            answered = None
        elif event is Event.PROBE_HEARD and answered is None:
            answered = link.now


@given(HISTORIES)
def test_a_server_that_does_not_reach_a_host_which_answers_redials_ever_more_slowly(history):
    link = Link([*history, (0, Event.PING_ANSWERED), (0, Event.PING_UNSERVED)])
    waits = []
    for _ in range(7):
        began, before = link.now, link.tuning
        link.play([(0, Event.PROBE_HEARD)])
        while link.tuning == before and link.now - began <= LONGEST_GRACE_SEC:
            link.play([(0, Event.PROBE_HEARD), (1, Event.PING_UNSERVED)])
        waits.append(link.now - began)
    assert waits == [2, 4, 8, 16, 32, 60, 60]


def test_one_busy_link_is_enough_for_the_long_timeout():
    busy = Link([(0, Event.PING_ANSWERED), *LATE_PING])
    assert tuning({"mini": busy.state, "third": LinkState(redials=3)}, busy.now) == Tuning(True, {"third": 3})
