"""`spawn` and `dismiss` in the real clients."""

import asyncio
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from real_clients.bus import SHOP, shows
from real_clients.desk import SCRIPT
from real_clients.makes import MAKES
from real_clients.terminal import id_in
from tests.repositories import branches, commit, git, repository, worktree_count
from tests.rig import session_of, until

GREETING = "natsbus: you are"


async def spawn(desk, name, *arguments, folder=None):
    """Spawn a worker as a script does, from outside tmux."""
    worker, variables = await desk.expect_worker(name)
    variables |= desk.spawning_variables()
    words = ["spawn", name, "Port the export", *arguments]
    spawned = await desk.rig.json(*words, program=[SCRIPT], cwd=folder or desk.folder, env=variables)
    worker.follow(spawned)
    return worker, spawned


async def reads_its_task(worker, summary):
    await worker.hears()
    told = worker.request.text
    assert (told.count(GREETING), told.count(summary)) == (1, 1)
    return id_in(told, summary)


@pytest.mark.long
async def test_a_lead_spawns_two_workers_in_worktrees_waits_for_both_and_dismisses_them(desk, alita, monkeypatch):
    commit(desk.folder, "README.md")
    git(desk.folder, "config", "user.name", "Kai")
    git(desk.folder, "config", "user.email", "kai@example.org")
    for variable, value in desk.spawning_variables().items():
        monkeypatch.setenv(variable, value)
    await desk.natsbus("setup", "claude")
    lead = await desk.start("claude")
    await shows(alita, SHOP, woken_by="hook")
    await lead.stays_idle()
    await lead.prompt("Have two workers port the export")

    async def lead_runs(*words):
        return await lead.takes(lead.make.shell(shlex.join(map(str, words))))

    workers = {}
    for name in ("claude", "codex"):
        worker, variables = await desk.expect_worker(name)
        own_model = [f"{variable}={value}" for variable, value in variables.items() if variable.endswith("URL")]
        words = ["spawn", name, f"Port the {name} half", "--worktree", f"port/{name}", "--json"]
        heard = await lead_runs("env", *own_model, SCRIPT, *words)
        spawned = json.loads(re.search(r'\{"address".*\}', heard)[0])
        worker.follow(spawned)
        workers[worker] = spawned

    tasks = [spawned["task_id"] for spawned in workers.values()]
    for worker in workers:
        if worker.make.name == "codex":
            await worker.accept_dialogs()
    read = [await reads_its_task(worker, f"Port the {worker.make.name} half") for worker in workers]
    lead.answers(lead.make.call("bus_inbox", {"tasks": tasks, "wait_sec": 110}))
    for worker, task in zip(workers, read, strict=True):
        name = worker.make.name
        await shows(alita, workers[worker]["address"], client=name, branch=f"port/{name}", activity="working")
        work = f"echo ported > {name}.txt && git add {name}.txt && git commit -m Port"
        await worker.takes(worker.make.shell(work, asks=True))
        assert lead.requests.empty()
        await worker.calls("bus_reply", message_id=task, summary=f"The {name} half is ported")
        worker.ends_turn()

    results = await lead.hears()
    assert all(text in results for text in ('"outcome":"done"', "claude half is ported", "codex half is ported"))
    for spawned in workers.values():
        assert "removed the worktree" in await lead_runs(SCRIPT, "dismiss", spawned["address"])
    for name in ("claude", "codex"):
        assert git(desk.folder, "diff", "--name-only", "HEAD", f"port/{name}") == f"{name}.txt"
    assert worktree_count(desk.folder) == 0
    assert len((await desk.tmux("list-windows", "-a")).splitlines()) == 1
    assert sorted(session.address for session in (await alita.status("shop")).sessions) == [SHOP]


@pytest.mark.parametrize("setup", ["none", "global", "project"])
@pytest.mark.parametrize("name", MAKES)
async def test_a_worker_has_the_bus_is_woken_and_still_asks_for_permission(desk, name, setup):
    commit(desk.folder, "README.md")
    if setup == "global":
        await desk.natsbus("setup", name, "--global")
    elif setup == "project":  # The worktree then has the project's own hooks and server too.
        await desk.natsbus("setup", name)
        git(desk.folder, "add", "--all")
        git(desk.folder, "commit", "--message", "Set natsbus up")
    lead = await desk.rig.bus(SHOP)
    worker, spawned = await spawn(desk, name, "--worktree")
    address = spawned["address"]
    if name == "codex":
        await worker.accept_dialogs()

    task = await reads_its_task(worker, "Port the export")
    await worker.calls("bus_reply", message_id=task, message_type="question", summary="Which format?")
    worker.ends_turn()
    await shows(lead, address, activity="idle", woken_by=worker.make.route)
    await worker.stays_idle(2)
    # On a busy machine, OpenCode takes so long to start that there is a stall too.
    (question,) = [row for row in (await lead.inbox()).messages if row.type == "question"]
    assert question.reply_to == address
    await lead.reply(question.id, "Use CSV")
    assert (await worker.hears()).count("Use CSV") == 1
    await worker.calls("bus_reply", message_id=task, summary="Ported")
    worker.answers(worker.make.shell("touch made", asks=True))
    await worker.shows(worker.make.asking)
    await shows(lead, address, activity="blocked")

    dismissed = await lead.dismiss(address)
    if (name, setup) == ("opencode", "project"):  # OpenCode writes into the project's own folder when it starts.
        assert dismissed.kept_because == "it has files that git ignores: '.opencode/.gitignore'"
        shutil.rmtree(spawned["worktree"])
        dismissed = await lead.dismiss(address)
    assert (dismissed.worktree_removed, dismissed.kept_because, dismissed.cancelled) == (True, None, [])
    assert (len(branches(desk.folder)), git(desk.folder, "status", "--porcelain")) == (1, "")
    assert not Path(spawned["worktree"]).exists()
    await asyncio.sleep(3)  # Nothing that it has left behind brings it back.
    assert await session_of(lead, address) is None


async def test_codex_asks_about_a_workers_hooks_only_once(desk):
    commit(desk.folder, "README.md")
    first, spawned = await spawn(desk, "codex", "--worktree")
    await first.accept_dialogs()
    await reads_its_task(first, "Port the export")
    await desk.natsbus("dismiss", spawned["address"])
    first.has_quit = True
    second, _ = await spawn(desk, "codex", "--name", "another")
    await reads_its_task(second, "Port the export")


@pytest.mark.parametrize("name", ["claude", "codex", "gemini"])
async def test_a_worker_at_the_dialog_of_trust_stalls_its_task_until_that_is_answered(desk, name):
    stranger = repository(desk.root / "stranger")
    lead = await desk.rig.bus("stranger/stranger")
    worker, spawned = await spawn(desk, name, "--worktree", folder=stranger)

    async def stall():
        return (await lead.wait([spawned["task_id"]], timeout=5)).messages

    (notice,) = await until(stall)
    assert (notice.status, notice.reason) == ("stalled", "blocked")
    assert "first-run dialog" in notice.summary
    assert "trust" in (await worker.screen()).lower()

    while not worker.requests.empty():  # Gemini CLI calls its model behind the dialog, and again after its restart.
        await worker.hears()
    await worker.press(*worker.make.trusting)
    await worker.accept_dialogs()
    await reads_its_task(worker, "Port the export")
    (wait,) = (await lead.waits()).waits
    assert wait.status == "in_progress"

    await worker.kill()

    async def has_stalled_again():
        (wait,) = (await lead.waits()).waits
        return wait.reason == "gone"

    await until(has_stalled_again)
    assert (await lead.dismiss(spawned["address"])).worktree_removed


@pytest.mark.parametrize(
    ("name", "model"), [("claude", "haiku"), ("codex", "gpt-5.4"), ("gemini", "gemini-2.5-flash"), ("opencode", "")]
)
async def test_the_node_starts_a_worker_with_its_model_when_the_earlier_task_is_done(desk, alita, name, model):
    lead = await desk.rig.bus(SHOP)
    first = await lead.send(alita.address, "Begin", type="request")
    worker, variables = await desk.expect_worker(name)
    words = ["spawn", name, "Port the export", "--after", first.task_id, "--model", model or "scripted/model"]
    await desk.rig.json(*words, program=[SCRIPT], cwd=desk.folder, env=variables | desk.spawning_variables())
    await alita.reply(first.id, "The columns are fixed.")

    async def started():
        return next((one for one in await lead.workers() if one.running), None)

    worker.follow((await until(started)).model_dump())
    if name == "codex":
        await worker.accept_dialogs()
    await worker.hears()
    assert "The columns are fixed." in worker.request.text
    assert model in worker.request.body.get("model", model) and (name != "gemini" or model in await worker.screen())
