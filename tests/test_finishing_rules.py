"""What follows an executor's `done`, as a rule. And reading a verdict, a branch's name and a conflict's markers."""

import subprocess

import pytest
from hypothesis import given, strategies

from natsbus import Refused
from natsbus.core import finishing
from natsbus.core.finishing import Committed, Conflicted, Finishing, MovedOn, NoVerdict, Passed, Plan, Rejected, Step
from natsbus.home.surroundings import this_process
from natsbus.runners.git import branches, merges
from natsbus.runners.git.command import Git
from tests.repositories import commit, repository

OUTCOMES = {
    Step.BACK: [finishing.Submitted()],
    Step.COMMIT: [Committed("a"), Committed("b"), Committed("c", changed=False), Committed(flaw="it is astray")],
    Step.TEST: [Passed(), Rejected("exited with 1"), MovedOn()],
    Step.REVIEW: [Passed(), Rejected("asks for changes"), NoVerdict("was silent"), MovedOn()],
    Step.LANDING: [Passed(), Rejected("exited with 1"), Conflicted(("a.py",)), MovedOn()],
}
OPTION = strategies.sampled_from(["", "x"])


@given(
    strategies.builds(Plan, OPTION, strategies.booleans(), OPTION, OPTION, strategies.booleans()), strategies.randoms()
)
def test_all_work_ends_and_is_done_only_if_its_last_commit_has_passed_every_step(plan, random):
    state = Finishing()
    passed = []
    for _ in range(200):
        if state.step == Step.ENDED:
            break
        outcome = random.choice(OUTCOMES[state.step])
        if isinstance(outcome, Committed):
            passed = []
        elif isinstance(outcome, Passed):
            passed.append(state.step)
        state = finishing.after(state, outcome, plan, 0)
    assert state.step == Step.ENDED and all(state.returns.count(step) <= 2 for step in Step)
    if state.status == "done" and (state.changed or plan.test_is_named):
        assert passed == plan.steps
    if state.status == "done" and not state.changed:
        assert not (plan.is_bug or plan.review or plan.onto)
    assert state.verified == (state.status == "done" and state.changed and Step.TEST in passed)


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        ("Fine.\r\nAPPROVE\r\n\r\n", Passed),
        ("**APPROVE**", Passed),
        ("APPROVE\nNo, wait.\nCHANGES", Rejected),
        ("APPROVE\nOne more thought.", NoVerdict),
        ("I do not APPROVE", NoVerdict),
        ("", NoVerdict),
    ],
)
def test_only_a_reviewers_last_line_is_its_verdict(answer, kind):
    assert type(finishing.verdict(answer)) is kind


@given(strategies.lists(strategies.sampled_from([*"ab./@{-é $;'~\\", ".lock"]), max_size=5).map("".join))
def test_a_name_that_is_taken_for_a_branch_is_one_for_git_too(name):
    try:
        branches.check_name(name)
    except Refused:
        return
    assert subprocess.run(["git", "check-ref-format", f"refs/heads/{name}"]).returncode == 0


def test_lines_that_only_look_like_markers_are_none(tmp_path):
    root = repository(tmp_path / "repository")
    heading = "Changes\n=======\n"
    commit(root, "a.rst", heading)
    git = Git(this_process(), root)
    for text, unresolved in ((heading, ()), (f"{heading}a\r\n=======\r\nb", ("a.rst",)), ("", ())):
        (root / "a.rst").write_text(text)
        assert merges.with_markers(git, ["a.rst", "deleted"], ["HEAD", "HEAD~"]) == unresolved
