"""The tmux waker, in a real tmux on a private socket."""

import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from natsbus.clients.waking.pane import Pane
from natsbus.clients.waking.standby import LINE
from tests.clients import woken_by
from tests.rig import until, woken

pytestmark = pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed")

KAI = "kai/noi-calendar"

# Each line that it reads is a prompt. It logs the line, and stays in its turn until the file `finish` appears.
CLIENT = """
import json, pathlib, subprocess, sys, time
hooks = json.loads(pathlib.Path(".codex/hooks.json").read_text())["hooks"]
def fire(event):
    for hook in hooks[event][0]["hooks"]:
        subprocess.run(hook["command"], shell=True, input=b"{}", stdout=subprocess.PIPE, check=True)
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

    def prompts(self):
        log = self.rig.cwd / "prompts"
        return log.read_text().splitlines() if log.exists() else []


@pytest.fixture
async def terminal(rig):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # a socket's path must be short
        terminal = Terminal(rig, Path(folder) / "tmux")
        yield terminal
        await terminal.tmux("kill-server")


async def test_an_idle_client_gets_the_fixed_line_and_a_busy_or_scrolled_one_does_not(rig, terminal, alita, kai):
    async def armed():
        return await woken_by(alita, KAI) == "tmux"

    async def disarmed():
        return not await armed()

    await rig.cli("setup", "codex", "--tmux", "--as", KAI)
    await terminal.tmux("new-session", "-d", "-c", rig.cwd, sys.executable, "-c", CLIENT)
    await until(armed)
    task = await alita.send(KAI, "Enter; touch owned\n\x03", type="request")
    assert task.warnings == []
    await until(terminal.prompts)
    assert terminal.prompts() == [LINE]

    await kai.reply(task.id, "done")
    (rig.cwd / "finish").touch()
    await until(armed)
    await terminal.tmux("send-keys", "a prompt of the user's", "Enter")
    await until(lambda: len(terminal.prompts()) == 2)
    assert await disarmed()
    busy = await alita.send(KAI, "while it works", type="question")
    assert await woken(kai) == [busy.id]

    await kai.close(busy.id)
    (rig.cwd / "finish").touch()
    await until(armed)
    await terminal.tmux("copy-mode")
    await alita.send(KAI, "while the user scrolls", type="question")
    await until(disarmed)
    assert len(terminal.prompts()) == 2
    await terminal.tmux("send-keys", "-X", "cancel")
    await until(lambda: len(terminal.prompts()) == 3)
    assert terminal.prompts() == [LINE, "a prompt of the user's", LINE]


async def test_keys_are_sent_only_to_the_process_in_the_panes_foreground(rig, terminal):
    await terminal.tmux("new-session", "-d", "-c", rig.cwd, "sh", "-i")
    pane = Pane(str(terminal.socket), await terminal.tmux("display-message", "-p", "#{pane_id}"))
    await terminal.tmux("send-keys", "sh -c 'echo $$ > pid; exec cat'", "Enter")
    pid = int(await until(lambda: (rig.cwd / "pid").exists() and (rig.cwd / "pid").read_text()))
    outsider = await rig.spawn(program=["cat"])
    assert pane.reaches(pid)
    assert not pane.reaches(outsider.pid) and not pane._replace(id="%99").reaches(pid)
    await terminal.tmux("send-keys", "C-z")
    await until(lambda: asyncio.to_thread(lambda: not pane.reaches(pid)))
