"""A worker in repositories and terminals as users have them, and what it leaves behind."""

import json
import os
import shlex
import shutil
import signal
import sys
from pathlib import Path

import pytest

from natsbus import Refused
from natsbus.home import processes
from tests.parents import Parent
from tests.repositories import add_submodule, commit, git, repository
from tests.rig import NATSBUS, texts, until
from tests.spawning import Workshop

pytestmark = pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed")

LEAD = "kai/lead"


@pytest.fixture
def shop(rig, monkeypatch):
    workshop = Workshop(rig)
    for name in ("sh", "sleep", "setsid", "basename", "sed", "uname"):  # `git submodule` needs the last three.
        (workshop.programs / name).symlink_to(shutil.which(name))
    for name, value in workshop.variables.items():
        monkeypatch.setenv(name, value)
    return workshop


async def spawn(shop, *options, client="codex", cwd=None):
    worker = await shop.rig.json("spawn", client, "Do it", *options, "--as", LEAD, cwd=cwd or shop.project)
    await shop.started(worker["address"].partition("/")[2])
    return worker


async def dismiss(shop, worker, *options, cwd=None):
    return await shop.rig.json("dismiss", worker["address"], *options, "--as", LEAD, cwd=cwd)


async def test_a_file_in_a_submodule_keeps_the_worktree(shop):
    add_submodule(shop.project, "lib")
    git(shop.project, "submodule", "--quiet", "deinit", "--force", "lib")
    worker = await spawn(shop, "--worktree")
    Path(worker["worktree"], "lib/fix.py").write_text("work")
    assert (await dismiss(shop, worker))["kept_because"] == "it has uncommitted work in 'lib/fix.py'"


async def test_a_worktree_is_followed_when_its_project_is_renamed_and_is_never_just_forgotten(shop):
    near, far, lost = [await spawn(shop, "--worktree") for _ in range(3)]
    for worker in (near, far):
        Path(worker["worktree"], "draft.py").write_text("work")
    renamed = shop.project.rename(shop.project.with_name("store"))
    kept = await dismiss(shop, near)
    assert (kept["worktree"], kept["worktree_removed"]) == (str(renamed / ".natsbus/worktrees/codex-1"), False)
    assert "draft.py" in kept["kept_because"]
    commit(Path(kept["worktree"]), "draft.py")
    assert (await dismiss(shop, near))["commits"] == 1

    (shop.rig.cwd / "archive").mkdir()
    moved = renamed.rename(shop.rig.cwd / "archive/store")
    repository(shop.project)  # Another repository takes the old place.
    assert "may have been moved" in (await dismiss(shop, far))["kept_because"]
    assert "draft.py" in (await dismiss(shop, far, cwd=moved))["kept_because"]
    assert not (await dismiss(shop, lost, "--leave-worktree"))["worktree_removed"]
    assert [one["address"] for one in (await shop.rig.json("workers"))["workers"]] == [far["address"]]


async def test_what_is_said_of_a_worktree_is_what_git_says(shop):
    (shop.project / ".git/info/exclude").write_text("node_modules/\n")
    worker = await spawn(shop, "--worktree")
    root = Path(worker["worktree"])
    git(root, "checkout", "--quiet", "-b", "fix/login")
    commit(root, "login.py")
    (root / "node_modules").mkdir()
    (root / "node_modules/patched.js").touch()
    assert (await shop.rig.json("workers"))["workers"][0]["branch"] == "fix/login"
    said = (await shop.rig.cli("dismiss", worker["address"], "--as", LEAD)).stdout
    assert "kept the branch fix/login, with 1 new commit" in said and "deleted with it: node_modules" in said


async def test_the_users_git_settings_hold_and_git_clean_uncovers_no_worktree(shop, scratch_home):
    (scratch_home / ".gitconfig").write_text("[safe]\nbareRepository = explicit\n")
    git(shop.project, "config", "core.hooksPath", "tools")
    (shop.project / "tools").mkdir()
    commit(shop.project, "tools/post-checkout", f"#!/bin/sh\n: > {shop.rig.cwd}/hook-ran\n")
    (shop.project / "tools/post-checkout").chmod(0o755)
    git(shop.project, "commit", "--quiet", "--all", "--message", "Make it run")
    worker = await spawn(shop, "--worktree")
    assert (shop.rig.cwd / "hook-ran").exists()
    git(shop.project, "clean", "-fdx")
    assert git(shop.project, "status", "--porcelain") == ""
    assert (await dismiss(shop, worker))["worktree_removed"] and not (shop.project / ".natsbus").exists()


@pytest.mark.parametrize("bare", ["{}.git", "{}/.bare"])
async def test_the_worktrees_of_a_bare_repository_are_sessions_of_one_agent(shop, bare):
    found = []
    for project in ("blog", "wiki"):
        shared = shop.rig.cwd / bare.format(project)
        git(shop.project, "clone", "--quiet", "--bare", ".", shared)
        for name in ("main", "fix"):
            checkout = shop.rig.cwd / project / name
            git(shared, "worktree", "add", "--quiet", checkout)
            found.append((await shop.rig.json("whoami", cwd=checkout))["address"])
    assert found == ["blog/main", "blog/fix", "wiki/main", "wiki/fix"]
    assert (await dismiss(shop, await spawn(shop, "--worktree", cwd=checkout)))["worktree_removed"]


async def test_a_new_worker_inherits_no_mail_and_no_wait(shop, alita):
    first = await spawn(shop, client="claude")
    earlier = await shop.rig.bus(first["address"])
    await earlier.send(alita.address, "Help me", type="request")
    await dismiss(shop, first)
    await alita.send(first["address"], "For the first one")
    second = await shop.rig.bus((await spawn(shop, client="claude"))["address"])
    assert (await texts(second), (await second.waits()).waits) == (["Do it"], [])
    with pytest.raises(Refused, match="open mail or waits"):
        await earlier.spawn("claude", "Do it", name="claude-1")


async def test_what_a_crashed_worker_left_running_ends_and_a_strangers_process_keeps_the_worktree(shop):
    worker = await spawn(shop, "--worktree")
    pids = shop.rig.cwd / "pids"
    server = shlex.join(["sh", "-c", f"trap '' HUP; echo $$ >> {pids}; exec sleep 600"])
    shop.tmux("send-keys", "-t", "natsbus:codex-1", f"{server} & setsid {server} &", "Enter")
    await until(lambda: pids.exists() and len(pids.read_text().split()) == 2)
    left = [processes.find(int(pid)) for pid in pids.read_text().split()]
    stranger = await shop.rig.spawn("600", program=["sleep"], cwd=worker["worktree"])
    client = (await shop.started("codex-1"))["pid"]
    os.kill(client, signal.SIGKILL)
    await until(lambda: not processes.find(client))

    assert (await dismiss(shop, worker))["kept_because"] == f"the process {stranger.pid} (sleep) works in it"
    assert not any(map(processes.runs, left)) and stranger.returncode is None
    stranger.kill()
    await stranger.wait()
    assert (await dismiss(shop, worker))["worktree_removed"]


async def test_a_client_that_a_worker_starts_is_a_session_of_its_own(shop):
    await spawn(shop)
    variables = (await shop.started("codex-1"))["variables"]
    variables.pop("NATSBUS_WORKER")  # So it is when the worker uses the hooks that `setup` wrote.
    nested = await Parent.start(shop.rig, "claude", shop.project, **variables)
    assert await nested.greeted_as() == "kai/codex-1-b"
    await nested.start_server()
    assert await nested.served_as() == (await nested.shell("whoami", "--json"))["address"] == "kai/codex-1-b"
    assert await nested.hook("stop") == ""
    await nested.hook("session-end", reason="other")
    assert (await shop.rig.json("waits", "--as", LEAD))["waits"][0]["status"] == "sent"


async def test_a_client_in_the_shell_of_its_own_kind_does_not_take_the_address_that_it_inherits(rig):
    outer = await Parent.start(rig, "claude", rig.cwd, AB_AGENT="kai", AB_SESSION_SLUG="desk")
    assert await outer.greeted_as() == "kai/desk"
    hook = [*NATSBUS, "hook", "session-start"]
    inner = f"import os, subprocess; os.environ['CLAUDE_PID'] = str(os.getpid()); subprocess.run({hook!r})"
    command = shlex.join([sys.executable, "-c", inner])
    output, _ = await outer._ask(shell=command, input=json.dumps({"session_id": "inner"}), cwd=".", variables={})
    assert "you are kai/desk-b" in output
    assert await outer.greeted_as("compact") == "kai/desk"


async def test_whatever_tmux_does_with_unattached_sessions_spawned_means_running(shop, scratch_home):
    (scratch_home / ".tmux.conf").write_text("set -g destroy-unattached on\n")
    worker = await spawn(shop)
    assert (await shop.rig.json("workers"))["workers"][0]["running"]
    await dismiss(shop, worker)

    await until(lambda: not shop.tmux("display-message", "-p", "#{pid}"))
    (scratch_home / ".tmux.conf").write_text("set -s exit-unattached on\n")
    refused = await shop.rig.cli("spawn", "codex", "Do it", "--as", LEAD, cwd=shop.project, code=1)
    assert "exit-unattached" in refused.stderr and (await shop.rig.json("workers"))["workers"] == []
