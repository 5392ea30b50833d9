"""The test, the review and the landing of jobs, with real processes."""

import shlex

import pytest

from natsbus import Refused
from tests.landing import Shop, reaches, result_of
from tests.repositories import branches, git, worktree_count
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
    resolve = "grep -q '^<<<<<<<' shared.txt && echo both > shared.txt"
    one, two = [await shop.send(f"{together}; echo {word} > shared.txt", "true", resolve, **code) for word in "ab"]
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
    for to, options, reason in (
        ("shop", {"onto": "main"}, "is checked out"),
        ("shop", {"onto": "theirs", "by_tool": True}, "new branch or one that natsbus made"),
        ("shop", {"onto": "theirs/sub"}, "beside 'theirs'"),
        ("shop", {"onto": "--force"}, "not a valid name"),
        ("shop", {"onto": ""}, "onto is empty"),
        ("shop", {"review": "critik"}, "Did you mean critic"),
        ("shop", {"test": "sh", "no_test": True}, "contradict"),
        ("shop", {"onto": "night", "kind": "notice"}, "Only a task"),
        ("shop", {"onto": "night", "job": {"dispatch": False}}, "must be a job"),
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
