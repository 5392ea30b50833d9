"""Workers that the node starts: on another host, or after other tasks."""

import json
import os
import shutil
from pathlib import Path

import pytest

from natsbus import Bus, NotFound, Refused, Unreachable
from natsbus.home import projects
from natsbus.runners.jobs import config, limits
from natsbus.runners.jobs.files import DispatchFiles
from tests.landing import Shop, result_of
from tests.repositories import branches, worktree_count
from tests.rig import PATIENCE, until
from tests.spawning import Workshop

pytestmark = pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed")


async def states(bus):
    return {worker.address: (worker.running, worker.waiting) for worker in await bus.workers()}


async def until_workers(bus, wanted):
    async def are_so():
        return await states(bus) == wanted

    await until(are_so)


async def test_a_worker_is_spawned_listed_and_dismissed_from_another_host_that_is_allowed(pair):
    mini = pair.mini
    shop = Workshop(mini)
    projects.register(mini.home, "shop", shop.project)
    lead = await pair.hub.bus("shop/lead")
    with pytest.raises(NotFound, match="Unknown host"):
        await lead.spawn("claude", "Work", host="maxi")
    with pytest.raises(Refused, match="dispatch allow shop --from shop@laptop"):
        await lead.spawn("claude", "Work", host="mini")

    await mini.cli("dispatch", "allow", "shop", "--from", "shop@laptop")
    config.put(mini.home, ("models", "echo"), lambda _: ["/bin/echo", "from the mini"])
    await mini.cli("dispatch", "start", env=shop.variables)
    with pytest.raises(Refused, match="test command"):
        await lead.spawn("claude", "Work", host="mini", test="git status")
    with pytest.raises(Refused, match="exists already"):
        await lead.spawn("claude", "Work", host="mini", name="twin", worktree="main")
    broken = await lead.spawn("claude", "Work", host="mini", name="broken")
    (event,) = (await lead.wait([broken.task_id], timeout=PATIENCE)).messages
    assert "never started" in event.summary and f"{broken.attach} (on mini)" in event.summary
    (need,) = [need for need in (await lead.attention()).items if need.notifies]  # Not the refusal that it was given.
    assert "never started" in need.title
    await lead.dismiss(broken.address)
    mini.configure(max_spawned=1)
    worker = await lead.spawn("claude", "Work", host="mini", model="opus", worktree=True)
    assert (worker.address, worker.running, worker.branch) == ("shop@mini/claude-1", True, "natsbus/claude-1")
    started = await shop.started("claude-1")
    assert started["folder"] == worker.worktree and "--model opus" in " ".join(started["arguments"])
    with pytest.raises(Refused, match="max_spawned is 1"):
        await lead.spawn("codex", "More", host="mini")

    job = await lead.send("shop@mini", "Say it", type="request", job={"model": "echo"})
    await lead.wait([job.task_id])
    assert "from the mini" in (await pair.hub.cli("dispatch", "log", job.task_id)).stdout
    assert DispatchFiles(pair.hub.home).logged_jobs() == []

    await pair.cut()
    assert await states(lead) == {worker.address: (True, False)}
    with pytest.raises(Unreachable, match="nothing was done"):
        await lead.dismiss(worker.address)
    await pair.mend()
    with pytest.raises(Refused, match="not allowed"):
        await (await pair.hub.bus("kai/desk")).dismiss(worker.address)
    dismissed = await lead.dismiss(worker.address)
    assert (dismissed.cancelled, dismissed.declined, dismissed.worktree_removed) == ([worker.task_id], [], True)
    assert await lead.workers() == [] and shop.windows() == [] and branches(shop.project) == ["main"]


async def test_a_worker_starts_when_the_earlier_task_is_done_and_a_retry_spawns_it_anew(rig, kai):
    shop = Workshop(rig)
    lead = await rig.bus("shop/lead")

    async def spawn(*arguments):
        command = ("spawn", "codex", "Go on", "--as", "shop/lead", "--json", *arguments)
        return json.loads((await rig.cli(*command, cwd=shop.project, env=shop.variables | {"KEY": "mine"})).stdout)

    first = await lead.send(str(kai.session.me), "Begin", type="request")
    later = await spawn("--after", first.task_id, "--worktree", "--model", "big")
    assert (later["waiting"], later["running"], shop.windows()) == (True, False, [])
    await kai.update_status(first.id, "failed")
    await until_workers(lead, {})

    retried = await rig.cli("retry", first.task_id, "--as", "shop/lead", "--json", env=shop.variables | {"KEY": "new"})
    again, second = json.loads(retried.stdout)["sent"]
    assert second["task_id"] == later["task_id"] and worktree_count(shop.project) == 0
    await kai.reply(again["id"], "Begun")
    await until_workers(lead, {second["to"]: (True, False)})
    started = await shop.started(second["to"].partition("/")[2])
    assert started["variables"]["KEY"] == "new" and "big" in started["arguments"]
    assert started["folder"] != str(shop.project) and worktree_count(shop.project) == 1
    async with Bus.connect(second["to"], home=rig.home.path) as worker:
        assert "Begun" in (await worker.read(second["id"])).summary


async def test_a_workers_review_waits_out_the_limits_of_its_reviewers(yard, rig, alita):
    shop = Shop(yard)
    workshop = Workshop(rig, "unused")
    yard.set("models", "spent", to=["sh", "-c", "exit 75"])
    yard.set("models", "late", to=["sh", "-c", f"test -e {rig.cwd}/paid || exit 75; echo APPROVE"])
    variables = workshop.variables | {"PATH": f"{workshop.programs}:{os.defpath}"}
    spawn = ("spawn", "codex", "Write a", "--as", alita.address, "--review", "spent,late")
    spawned = await rig.json(*spawn, cwd=shop.root, env=variables)
    Path(spawned["worktree"], "a.txt").write_text("a\n")
    async with Bus.connect(spawned["address"], home=rig.home.path) as worker:
        await worker.reply(spawned["id"], "Written")
    (stalled,) = (await alita.wait([spawned["task_id"]], timeout=PATIENCE)).waits
    assert (stalled.status, stalled.reason) == ("stalled", "limited")

    (rig.cwd / "paid").touch()
    assert list((await rig.json("dispatch", "model", "late", "--reset"))["limited"]) == []
    assert limits.standing(rig.home, ["spent"])

    async def has_gone_on():
        return (await alita.waits()).waits[0].status != "stalled"

    await until(has_gone_on)
    assert (await result_of(alita, stalled)).status == "done"


async def test_a_held_worker_starts_lands_and_is_dismissed_while_its_delegators_host_is_away(pair):
    mini = pair.mini
    shop = Workshop(mini)
    projects.register(mini.home, "shop", shop.project)
    await mini.cli("dispatch", "allow", "shop", "--from", "shop@laptop")
    await mini.cli("dispatch", "start", env=shop.variables)
    lead = await pair.hub.bus("shop/lead")
    kai = await mini.bus("kai/desk")
    first = await lead.send("kai@mini/desk", "Begin", type="request", allow_unknown=True)
    later = await lead.spawn("codex", "Go on", host="mini", after=first.task_id, onto="night")

    async def mini_knows_both():
        return (await kai.tasks()).count == 2

    await until(mini_knows_both)
    await pair.cut()
    await kai.reply(first.id, "Begun")
    Path((await shop.started("codex-1"))["folder"], "a.txt").write_text("a\n")
    async with Bus.connect("shop/codex-1", home=mini.home.path) as worker:
        await worker.reply(later.id, "Written")
    await until_workers(kai, {})
    assert branches(shop.project) == ["main", "night"] and worktree_count(shop.project) == 0
