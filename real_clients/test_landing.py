"""A spawned worker's way through test, review and landing, in the real clients. It never runs git itself."""

from pathlib import Path

import pytest

from real_clients.bus import SHOP, shows
from real_clients.test_workers import reads_its_task, spawn
from tests.repositories import branches, commit, git, worktree_count
from tests.rig import PATIENCE, until

REVIEWER = "if grep -q '^+sloppy'; then echo Be neat.; echo CHANGES; else echo APPROVE; fi"


@pytest.mark.parametrize("name", ["claude", "codex"])
async def test_a_worker_is_woken_by_each_step_that_sends_its_work_back_and_lands_it(desk, name):
    # The test takes a while, so that the worker's turn has ended when its work comes back.
    commit(desk.folder, "check.sh", "sleep 3; ! grep broken export.txt\n")
    commit(desk.folder, "export.txt", "old\n")
    await desk.natsbus("dispatch", "model", "critic", "--", "sh", "-c", REVIEWER)
    lead = await desk.rig.bus(SHOP)
    worker, spawned = await spawn(desk, name, "--test", "sh check.sh", "--review", "critic", "--onto", "night")
    file = Path(spawned["worktree"], "export.txt")
    own_branch = git(desk.folder, "branch", "--show-current")
    git(desk.folder, "switch", "--quiet", "--create", "night")
    commit(desk.folder, "export.txt", "theirs\n")
    git(desk.folder, "switch", "--quiet", own_branch)
    if name == "codex":
        await worker.accept_dialogs()
    task = await reads_its_task(worker, "Port the export")

    async def delivers(text):
        await worker.takes(worker.make.shell(f"echo {text} > export.txt"))
        assert file.read_text() == f"{text}\n"
        assert "stays open" in await worker.calls("bus_reply", message_id=task, summary="Ported")
        worker.ends_turn()

    for text, reason in (("broken", "exited with 1"), ("sloppy", "Be neat."), ("neat", "Resolve 'export.txt'")):
        await delivers(text)
        await shows(lead, spawned["address"], activity="idle")
        assert reason in await worker.hears()
    assert "<<<<<<<" in file.read_text()
    await delivers("both")

    waited = await lead.wait([spawned["task_id"]], timeout=PATIENCE)
    result = await lead.read(waited.messages[-1].id)
    assert (waited.outcome, result.details["landed"], result.details["verified"]) == ("done", "night", True)
    assert git(desk.folder, "show", "night:export.txt") == "both"

    async def is_dismissed():
        return not await lead.workers()

    await until(is_dismissed)
    assert (sorted(branches(desk.folder)), worktree_count(desk.folder)) == (sorted([own_branch, "night"]), 0)
    assert worker.requests.empty()
