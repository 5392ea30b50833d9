"""The tmux route, in a real tmux on a private socket."""

import os
import shutil
import signal
import sys
import tempfile
from functools import partial
from pathlib import Path

import pytest

from natsbus.clients.makes import DEFAULT_CLIENT
from natsbus.clients.waking.route import LINE
from natsbus.clients.waking.tmux import Tmux
from natsbus.core.client_registry import StoredRoute
from natsbus.home import processes
from tests.clients import woken_by
from tests.rig import kill_unnoticed, until, woken

pytestmark = pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed")

KAI = "kai/noi-calendar"

# Each line that it reads is a prompt. It logs the line, and stays in its turn until the file `finish` appears.
CLIENT = """
import json, pathlib, subprocess, sys, time
hooks = json.loads(pathlib.Path(".codex/hooks.json").read_text())["hooks"]
def fire(event):
    for hook in hooks[event][0]["hooks"]:
        with open("told", "a") as told:
            subprocess.run(hook["command"], shell=True, input=b"{}", stdout=told, check=True)
fire("SessionStart")
for line in sys.stdin:
    fire("UserPromptSubmit")
    with open("prompts", "a") as log:
        log.write(line)
    while not (finish := pathlib.Path("finish")).exists():
        time.sleep(0.05)
    finish.unlink()
    fire("Stop")
"""


class Terminal:
    def __init__(self, rig, socket):
        self.rig = rig
        self.socket = socket

    async def tmux(self, *args):
        return (await self.rig.cli("-S", self.socket, "-f", "/dev/null", *args, program=["tmux"])).stdout.strip()

    async def start_client(self, *variables):
        await self.rig.cli("setup", "codex", "--tmux", "--as", KAI)
        await self.tmux("new-session", "-d", "-c", self.rig.cwd, "env", *variables, sys.executable, "-c", CLIENT)

    def prompts(self):
        log = self.rig.cwd / "prompts"
        return log.read_text().splitlines() if log.exists() else []


async def is_woken_by(observer, kind):
    async def shows():
        return await woken_by(observer, KAI) == kind

    await until(shows)


@pytest.fixture
async def terminal(rig):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # a socket's path must be short
        terminal = Terminal(rig, Path(folder) / "tmux")
        yield terminal
        await rig.cli("-S", terminal.socket, "kill-server", program=["tmux"], code=None)


async def test_an_idle_client_gets_the_fixed_line_and_a_busy_or_scrolled_one_does_not(rig, terminal, alita, kai):
    armed = partial(is_woken_by, alita, "tmux")
    disarmed = partial(is_woken_by, alita, None)
    await terminal.start_client()
    await armed()
    task = await alita.send(KAI, "Enter; touch owned\n\x03", type="request")
    assert task.warnings == []
    await until(terminal.prompts)
    assert terminal.prompts() == [LINE]

    await kai.reply(task.id, "done")
    (rig.cwd / "finish").touch()
    await armed()
    await terminal.tmux("send-keys", "a prompt of the user's", "Enter")
    await until(lambda: len(terminal.prompts()) == 2)
    await disarmed()
    busy = await alita.send(KAI, "while it works", type="question")
    assert await woken(kai) == [busy.id]

    await kai.close(busy.id)
    (rig.cwd / "finish").touch()
    await armed()
    await terminal.tmux("copy-mode")
    await alita.send(KAI, "while the user scrolls", type="question")
    await disarmed()
    assert len(terminal.prompts()) == 2
    await terminal.tmux("send-keys", "-X", "cancel")
    await until(lambda: len(terminal.prompts()) == 3)
    assert terminal.prompts() == [LINE, "a prompt of the user's", LINE]


async def test_the_route_outlives_the_node_needs_none_of_its_variables_and_ends_with_its_client(
    rig, terminal, alita, monkeypatch
):
    await terminal.start_client()
    await is_woken_by(alita, "tmux")
    await kill_unnoticed(rig.files.node)
    await is_woken_by(alita, None)
    task = await alita.send(KAI, "while the node is down", type="request")
    with monkeypatch.context() as bare:
        bare.setenv("PATH", "/nonexistent")
        await rig.up()
    assert await until(terminal.prompts) == [LINE]

    await (await rig.bus(KAI)).reply(task.id, "done")
    (rig.cwd / "finish").touch()
    await is_woken_by(alita, "tmux")
    os.kill(int(await terminal.tmux("display-message", "-p", "#{pane_pid}")), signal.SIGKILL)
    await is_woken_by(alita, None)


async def test_a_client_that_uses_another_server_than_the_node_is_told_that_nothing_wakes_it(rig, terminal, alita):
    await terminal.start_client(f"NATSBUS_URL={rig.home.url().replace('127.0.0.1', 'localhost')}")
    told = rig.cwd / "told"
    assert "Nothing wakes you" in await until(lambda: told.exists() and told.read_text())
    await terminal.start_client(f"NATSBUS_URL={rig.home.url()}")
    await until(lambda: "Mail wakes you" in told.read_text())
    await is_woken_by(alita, "tmux")


async def test_keys_are_sent_only_to_the_process_in_the_panes_foreground(rig, terminal):
    async def is_open(pid, pane):
        stored = StoredRoute("tmux", 0, socket=str(terminal.socket), pane=pane, search_path=os.environ["PATH"])
        return await Tmux(rig.home.caller, processes.find(pid), stored, DEFAULT_CLIENT).is_open()

    async def is_closed():
        return not await is_open(pid, "%0")

    await terminal.tmux("new-session", "-d", "-c", rig.cwd, "sh", "-i")
    await terminal.tmux("send-keys", "sh -c 'echo $$ > pid; exec cat'", "Enter")
    pid = int(await until(lambda: (rig.cwd / "pid").exists() and (rig.cwd / "pid").read_text()))
    outsider = await rig.spawn(program=["cat"])
    assert await is_open(pid, "%0")
    assert not await is_open(outsider.pid, "%0") and not await is_open(pid, "%99")
    await terminal.tmux("send-keys", "C-z")
    await until(is_closed)
