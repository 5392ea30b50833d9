"""The task table and the rules for stalls, with no server."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from natsbus.bus.oversight.clock import AwakeClock
from natsbus.model import records
from natsbus.model.inbox import Mark
from natsbus.model.stall import Patience, Whereabouts, suspicions
from natsbus.model.task import ENDED, TRANSITIONS, Change, Duty, Event, NotNow, Reason, Status, Task, step
from natsbus.model.wait import Wait
from tests.diagram import diagram

ROOT = Path(__file__).parents[1]
WAIT = Wait("t-1", "alita", "hub", "work", "kai/one", created=1, touched=1, message_id="first")
RESULTS = (Event.DONE, Event.FAILED, Event.DECLINED)

changes = st.builds(
    lambda event, by, reason: Change(event, by, stage="in_progress", reason=reason),
    st.sampled_from(Event),
    st.sampled_from(["kai/one", "alita/hub", "owner/page"]),
    st.sampled_from(Reason),
)


def history(held, planned):
    """Apply what the table allows, and give each step as before, change, after and effects."""
    task = Task(Mark(), WAIT._replace(held=held))
    for now, change in enumerate(planned, start=2):
        if change.event in (*RESULTS, Event.HANDED_OVER):
            change = change._replace(message_id=f"m{now}", to="kai/one")
        if task.mark.outcome and change.event in (Event.READ, Event.PROGRESS, Event.ASKED, Event.ANSWERED):
            continue  # An executor's words no longer reach a closed mark.
        if not task.allows(change.event):
            with pytest.raises(NotNow):
                step(task, change, now)
            continue
        after, effects = step(task, change, now)
        yield task, change, after, effects
        task = after


lives = given(st.booleans(), st.lists(changes, max_size=30))


@settings(max_examples=300)
@lives
def test_every_step_leads_where_the_table_says(held, planned):
    for before, change, after, _ in history(held, planned):
        assert after.status in TRANSITIONS[change.event][before.status], (before, change)


@lives
def test_only_rearming_undoes_an_ending(held, planned):
    for before, change, after, effects in history(held, planned):
        if before.status in ENDED and change.event is not Event.REARMED:
            assert after.status is before.status
            assert [effect for effect in effects if effect.reason] == []


@lives
def test_each_notice_has_its_own_number_and_each_cause_is_told_once_in_a_stall(held, planned):
    numbers = []
    told = []
    for before, _, _, effects in history(held, planned):
        if before.status is not Status.STALLED:
            told = []
        numbers += [effect.number for effect in effects if effect.number]
        told += [effect.reason for effect in effects if effect.duty == Duty.TELL_STALL and not before.wait.held]
        assert len(told) == len(set(told))
    assert len(numbers) == len(set(numbers))


@lives
def test_an_open_task_never_stalls_or_leaves_its_executor_in_silence(held, planned):
    for before, change, after, effects in history(held, planned):
        duties = {effect.duty for effect in effects}
        if after.status is Status.STALLED and before.status is not Status.STALLED:
            assert duties & {Duty.TELL_STALL, Duty.TELL_EXPIRY}
        overruled = change.event is Event.CANCELLED or (change.event in RESULTS and change.by != "kai/one")
        if overruled:
            assert (Duty.DISCARD if before.wait.held else Duty.STOP_EXECUTOR) in duties


@lives
def test_a_wait_is_the_same_once_it_has_been_stored(held, planned):
    for _, _, after, effects in history(held, planned):
        wait = after.wait._replace(owed=tuple(effects))
        assert Wait.load(json.loads(json.dumps(records.dump(wait)))) == wait


def test_every_status_can_be_reached_and_every_unfinished_one_can_end():
    reachable = {target for rules in TRANSITIONS.values() for targets in rules.values() for target in targets}
    assert reachable == set(Status) and set(TRANSITIONS) == set(Event)
    assert set(TRANSITIONS[Event.CANCELLED]) == set(Status) - set(ENDED)


def test_the_manual_shows_the_table_as_it_is():
    assert diagram() in (ROOT / "docs/design.md").read_text(), "paste in the output of `python -m tests.diagram`"


def test_only_the_tasks_room_writes_claims_statuses_and_waits():
    writes = re.compile(r"\.with_(claim|status)\(|waits\.(register|replace|shelve|remove|put|update)\(|mail\.mark\(")
    package = ROOT / "natsbus"
    writers = {
        path.relative_to(package).as_posix() for path in package.rglob("*.py") if writes.search(path.read_text())
    }
    # The recorder adds only a wake to a mark, and a repair only puts back the marks that damage took.
    assert {path for path in writers if not path.startswith("bus/tasks/")} == {
        "model/task.py",
        "bus/waking/recorder.py",
        "node/recovery/marks.py",
    }


READ = Mark(read=("one",), read_at=2)


@pytest.mark.parametrize(
    ("task", "place", "expected"),
    [
        (Task(Mark(), WAIT), Whereabouts(), {Reason.UNREAD: 900}),
        (Task(Mark(status="pending"), WAIT), Whereabouts(queued=True), {}),
        (Task(Mark(status="pending"), WAIT), Whereabouts(), {Reason.UNREAD: 900}),
        (Task(Mark(), WAIT), Whereabouts(unstarted="tmux attach"), {Reason.BLOCKED: 20}),
        (Task(Mark(), WAIT), Whereabouts(unstarted="tmux attach", gone=True), {Reason.GONE: 0}),
        (Task(READ, WAIT), Whereabouts(), {}),
        (Task(READ, WAIT), Whereabouts(gone=True), {Reason.GONE: 30}),
        (Task(READ, WAIT), Whereabouts(blocked=True), {Reason.BLOCKED: 900}),
        (Task(READ, WAIT), Whereabouts(reachable=False), {Reason.UNREACHABLE: 900}),
        (Task(READ._replace(idle=True), WAIT), Whereabouts(), {Reason.IDLE: 0}),
        (Task(READ._replace(asked_by="one"), WAIT, question_open=True), Whereabouts(), {}),
        (Task(READ._replace(asked_by="one"), WAIT), Whereabouts(), {Reason.IDLE: 900}),
        (Task(READ._replace(outcome="read"), WAIT), Whereabouts(), {Reason.IDLE: 900}),
        (Task(READ._replace(claimed_by="one"), WAIT, lapsed=True), Whereabouts(), {Reason.UNREAD: 900}),
        (Task(READ, WAIT._replace(verdict="done")), Whereabouts(gone=True), {}),
        (Task(Mark(), WAIT._replace(held=True)), Whereabouts(reachable=False), {}),
    ],
)
def test_what_makes_a_task_stall(task, place, expected):
    assert suspicions(task, place, Patience(gone_sec=30, stall_sec=900, start_sec=20)) == expected


@given(st.lists(st.sampled_from([0.25, 0.5, 3600, -3600]), max_size=30))
def test_sleep_and_a_clock_that_is_set_back_do_not_count(gaps):
    wall = [1e9]
    clock = AwakeClock(lambda: wall[0])
    for gap in gaps:
        wall[0] += gap
        clock.now()
    assert clock.now() == sum(gap for gap in gaps if 0 < gap < 1)
