"""`spawn` and `dismiss`, in a real tmux on a private socket, with stand-ins for the clients."""

import asyncio
import json
import os
import shlex
import shutil
import signal
import sys
import tomllib
from pathlib import Path

import pytest
import typer

from natsbus import Bus, NotFound, Refused
from natsbus.cli.main import build
from natsbus.home import processes
from tests.repositories import branches, commit, git, worktree_count
from tests.rig import finished, session_of, until
from tests.spawning import Workshop

pytestmark = pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed")

LEAD = "kai/lead"


@pytest.fixture
def shop(cold, monkeypatch):
    workshop = Workshop(cold, "-my 'shop' #{pane_id} $(x);")
    for name, value in workshop.variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(workshop.project)
    return workshop


async def wait_of(lead, worker):
    waits = (await lead.waits(include_closed=True)).waits
    return next(wait for wait in waits if wait.task_id == worker.task_id)


async def has_status(lead, worker, status, reason=None):
    async def matches():
        wait = await wait_of(lead, worker)
        return (wait.status, wait.reason) == (status, reason)

    await until(matches)


async def is_working(lead, address):
    async def works():
        session = await session_of(lead, address)
        return session and session.activity == "working"

    await until(works)


def nothing_is_left(shop):
    assert (branches(shop.project), worktree_count(shop.project), shop.windows()) == (["main"], 0, [])
    assert sorted(path.name for path in shop.project.iterdir()) == [".git", "README.md"]
    assert list(shop.rig.home.node_dir.glob("workers/*")) == []


async def test_a_worker_gets_its_task_as_mail_and_its_work_outlasts_it(shop, rig, alita):
    lead = await rig.bus(LEAD)
    shop.tmux("new-session", "-d", "-s", "mine", "-n", "own", "/bin/cat", "-", CLAUDECODE="1", THE_SERVERS="secret")
    inside = {"TMUX": f"{shop.socket},1,0", "TMUX_PANE": "%0", "CLAUDE_CODE_MESSAGING_TOKEN": "x", "API_KEY": "mine"}
    text = "- Fix it; touch owned `id` #{session_name}\n\x03"
    branch = "it's;#(x);"
    words = ["claude", "--name=-Fix API;", "--worktree", branch, text, "--as", LEAD]
    spawned = await rig.json("spawn", *words, cwd=shop.project, env=inside)
    address = spawned["address"]
    root = Path(spawned["worktree"])
    assert (address, spawned["branch"], spawned["attach"]) == ("kai/fix-api", branch, "tmux select-window -t @1")
    assert shop.tmux("list-windows", "-F", "#{window_name}#{window_active}").split() == ["own1", "fix-api0"]

    start = await shop.started("fix-api")
    variables = start["variables"]
    assert (start["folder"], variables["API_KEY"], variables["TMUX_PANE"]) == (str(root), "mine", "%1")
    assert not variables.keys() & {"THE_SERVERS", "CLAUDECODE", "CLAUDE_CODE_MESSAGING_TOKEN"}
    assert [word for word in start["arguments"] if word.startswith("-")] == ["--mcp-config", "--settings"]
    settings = Path(start["arguments"][3]).read_text()
    assert json.loads(settings)["permissions"] == {"allow": ["mcp__natsbus__*"]}
    assert "owned" not in json.dumps(start) + settings
    assert "fix-api" not in settings, "A hook's command passes through a shell."
    assert git(shop.project, "status", "--porcelain") == git(root, "status", "--porcelain", "--ignored") == ""

    await is_working(lead, address)
    assert (await session_of(lead, address)).branch == branch
    hook_of_setup = await rig.cli("hook", "session-start", env=variables)
    assert hook_of_setup.stdout == ""
    async with Bus.connect(address, home=rig.home.path) as worker:
        assert (await worker.read(spawned["id"])).summary == text
        await worker.reply(spawned["id"], "Fixed")

    # The tmux route opens only now. With the task still unread, it would give its line and end.
    program = shlex.join([sys.executable, "-I", "-m", "natsbus"])  # A warm start has other ancestors.
    shop.tmux("send-keys", "-t", "%1", f"echo {{}} | {program} hook interrupt --tmux --worker", "Enter")
    shop.tmux("send-keys", "-t", "%1", f"{program} dismiss {address}", "Enter")
    await until(lambda: "cannot dismiss itself" in shop.tmux("capture-pane", "-p", "-J", "-t", "%1"))

    async def is_woken_by_tmux():
        return (await session_of(lead, address)).woken_by == "tmux"

    await until(is_woken_by_tmux)
    shop.tmux("copy-mode", "-t", "%1")  # At the next mail, the node would type into the stand-in's shell.

    mine = await lead.send(address, "And the docs", type="request")
    hers = await alita.send(address, "And mine", type="request")
    commit(root, "fix.py")
    (root / "notes.txt").touch()
    kept = await rig.json("dismiss", address, "--as", LEAD)
    assert (kept["cancelled"], kept["declined"]) == ([mine.task_id], [hers.task_id])
    assert (kept["worktree_removed"], kept["kept_because"]) == (False, "it has uncommitted work in 'notes.txt'")
    assert (processes.find(start["pid"]), shop.windows(), await session_of(lead, address)) == (None, ["own"], None)
    assert (await lead.wait([spawned["task_id"]])).outcome == "done"
    await has_status(alita, hers, "declined")
    assert [(one.address, one.running) for one in await lead.workers()] == [(address, False)]

    commit(root, "notes.txt")
    removed = await lead.dismiss(address)
    assert (removed.worktree_removed, removed.branch, removed.commits) == (True, branch, 2)
    assert (branches(shop.project), await lead.workers()) == ([branch, "main"], [])
    assert not (shop.project / ".natsbus").exists()


async def test_a_refusal_leaves_nothing_and_racing_spawns_keep_to_the_limit(shop, cold, monkeypatch):
    cold.configure(max_spawned=2)
    rig = await cold.up()
    lead = await rig.bus(LEAD)
    await rig.bus("kai/by-hand")

    async def refused(why, client="codex", text="Do it", **options):
        with pytest.raises(Refused, match=why):
            await lead.spawn(client, text, **{"worktree": True} | options)
        nothing_is_left(shop)

    await refused("not a valid client", "vim")
    await refused("is taken", name="by-hand")
    await refused("not a valid session name", name="#;")
    await refused("not a valid name for a git branch", worktree="-f")
    await refused("exists already", worktree="main")
    await refused("empty", text=" ")
    for program, why in [("codex", "no `codex` on the PATH"), ("tmux", "tmux is not on the PATH")]:
        hidden = (shop.programs / program).rename(shop.programs / "hidden")
        await refused(why)
        hidden.rename(shop.programs / program)
    shop.socket.parent.chmod(0o777)
    await refused("tmux failed")
    shop.socket.parent.chmod(0o700)
    git(shop.project, "checkout", "--quiet", "--orphan", "new")
    await refused("no commit yet")
    git(shop.project, "checkout", "--quiet", "main")
    assert (await lead.waits()).waits == []

    racing = [lead.spawn("codex", "Do it", worktree=True) for _ in range(5)]
    results = await asyncio.gather(*racing, return_exceptions=True)
    assert sum("max_spawned is 2" in str(result) for result in results) == 3
    assert shop.windows() == ["codex-1", "codex-2"]
    assert branches(shop.project) == ["main", "natsbus/codex-1", "natsbus/codex-2"]

    with pytest.raises(Refused, match="was not started by `natsbus spawn`"):
        await lead.dismiss("kai/by-hand")
    with pytest.raises(NotFound, match="no worker kai@mini/codex-1"):
        await lead.dismiss("kai@mini/codex-1")
    with pytest.raises(NotFound, match="kai/codex-1, kai/codex-2"):
        await lead.dismiss("kai/codex-3")
    await lead.dismiss("kai/codex-2")
    with pytest.raises(Refused, match="is a worker already"):
        await lead.spawn("codex", "Do it", name="codex-1")
    await lead.dismiss("kai/codex-1")

    # A spawn is killed while git checks its worktree out. The next one clears up after it.
    hook = shop.project / ".git/hooks/post-checkout"
    hook.parent.mkdir(exist_ok=True)
    gate = rig.cwd / "gate"
    os.mkfifo(gate)
    hook.write_text(f"#!/bin/sh\n: > '{gate}.reached'\nread line < '{gate}'\n")
    hook.chmod(0o755)
    words = ["spawn", "codex", "Do it", "--worktree", "--name", "cut", "--as", LEAD]
    killed = await rig.spawn(*words, cwd=shop.project, start_new_session=True)
    await until(gate.with_suffix(".reached").exists)
    with pytest.raises(Refused, match="Another call is spawning"):
        await lead.dismiss("kai/cut")
    os.killpg(killed.pid, signal.SIGKILL)
    await finished(killed)
    hook.unlink()
    again = await lead.spawn("codex", "Do it", worktree=True, name="cut")
    assert (await lead.dismiss(again.address)).cancelled == [again.task_id]
    nothing_is_left(shop)


async def test_a_worker_that_does_not_start_or_dies_stalls_its_task_and_says_why(shop, cold):
    cold.configure(worker_start_sec=0.1, gone_grace_sec=0.1)
    lead = await (await cold.up()).bus(LEAD)
    asking = await lead.spawn("claude", "Do it", name="asking")
    broken = await lead.spawn("claude", "Do it", name="broken")
    assert asking.attach == f"tmux -S {shop.socket} attach -t natsbus:@0"

    async def notices(worker):
        return "".join(row.summary for row in (await lead.wait([worker.task_id])).messages)

    await has_status(lead, broken, "stalled", "gone")
    await until(lambda: shop.tmux("display-message", "-p", "-t", "natsbus:broken", "#{pane_dead}") == "1")
    assert "unknown option" in shop.tmux("capture-pane", "-p", "-S", "-", "-t", "natsbus:broken")
    await has_status(lead, asking, "stalled", "blocked")

    async def both_are_told():
        return "never started" in await notices(broken) and "first-run dialog" in await notices(asking)

    await until(both_are_told)
    assert asking.attach in await notices(asking)
    shown = {one.address: (one.activity, one.attach) for one in (await lead.status()).sessions}
    assert (shown[asking.address], shown[broken.address]) == (("starting", asking.attach), (None, None))
    shop.tmux("send-keys", "-t", "natsbus:asking", "Enter")
    await has_status(lead, asking, "in_progress")

    # This one has no hooks and no server, so only its process shows that it has ended.
    plain = await lead.spawn("cursor", "Do it", name="plain")
    start = await shop.started("plain")
    await cold.cli("read", plain.id, env=start["variables"])
    await has_status(lead, plain, "in_progress")
    os.kill(start["pid"], signal.SIGKILL)
    await has_status(lead, plain, "stalled", "gone")
    for worker in (asking, broken, plain):
        await lead.dismiss(worker.address)
    nothing_is_left(shop)


async def test_each_client_is_given_the_bus_and_keeps_its_users_settings(shop, rig, scratch_home):
    lead = await rig.bus(LEAD)
    gemini = scratch_home / ".gemini"
    (gemini / "policies").mkdir(parents=True)
    users = '\ufeff{"tools": {"exclude": ["run_shell_command"]}} // mine\r\n'
    (gemini / "settings.json").write_bytes(users.encode())

    async def start_of(client, slug):
        await lead.spawn(client, "Do it", name=slug)
        return await shop.started(slug)

    def overrides(start):
        *options, no_daemon, _ = start["arguments"]
        assert (set(options[::2]), no_daemon) == ({"-c"}, "--no-daemon")
        return tomllib.loads("\n".join(options[1::2]))

    first = overrides(await start_of("codex", "one"))
    assert first.keys() == {"mcp_servers", "hooks"}
    assert first["mcp_servers"]["natsbus"]["args"][-2:] == ["--as", "kai/one"]
    assert first["hooks"] == overrides(await start_of("codex", "two"))["hooks"], "Codex would ask about them again."
    await rig.cli("setup", "codex", "--global", "--no-allow")
    set_up = await start_of("codex", "three")
    assert "hooks" not in overrides(set_up) and "NATSBUS_WORKER" not in set_up["variables"]
    assert "default_tools_approval_mode" not in overrides(set_up)["mcp_servers"]["natsbus"]

    own = Path((await start_of("gemini", "four"))["variables"]["GEMINI_CLI_HOME"], ".gemini")
    assert (own / "policies").resolve() == gemini / "policies"
    assert all(word in (own / "settings.json").read_text() for word in ("run_shell_command", "kai/four", "--worker"))

    settings = json.loads((await start_of("opencode", "five"))["variables"]["OPENCODE_CONFIG_CONTENT"])
    assert (settings.keys(), settings["permission"]) == ({"mcp", "permission", "plugin"}, {"natsbus_*": "allow"})

    option, plugin, prompt = (await start_of("cursor", "six"))["arguments"]
    server = json.loads(Path(plugin, "mcp.json").read_text())["mcpServers"]["natsbus"]
    assert (option, server["args"][-1], server["env"]["AB_CWD"]) == ("--plugin-dir", "kai/six", str(shop.project))
    assert "Nothing can wake you" in prompt

    for worker in await lead.workers():
        await lead.dismiss(worker.address)
    nothing_is_left(shop)
    assert (gemini / "policies").is_dir() and (gemini / "settings.json").read_bytes() == users.encode()


@pytest.mark.parametrize(
    ("line", "worktree"),
    [
        ("codex text", None),
        ("codex text --worktree", ""),
        ("codex --worktree text", ""),
        ("--worktree codex text", ""),
        ("codex --worktree -- text", ""),
        ("codex text --worktree --name x", ""),
        ("codex text --worktree fix", "fix"),
        ("codex --worktree fix text", "fix"),
        ("codex --worktree=fix text", "fix"),
    ],
)
def test_the_branch_after_worktree_may_be_left_out(line, worktree):
    command = typer.main.get_command(build("spawn")).commands["spawn"]
    given = command.make_context("spawn", line.split()).params
    assert (given["client"], given["text"], given["worktree"]) == ("codex", "text", worktree)
