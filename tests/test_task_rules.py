"""The pure rules of a task, for any order of events."""

import re
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from natsbus.core import lifecycle, notices, records
from natsbus.core.lifecycle import NotNow, step
from natsbus.core.mark import NO_RESULT, Mark
from natsbus.core.stall import Timeouts, Whereabouts, suspicions
from natsbus.core.task import ENDED, MOVED, UNDER_WAY, Ending, Kind, Reason, Round, Status, Task
from natsbus.home.clock import Clock
from natsbus.home.surroundings import own_home

ROOT = Path(__file__).parents[1]
TASK = Task("t-1", "alita/hub", "work", 1, 1, "thread", (Round("a", "kai/a"),), heard=("a",))
HELD = TASK._replace(held=True)

ROUNDS = st.sampled_from("abc")
IDS = st.sampled_from(["m1", "m2", "m3", "m4"])
CALLED_OFF = st.sampled_from([notices.cancellation(by, False, "") for by in ("alita/hub", "alita/other")])
EVENTS = st.one_of(
    st.builds(lifecycle.Released),
    st.builds(lifecycle.Reported, ROUNDS, st.integers(1, 5).map(lambda at: Mark(active_at=at)), st.booleans()),
    ROUNDS.flatmap(lambda one: st.builds(lifecycle.Asked, st.just(f"q{one}"), st.just(f"kai/{one}"), st.just(one))),
    st.builds(lifecycle.DealtWith, st.sampled_from(["qa", "qb", "m1"])),
    st.sampled_from(
        [
            lifecycle.HandedOver(old, Round(new, f"kai/{new}"), Ending(MOVED, by))
            for old, new in ("ab", "ac", "bc")
            for by in (f"kai/{old}", "owner/page")
        ]
    ),
    st.builds(
        lambda one, status, result_id: lifecycle.Ended(one, Ending(status, f"kai/{one}", result_id=result_id)),
        ROUNDS,
        st.sampled_from(ENDED),
        IDS,
    ),
    CALLED_OFF.map(lifecycle.Cancelled),
    CALLED_OFF.map(lifecycle.Closed),
    st.builds(lifecycle.Rearmed, st.just("") | IDS),
    st.sampled_from(Reason).map(lifecycle.Stalled),
    st.builds(lifecycle.Recovered),
    st.builds(lifecycle.Expired, st.just(72)),
)
HISTORIES = st.tuples(st.sampled_from([TASK, HELD]), st.lists(EVENTS, min_size=4, max_size=14))


def can_happen(task, event):
    """Nobody has a held task, and the monitor watches only open waits."""
    if isinstance(event, lifecycle.Stalled | lifecycle.Recovered):
        return task.state == "open" and task.status in UNDER_WAY
    if isinstance(event, lifecycle.Expired):
        return task.state == "open"
    return not (task.held and isinstance(event, lifecycle.Reported | lifecycle.Asked | lifecycle.HandedOver))


def steps(history):
    task, events = history
    for now, event in enumerate(events, 2):
        with suppress(NotNow):
            if can_happen(task, event):
                before, task = task, step(task, event, now)
                yield before, event, task


def arrows_in_the_manual():
    groups = {"under_way": UNDER_WAY, "ended": ENDED}
    arrows = re.findall(r"^ +(\w+) --> (\w+)", (ROOT / "docs/design.md").read_text(), re.MULTILINE)
    return {(one, other) for a, b in arrows for one in groups.get(a, [a]) for other in groups.get(b, [b])}


@settings(max_examples=300)
@given(HISTORIES)
def test_a_status_changes_only_as_the_manual_draws_it(history):
    allowed = arrows_in_the_manual()
    for before, _, after in steps(history):
        assert before.status == after.status or (before.status, after.status) in allowed


@settings(max_examples=300)
@given(HISTORIES)
def test_an_ending_stands_until_the_wait_is_rearmed_and_delivered_work_is_never_cancelled(history):
    has_delivered = False
    for before, event, after in steps(history):
        assert not before.ending or after.ending == before.ending or isinstance(event, lifecycle.Rearmed)
        has_delivered = (has_delivered and before.message_id == after.message_id) or after.status is Status.DONE
        assert not (has_delivered and after.status is Status.CANCELLED)
        assert after.state != "closed" or after.ending


@given(HISTORIES)
def test_only_the_present_round_counts_and_a_message_counts_once(history):
    for before, event, after in steps(history):
        is_cancellation = isinstance(event, lifecycle.Ended) and event.ending.status == Status.CANCELLED
        if getattr(event, "round", before.message_id) != before.message_id and not is_cancellation:
            assert (after.status, after.message_id) == (before.status, before.message_id)
        if isinstance(event, lifecycle.Ended | lifecycle.Asked | lifecycle.HandedOver):
            assert step(after, event, 99) == after
        assert [one.ending for one in after.rounds].count(None) == 1


@given(HISTORIES)
def test_what_is_no_longer_true_is_closed_and_a_task_is_stored_whole(history):
    for before, event, after in steps(history):
        closed = {effect.message_id for effect in after.owed if effect.kind == Kind.CLOSE}
        answered = {event.message_id} if isinstance(event, lifecycle.DealtWith) else set()
        assert {before.alert, *before.questions} - {after.alert, *after.questions, ""} <= closed | answered
        assert not (after.ending and (after.alert or after.questions))
        assert Task.load(records.dump(after)) == after


READ = Mark(read=("one",), active_at=2)
BEGUN = TASK._replace(last_sign=2)


@pytest.mark.parametrize(
    ("task", "mark", "place", "expected"),
    [
        (TASK, Mark(), Whereabouts(), {Reason.UNREAD: 900}),
        (TASK, Mark(status="pending"), Whereabouts(queued=True), {}),
        (TASK, Mark(status="pending"), Whereabouts(), {Reason.UNREAD: 900}),
        (TASK, Mark(), Whereabouts(unstarted="tmux attach"), {Reason.BLOCKED: 20}),
        (TASK, Mark(), Whereabouts(unstarted="tmux attach", gone=True), {Reason.GONE: 0}),
        (BEGUN, READ, Whereabouts(), {}),
        (BEGUN, READ, Whereabouts(gone=True), {Reason.GONE: 30}),
        (BEGUN, READ, Whereabouts(blocked=True), {Reason.BLOCKED: 900}),
        (BEGUN, READ, Whereabouts(reachable=False), {Reason.UNREACHABLE: 900}),
        (BEGUN, READ._replace(idle=True), Whereabouts(), {Reason.IDLE: 0}),
        (BEGUN._replace(questions=("q",)), READ._replace(asked_by="one"), Whereabouts(), {}),
        (BEGUN, READ._replace(asked_by="one"), Whereabouts(), {Reason.IDLE: 900}),
        (BEGUN, READ._replace(outcome="read", verdict=NO_RESULT), Whereabouts(), {Reason.IDLE: 900}),
        (BEGUN._replace(lapsed=True), READ._replace(claimed_by="one"), Whereabouts(), {Reason.UNREAD: 900}),
    ],
)
def test_what_makes_a_task_stall(task, mark, place, expected):
    assert suspicions(task, mark, place, Timeouts(gone_sec=30, stall_sec=900, start_sec=20)) == expected


def test_only_the_judge_writes_a_task():
    package = ROOT / "natsbus"
    writes = re.compile(r"(tasks|waits)\.(put|shelve)\(")
    writers = {
        path.relative_to(package).as_posix() for path in package.rglob("*.py") if writes.search(path.read_text())
    }
    assert writers == {"bus/judge.py", "store/migration/tasks.py"}


@given(st.lists(st.sampled_from([0.25, 0.5, 3600, -3600]), max_size=30))
def test_sleep_and_a_clock_that_is_set_back_do_not_count(gaps):
    class SetClock(Clock):
        wall = 1e9

        def now(self):
            return self.wall

    clock = SetClock(own_home("/nowhere"))
    for gap in gaps:
        clock.wall += gap
        clock.awake()
    assert clock.awake() == sum(gap for gap in gaps if 0 < gap < 1)
