"""The steps that follow the `done` of an ordinary session and of a worker."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from natsbus import Bus, Refused
from natsbus.home import workspaces
from tests.landing import Shop, reaches, result_of
from tests.repositories import branches, commit, git, worktree_count
from tests.rig import kill_unnoticed, session_of, until
from tests.spawning import Workshop
from tests.yard import Yard


async def comes_back(executor):
    async def notices():
        return [row for row in (await executor.inbox()).messages if row.type == "chat"]

    (row,) = await until(notices)
    return await executor.read(row.id)


async def test_no_way_of_saying_done_gets_a_session_past_its_test(yard, rig, alita, kai):
    shop = Shop(yard)
    desk = await rig.bus(f"shop/{workspaces.slug_of(rig.home, 'shop', shop.root, names_agent=False)}")
    (shop.root / "a.txt").write_text("broken")
    sent = await alita.send(desk.address, "Mend a.txt", test="sh check.sh")

    with pytest.raises(Refused, match="has passed its checks"):
        await kai.send(alita.address, "Done", type="response", task_id=sent.task_id)
    with pytest.raises(Refused, match="is open, with test 'sh check"):
        await alita.send(kai.address, "You mend it", type="request", task_id=sent.task_id)
    await rig.publish("bus.alita.work-hub", json.dumps({"type": "response", "task_id": sent.task_id}).encode())
    (stray,) = (await alita.inbox()).messages
    assert stray.type == "info" and (await alita.close(stray.id, task_id=sent.task_id)).wait == "open"

    await desk.reply(sent.id, "Done")
    assert "./a.txt" in (await comes_back(desk)).summary
    assert (await desk.close(sent.id)).result_id is None
    await comes_back(desk)
    await desk.update_status(sent.id, "done")
    result = await result_of(alita, sent)
    assert result.summary.startswith("failed: `sh check.sh` still fails after 3 attempts") and len(shop.tested()) == 3
    with pytest.raises(Refused, match="rework"):
        await alita.close(result.id, outcome="rearm")

    # The work is checked although the node dies, and the executor need not stay for that.
    sent = await alita.send("shop", "Mend it now", type="brief", test="sh check.sh")
    await desk.reply(sent.id, "Done")
    back = await comes_back(desk)
    (shop.root / "a.txt").write_text("whole")
    hold = shop.outside / "hold-a.txt"
    hold.touch()
    kept = await desk.reply(back.id, "Mended", details={"lines": 1, "landed": "night"})
    assert (kept.status, kept.id) == ("in_progress", sent.id)
    await reaches(alita, sent, "test")
    assert "block" not in (await rig.cli("hook", "stop", "--as", desk.address, stdin=b"{}")).stdout
    await until(lambda: len(shop.tested()) == 5)
    await kill_unnoticed(rig.files.node)
    hold.unlink()
    await rig.up()
    result = await result_of(alita, sent)
    assert result.summary == "done: verified, `sh check.sh` passed on attempt 2 of 3.\n\nMended"
    assert result.details == {"lines": 1, "status": "done", "verified": True, "attempts": 2}

    await alita.reply(result.id, "Once more", status="rework")
    (again,) = [row for row in (await desk.inbox()).messages if row.task_id == sent.task_id]
    assert (await desk.read(again.id)).summary.endswith("Once more")
    await desk.reply(again.id, "Mended again")
    assert (await result_of(alita, sent)).summary.endswith("Mended again") and len(shop.tested()) == 7
    await until(lambda: not [path for path in (rig.home.path / "runs").rglob("*") if path.is_file()])


@pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed")
async def test_a_worker_goes_through_test_review_and_landing_and_is_dismissed(yard, rig, alita):
    shop = Shop(yard)
    workshop = Workshop(rig, "unused")
    variables = workshop.variables | {"PATH": f"{workshop.programs}:{os.defpath}"}
    code = ("--test", "sh check.sh", "--review", "critic", "--onto", "night")
    spawn = ("spawn", "codex", "Write a", "--as", alita.address, *code)
    assert "is checked out" in (await rig.cli(*spawn[:-1], "main", cwd=shop.root, env=variables, code=1)).stderr
    spawned = await rig.json(*spawn, cwd=shop.root, env=variables)
    sent = (await alita.waits()).waits[0]
    root = Path(spawned["worktree"])
    git(shop.root, "switch", "--quiet", "--create", "night")
    commit(shop.root, "shared.txt", "theirs\n")
    git(shop.root, "switch", "--quiet", "main")

    async with Bus.connect(spawned["address"], home=rig.home.path) as worker:
        for text, answer in (("broken", "./shared.txt"), ("sloppy", "Be neat."), ("mine", "Resolve 'shared.txt'")):
            (root / "shared.txt").write_text(f"{text}\n")
            await worker.reply(spawned["id"], "Written")
            assert answer in (await comes_back(worker)).summary
        assert "<<<<<<<" in (root / "shared.txt").read_text()
        assert "Write a" in (shop.outside / "review-prompt").read_text()

        # What it edits after its result is no part of the work.
        hold = shop.outside / "hold-shared.txt"
        hold.touch()
        runs = len(shop.tested())
        (root / "shared.txt").write_text("both\n")
        await worker.reply(spawned["id"], "Resolved")
        await until(lambda: len(shop.tested()) > runs)
        (root / "shared.txt").write_text("broken\n")
        hold.unlink()

    result = await result_of(alita, sent)
    verdict, remark, own_words = result.summary.split("\n\n")
    assert verdict.endswith("It has landed on night. It changes 1 file: shared.txt.") and own_words == "Resolved"
    assert git(shop.root, "show", f"{re.search('[0-9a-f]{40}', remark)[0]}:shared.txt") == "broken"
    assert result.details["commit"] == git(shop.root, "rev-parse", "night") == shop.tested()[-1]
    assert git(shop.root, "show", "night:shared.txt") == "both" and branches(shop.root) == ["main", "night"]

    async def is_dismissed():
        return not await alita.workers()

    await until(is_dismissed)
    assert worktree_count(shop.root) == 0 and workshop.windows() == [] and shop.is_untouched()

    again = await rig.json("reply", result.id, "More", "--rework", "--as", alita.address, env=variables)
    (successor,) = await alita.workers()
    assert (again["to"], again["task_id"]) == (successor.address, sent.task_id)
    assert Path(successor.worktree, "shared.txt").read_text() == "both\n"
    with pytest.raises(Refused, match="need a worktree"):
        await alita.reply(sent.task_id, "Yours", hand_to="shop/desk")

    # A test that is running keeps no worktree from going with its worker.
    hold.touch()
    runs = len(shop.tested())
    Path(successor.worktree, "more.txt").touch()
    Path(successor.worktree, "left-by-the-test").touch()
    async with Bus.connect(successor.address, home=rig.home.path) as worker:
        await worker.reply(again["id"], "More")
    await until(lambda: len(shop.tested()) > runs)
    dismissed = await rig.json("dismiss", successor.address, "--as", alita.address, env=variables)
    assert (dismissed["worktree_removed"], dismissed["commits"]) == (True, 1)


@pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed")
async def test_the_projects_test_holds_for_a_worker_whose_tasks_are_judged_one_by_one(yard, rig, alita, kai):
    shop = Shop(yard)
    with rig.home.config_file.open("a") as settings:
        settings.write('\n[projects.alita]\ntest = "sh check.sh"\n')
    workshop = Workshop(rig, "unused")
    variables = workshop.variables | {"PATH": f"{workshop.programs}:{os.defpath}"}
    spawned = await rig.json(
        "spawn", "codex", "Write a", "--worktree", "--as", alita.address, cwd=shop.root, env=variables
    )
    root = Path(spawned["worktree"])
    worker = await rig.bus(spawned["address"])
    (first,) = (await alita.waits()).waits

    await worker.read(spawned["id"])
    with pytest.raises(Refused, match="has passed its checks"):
        await kai.send(alita.address, "Done", type="response", task_id=first.task_id)
    (root / "a.txt").touch()
    await worker.reply(spawned["id"], "Written")
    assert (await result_of(alita, first)).details["verified"]

    async def next_result(file="", status="done", **options):
        sent = await alita.send(worker.address, "More", **options)
        if file:
            (root / file).write_text("broken")
        await worker.reply(sent.id, "So far", status=status)
        return await result_of(alita, sent)

    assert (await next_result(type="bug")).summary.startswith("failed: it changed nothing")
    assert (await next_result(type="request")).summary.startswith("done: unverified, since it changed nothing")
    untested = await next_result("b.txt", type="request", no_test=True)
    assert (untested.status, untested.details["verified"], len(shop.tested())) == ("done", False, 2)
    given_up = await next_result("c.txt", "failed", type="request")
    assert given_up.summary.startswith("failed: So far") and given_up.details["commit"] == git(
        root, "rev-parse", "HEAD"
    )
    assert "c.txt" in given_up.details["changed"]

    landed = await rig.json("land", first.task_id, "--onto", "night", "--as", alita.address, cwd=shop.root)
    assert landed["outcome"] == "done" and shop.files("night") == {"a.txt"}
    assert await alita.workers() == [] and spawned["branch"] in branches(shop.root), "Its branch has more work."


async def test_the_executors_host_lands_while_the_delegators_is_away(pair):
    yard = Yard(pair.mini, await pair.mini.bus("alita/unused"))
    pair.mini.stack.push_async_callback(yard.stop)
    shop = Shop(yard)
    yard.set("allow", "shop", to={"from": ["alita@laptop"], "test": ["sh"]})
    yard.set("models", "sonnet", to=["sh", "-c", "touch $NATSBUS_JOB.txt a.txt"])
    await yard.start()
    desk = await pair.mini.bus("shop/desk")
    lead = await pair.hub.bus("alita/lead")
    code = {"type": "request", "test": "sh check.sh", "review": "critic", "onto": "night", "job": {"model": "sonnet"}}
    hold = shop.outside / "hold-a.txt"
    hold.touch()

    async def knows_the_shop():
        return await session_of(lead, desk.address)

    await until(knows_the_shop)
    sent = await lead.send("shop@mini", "Write a", **code)
    await reaches(lead, sent, "test")
    with pytest.raises(Refused, match="open tasks on mini"):
        await lead.send("shop@laptop", "Write b", allow_unknown=True, **code)
    with pytest.raises(Refused, match="need a worktree"):
        await lead.send(desk.address, "Write b", review="critic")
    forbidden = await lead.send(desk.address, "Write c", test="touch ran")

    async def has_arrived():
        return [row for row in (await desk.inbox()).messages if row.id == forbidden.id]

    await until(has_arrived)
    await pair.cut()
    hold.unlink()
    await desk.reply(forbidden.id, "Done")
    await until(lambda: branches(shop.root) == ["main", "night"])
    await pair.mend()
    assert (await result_of(lead, sent)).details["landed"] == "night"
    assert "'touch ran' is not allowed" in (await result_of(lead, forbidden)).summary
