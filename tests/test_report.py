"""The report, and the list of tasks that reads as little history."""

import shlex
import time
from datetime import datetime

import pytest

from natsbus import Refused
from natsbus.core import times
from natsbus.home.surroundings import this_process
from natsbus.report import account, diffs
from natsbus.report.facts import Commits
from natsbus.runners.git.command import Git
from natsbus.runners.jobs import overview
from tests.night import night
from tests.repositories import commit, git, repository
from tests.rig import until
from tests.tasks import arrived, checked_result, delegate


def test_a_time_of_day_is_the_last_such_and_any_other_time_must_be_past():
    morning = datetime(2030, 1, 31, 8).timestamp()
    starts = [account.start(typed, morning) for typed in ("20:00", "7am", "12h", "2030-01-30")]
    days_and_hours = ((30, 20), (31, 7), (30, 20), (30, 0))
    assert starts == [datetime(2030, 1, day, hour).timestamp() for day, hour in days_and_hours]
    for typed in ("2030-02-01", "last night", "12", ""):
        with pytest.raises(Refused, match="such as 12h"):
            account.start(typed, morning)


def test_details_of_another_form_reach_no_command():
    assert Commits.of({"base": "--output=x", "commit": 7, "landed": "-f", "branch": "a b", "commits": "2"}) == Commits()


async def test_an_executors_own_word_neither_lands_nor_verifies_its_work(alita, kai):
    task = await delegate(alita, kai)
    await kai.reply(task.id, "Done.", details={"commits": 1, "landed": "main", "verified": True})
    report = await alita.report()
    assert (report.landed, [item.verified for item in report.ready]) == ([], [None])


async def test_the_report_sorts_a_nights_tasks_and_its_commands_work(rig, alita, kai):
    clone, sent = await night(rig, alita, kai)
    report = await rig.json("report", "--since", "1h")
    lists = ("landed", "ready", "done", "failed", "open")
    names = {task.task_id: name for name, task in sent.items()}
    assert [sorted(names[item["task_id"]] for item in report[key]) for key in lists] == [
        ["landed"],
        ["ready"],
        ["done"],
        ["after", "failed", "failed too"],
        ["open"],
    ]
    (landed,) = report["landed"]
    assert (landed["tokens"], landed["cost_usd"]) == ({"input": 1200, "cached": 50_000, "output": 300}, 0.25)
    assert (landed["executor"], report["done"][0]["tokens"]) == (kai.address, None)
    assert report["tokens"] == {
        "big": {"input": 1200, "cached": 50_000, "output": 300, "cost_usd": 0.25},
        "small": {"input": 10, "cached": 0, "output": 5, "cost_usd": None},
    }
    assert report["attention"] == (await rig.json("status"))["attention"]
    assert "+PREFIX = 1" in git(*shlex.split(landed["diff"])[2:])
    git(*shlex.split(landed["merge"])[2:])
    assert (clone / "prefix.py").exists()

    text = (await rig.cli("report")).stdout
    assert "1 landed, 1 ready, 1 done, 3 failed, 1 going on." in text
    assert "Failed (2): `pytest` still fails\n" in text
    assert f"natsbus retry {sent['failed'].task_id} {sent['failed too'].task_id}" in text
    assert text.count("\n    1 of 2 failed\n") == 2
    assert text.count("; not verified") == 1
    assert "Cancelled (1): it came after a task that is not done" in text
    assert text.count("$0.25") == 2 and text.count("$") == 2

    later = times.stamp(time.time() + 0.001)
    await alita.close(task_id=sent["done"].task_id)  # Closing a result does not make it news.
    assert [len(getattr(await alita.report(later), key)) for key in lists] == [0, 0, 0, 0, 1]


async def test_tasks_counts_the_history_that_it_does_not_read(rig, alita, kai, monkeypatch):
    monkeypatch.setattr(overview, "_LOOKED_BACK", 1)
    host = alita.session.host
    oldest = await delegate(alita, kai, "still open")
    ended = [await delegate(alita, kai, f"work {number}") for number in range(8)]
    for task in ended:
        await alita.cancel(task.task_id)
        await host.judge.settle(alita.session.me, task.task_id)

    async def shelved():
        return len(await host.tasks.unfinished()) == 1

    await until(shelved)
    again = await delegate(alita, kai, "once more", task_id=ended[0].task_id)
    listed = await alita.tasks(limit=2)
    assert [row.id for row in listed.tasks] == [oldest.id, ended[6].id, ended[7].id, again.id]
    assert (listed.count, listed.left_out) == (9, 5)
    assert len(await host.tasks.since(await host.tasks.start_of_last(3))) < 7


def test_a_diff_has_each_kind_of_file_and_runs_no_program_of_the_repository(tmp_path):
    clone = repository(tmp_path / "clone")
    commit(clone, "old.py", "".join(f"line = {number}\n" for number in range(9)))
    commit(clone, "link", "-- text\n")
    base = git(clone, "rev-parse", "HEAD")
    git(clone, "mv", "old.py", "new\t*.py")
    with (clone / "new\t*.py").open("a", newline="") as file:
        file.write("\r\nend = 1")
    (clone / "link").unlink()
    (clone / "link").symlink_to("target")
    (clone / "picture").write_bytes(b"\0\1")
    git(clone, "add", ".")
    git(clone, "commit", "--quiet", "--message", "Change")
    git(clone, "config", "diff.external", "false")

    in_clone, code = Git(this_process(), clone), Commits(base, git(clone, "rev-parse", "HEAD"))
    link, renamed, picture = diffs.files(in_clone, code)
    assert (renamed.renamed_from, renamed.path, renamed.added, picture.binary) == ("old.py", "new\t*.py", 2, True)
    assert diffs.lines(in_clone, code, renamed)[-3:] == [(" ", 9, "line = 8"), ("+", 10, ""), ("+", 11, "end = 1")]
    assert [line for line in diffs.lines(in_clone, code, link) if line.number] == [
        ("-", 1, "-- text"),
        ("+", 1, "target"),
    ]
    assert diffs.lines(in_clone, code, picture) == []


async def test_the_host_that_is_awake_reports_its_own_results_and_says_whose_part_is_missing(pair, alita):
    far = await pair.mini.bus("kai/far")
    task = await delegate(alita, far)

    async def listed():
        return (await far.report()).open

    await arrived(far, task)
    await until(listed)
    await pair.cut()
    await checked_result(far, task, "Done.", {"commits": 1, "landed": "night"})
    here, there = await far.report(), await alita.report()
    assert ([item.branch for item in here.landed], here.open, len(there.open)) == (["night"], [], 1)
    assert [(one.host, one.since > there.since) for one in there.missing] == [("mini", True)]
    assert "mini is out of reach, so its part is missing from" in (await pair.hub.cli("report")).stdout
