"""The test, the review and the landing of jobs, with real processes."""

import shlex
from pathlib import Path

import pytest

from natsbus import Refused
from natsbus.home import projects
from tests.landing import Shop, reaches, result_of
from tests.repositories import branches, commit, git, worktree_count
from tests.rig import until


@pytest.fixture
async def shop(yard):
    made = Shop(yard)
    yard.set("max_jobs", to=8)
    await yard.start()
    return made


def once_started(shop, name, count):
    """Holds an agent until that many have started, so that all of them begin at the same commit."""
    file = shlex.quote(str(shop.outside / name))
    return f"echo >> {file}; until test $(wc -l < {file}) -ge {count}; do sleep 0.02; done"


async def test_work_lands_once_it_has_passed_and_each_step_sends_it_back(shop, alita):
    together = once_started(shop, "together", 4)
    code = {"review": "critic", "onto": "night"}
    careless = "git -c user.name=Kai -c user.email=kai@example.org commit --quiet --all --no-edit"
    resolve = "grep -q '^<<<<<<<' shared.txt && echo both > shared.txt"
    one, two = [await shop.send(f"{together}; echo {word} > shared.txt", careless, resolve, **code) for word in "ab"]
    mended = await shop.send(
        f"{together}; echo broken > c.txt", "echo sloppy > c.txt", "echo neat > c.txt", text="write c", **code
    )
    plain = await shop.send(f"{together}; echo d > d.txt", **code)
    results = [await result_of(alita, sent) for sent in (one, two, mended, plain)]

    assert [result.details["landed"] for result in results] == ["night"] * 4
    assert sorted(result.details["attempts"] for result in results) == [1, 1, 3, 3]
    assert [result.details["changed"] for result in results] == [["shared.txt"], ["shared.txt"], ["c.txt"], ["d.txt"]]
    assert all(result.details["verified"] and result.details["branch"] is None for result in results)
    later = one if results[0].details["attempts"] == 3 else two
    assert "Resolve 'shared.txt'" in shop.prompt(later, 2) and "Resolve 'shared.txt'" in shop.prompt(later, 3)
    assert "./c.txt" in shop.prompt(mended, 2) and "Be neat." in shop.prompt(mended, 3)
    mark = await shop.yard.host.mail.peek_mark(alita.session.me._replace(agent="shop").shared_box, mended.id)
    assert [(check["step"], check["passed"]) for check in mark.checks] == [
        *(("test", False), ("test", True), ("review", False)),
        *(("test", True), ("review", True), ("landing", True)),
    ]

    assert git(shop.root, "show", "night:shared.txt") == "both" and shop.files("night") == {"c.txt", "d.txt"}
    assert "<<<<<<<" not in git(shop.root, "log", "--patch", "-m", "night")
    assert shop.only_tested_commits_were_on("night")
    assert (branches(shop.root), worktree_count(shop.root)) == (["main", "night"], 0) and shop.is_untouched()


async def test_work_that_never_passes_has_failed_and_keeps_its_branch(shop, alita):
    await result_of(alita, await shop.send("echo one > shared.txt; touch fire.txt", onto="night"))
    tip = git(shop.root, "rev-parse", "night")
    anew = f"git reset --quiet --hard {shop.base}"
    failures = {
        "it changed nothing": await shop.send("echo I could not fix this", onto="night"),
        "still asks for changes after 3": await shop.send("echo sloppy >> a.txt", review="critic"),
        "gave no verdict in 3 runs": await shop.send("echo puzzling > a.txt", review="critic", onto="night"),
        "conflicts with night in 'shared.txt'": await shop.send(f"{anew}; echo 2 > shared.txt", "true", onto="night"),
        "merged with night, `sh check.sh` fails": await shop.send(f"{anew}; touch water.txt", onto="night"),
    }
    for reason, sent in failures.items():
        result = await result_of(alita, sent)
        assert result.status == "failed" and reason in result.summary and not result.details["verified"]
        assert (result.details["branch"] in branches(shop.root)) == (reason != "it changed nothing")
    assert git(shop.root, "rev-parse", "night") == tip and worktree_count(shop.root) == 0

    idle = await result_of(alita, await shop.send("true"))
    assert idle.summary.startswith("done: unverified, since it changed nothing") and not idle.details["verified"]
    assert (await result_of(alita, await shop.send("true", type="bug"))).status == "failed"


async def test_a_file_that_git_ignores_helps_no_work_past_its_test(shop, alita):
    needs_it = "echo 'test -e lib/part || { mkdir -p lib; exit 1; }' >> check.sh"
    ignores_it = f"{needs_it}; printf 'lib\\nnotes\\n' > .gitignore; mkdir lib; touch lib/part; echo mine > notes"
    sent = await shop.send(ignores_it, "printf 'notes\\nleft-*\\n' > .gitignore", onto="night")
    result = await result_of(alita, sent)

    assert "ran without what git ignores, since no commit holds that: lib/, notes." in shop.prompt(sent, 2)
    assert result.details["changed"] == [".gitignore", "check.sh", "lib/part"] and result.details["landed"] == "night"
    assert Path(result.details["worktree"], "notes").read_text() == "mine\n"
    assert result.summary.count("git ignores: 'notes'.") == 1


async def test_work_lands_on_a_tip_that_changes_what_was_prepared(shop, alita, rig):
    commit(shop.root, ".gitignore", "installed\n")
    commit(shop.root, "lock", "old\n")
    prepare = "sh -c 'cp shared.txt installed; echo prepared | tee -a lock new-lock'"
    projects.set_commands(rig.home, "shop", {"prepare": prepare, "test": "cmp shared.txt installed"})
    hold = shop.outside / "hold"
    hold.touch()
    late = await shop.send(f"while test -e {hold}; do sleep 0.02; done; touch a.txt", onto="night", test=None)
    await until(lambda: list(shop.outside.glob("prompt-*")))
    await result_of(
        alita, await shop.send("echo new | tee shared.txt installed lock new-lock", onto="night", test=None)
    )
    hold.unlink()

    details = (await result_of(alita, late)).details
    assert (details.get("landed"), details["attempts"], details["changed"]) == ("night", 1, ["a.txt"])
    assert git(shop.root, "show", "night:lock") == "new" and worktree_count(shop.root) == 0


async def test_a_resolved_conflict_takes_nothing_along_that_was_prepared(shop, alita, rig):
    commit(shop.root, "lock", "old\n")
    projects.set_commands(rig.home, "shop", {"prepare": "sh -c 'echo prepared > lock'"})
    together = once_started(shop, "together", 2)
    resolve = "echo both > shared.txt"
    code = {"onto": "night", "no_test": True, "test": None}
    both = [await shop.send(f"{together}; echo {word} > shared.txt", resolve, **code) for word in "ab"]

    assert [(await result_of(alita, sent)).details["changed"] for sent in both] == [["shared.txt"]] * 2
    assert [git(shop.root, "show", f"night:{file}") for file in ("shared.txt", "lock")] == ["both", "old"]


async def test_a_refused_job_that_no_session_could_do_fails_and_can_be_retried(shop, alita, kai):
    shop.yard.set("models", "quick", to=["touch", "a.txt"])
    sent = await kai.send("shop", "do it", type="request", job={"model": "quick"}, onto="night")
    assert "it was refused. kai is not allowed" in (await result_of(kai, sent)).summary

    shop.yard.set("allow", "shop", to={"from": ["kai"]})
    await kai.retry([sent.task_id])
    assert (await result_of(kai, sent)).details["landed"] == "night"


async def test_a_landing_outlasts_a_killed_dispatcher_and_a_branch_that_moves(shop, alita, rig):
    hold = shop.outside / "hold-a.txt"
    hold.touch()
    sent = await shop.send("touch a.txt", onto="night")
    await reaches(alita, sent, "test")
    with pytest.raises(Refused, match="has passed its checks"):
        await (await rig.bus("shop/desk")).update_status(sent.id, "done")

    def add_to_night(name):
        side = shop.outside / "side"
        git(shop.root, "worktree", "add", "--quiet", "--detach", side, "night")
        (side / name).touch()
        git(side, "add", name)
        git(side, "commit", "--quiet", "--message", name)
        git(side, "branch", "--force", "night", "HEAD")
        git(shop.root, "worktree", "remove", side)

    git(shop.root, "branch", "night")
    add_to_night("first.txt")
    (shop.outside / "hold-first.txt").touch()
    hold.unlink()
    await reaches(alita, sent, "landing")
    await until(lambda: len(shop.tested()) == 2)
    await shop.yard.kill()
    await until(lambda: len(shop.tested()) == 3)
    add_to_night("second.txt")
    (shop.outside / "hold-first.txt").unlink()

    assert (await result_of(alita, sent)).details["changed"] == ["a.txt"]
    assert shop.files("night") == {"a.txt", "first.txt", "second.txt"}
    assert shop.tested()[-1] == git(shop.root, "rev-parse", "night")


async def test_options_that_could_never_hold_are_refused_at_the_send(shop, alita, rig):
    git(shop.root, "branch", "theirs")
    git(shop.root, "symbolic-ref", "refs/heads/alias", "refs/heads/main")
    git(shop.root, "worktree", "add", "--quiet", "-b", "rebased", side := shop.outside / "side")
    git(side, "-c", "sequence.editor=echo break >", "rebase", "--quiet", "--interactive", "HEAD")
    for to, options, reason in (
        ("shop", {"onto": "main"}, "is checked out"),
        ("shop", {"onto": "alias"}, "another name for the branch 'main'"),
        ("shop", {"onto": "Main"}, "beside 'main'"),
        ("shop", {"onto": "rebased"}, "middle of a rebase"),
        ("shop", {"onto": "theirs", "by_tool": True}, "new branch or one that natsbus made"),
        ("shop", {"onto": "theirs/sub"}, "beside 'theirs'"),
        ("shop", {"onto": "--force"}, "not a valid name"),
        ("shop", {"onto": ""}, "onto is empty"),
        ("shop", {"review": "critik"}, "Did you mean critic"),
        ("shop", {"test": "sh", "no_test": True}, "contradict"),
        ("shop", {"onto": "night", "kind": "notice"}, "Only a task"),
        ("shop", {"onto": "night", "job": {"dispatch": False}}, "must be a job"),
        ("docs", {"onto": "night"}, "no git repository"),
        ("kai", {"onto": "night"}, "takes no jobs"),
        ("shop/desk", {"review": "critic"}, "need a worktree"),
        ("shop/desk", {"test": "make"}, "'make' is not allowed"),
        ("owner", {"test": "sh"}, "no folder"),
    ):
        with pytest.raises(Refused, match=reason):
            await alita.send(to, "do it", type="request", **options)
    async with rig.mcp("--as", "alita/tools") as tools:
        assert "natsbus made" in await tools.refused("bus_send", to="shop", summary="do it", onto="theirs")
    assert (await alita.tasks()).tasks == []


async def test_a_result_that_is_sent_back_goes_on_as_the_same_task_on_the_same_branch(shop, alita, kai, rig):
    sent = await shop.send("if test -e a.txt; then touch b.txt; else touch a.txt; fi", text="write a", review="critic")
    first = await result_of(alita, sent)
    await alita.close(first.id)
    with pytest.raises(Refused, match="Only alita"):
        await kai.reply(first.id, "Not yours", status="rework")
    again = await rig.json("reply", first.id, "And b", "--rework", "--as", alita.address)
    second = await result_of(alita, sent)

    assert again["task_id"] == second.task_id == sent.task_id and second.id != first.id
    assert "And b" in (shop.outside / f"prompt-{again['id']}-1").read_text()
    same = ("branch", "base", "model")
    assert [second.details[key] for key in same] == [first.details[key] for key in same]
    assert (second.details["commits"], second.details["changed"]) == (2, ["a.txt", "b.txt"])
    assert [wait.description for wait in (await alita.waits()).waits] == ["write a"]
    with pytest.raises(Refused, match="later result"):
        await alita.reply(first.id, "Stale", status="rework")

    await alita.reply(sent.task_id, "And c", status="rework")
    third = await result_of(alita, sent)
    assert third.summary.startswith("failed: it changed nothing") and third.details["branch"] in branches(shop.root)
    assert [row.id for row in (await alita.inbox()).messages] == [third.id]
    await alita.retry([sent.task_id])
    assert (await result_of(alita, sent)).details["commit"] == second.details["commit"]


async def test_land_moves_a_checked_out_branch_only_past_the_test_and_over_nobodys_edits(shop, alita, rig):
    shop.yard.set("allow", "shop", to={"from": ["alita"], "test": ["sh"], "worktree": True})
    edits = ("touch fire.txt", "touch water.txt", "echo a > shared.txt", "echo b > shared.txt", "exit 1")
    fire, water, one, two, failed = names = ("fire", "water", "one", "two", "failed")
    for name, edit in zip(names, edits, strict=True):
        await result_of(alita, await shop.send(edit, task_id=name))
    (shop.root / "shared.txt").write_text("unfinished\n")

    async def land(*arguments, code, by=alita.address):
        landed = await rig.json("land", *arguments, "--as", by, cwd=shop.root, code=code)
        return [(task.get("landed"), task["note"]) for task in landed["tasks"]]

    first, second, third, last = await land(failed, one, water, fire, code=4)
    assert first == ("main", "`sh check.sh` passed") and last == (None, "its status is failed")
    assert second[0] is None and "fire and water" in second[1]
    assert third[0] is None and "would be overwritten" in third[1]
    assert (shop.root / "shared.txt").read_text() == "unfinished\n" and shop.files("main") == {"fire.txt"}

    git(shop.root, "checkout", "--quiet", "shared.txt")
    assert [branch for branch, _ in await land(fire, one, code=0)] == ["main", "main"]
    assert "conflicts with 'main' in shared.txt" in (await land(two, code=4))[0][1]
    assert (await land(two, "--onto", "other", code=0, by="kai/desk"))[0][0] == "other"
    assert (shop.root / "shared.txt").read_text() == "a\n" and git(shop.root, "rev-parse", "main") in shop.tested()
    assert (len(branches(shop.root)), worktree_count(shop.root)) == (3, 0), "Only water keeps its own branch."
    assert (await shop.yard.host.tasks.find(alita.session.me, one)).landed == "main"
