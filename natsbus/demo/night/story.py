"""The night, as its user would type it. It ends with an error unless the morning is as promised."""

import asyncio
import json
import os
import shlex
import signal
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path

from natsbus.core.errors import BusError
from natsbus.demo.exchange import link_through_relay
from natsbus.demo.night.backlog import BACKLOG, PROJECT, SECRETS, UNPUSHED
from natsbus.demo.stage import Stage, eventually, require
from natsbus.home import programs
from natsbus.home.folder import Home, write_file
from natsbus.node.files import NodeFiles

_TEST = ".venv/bin/python -m unittest"
_PREPARE = shlex.join([sys.executable, "-m", "venv", "--without-pip", ".venv"])
_COMMAND_SEC = 60
_POSSIBLE = [item for item in BACKLOG if item.formula]


class _Desk:
    """One host with its clone of the project."""

    def __init__(self, stage: Stage, name: str, home: Home, folder: Path) -> None:
        self.home = home
        self.clone = folder / name / "shop"
        self._name = name
        self._stage = stage
        # The user's own settings for git, such as signing, have no say here.
        own_git = {"GIT_CONFIG_GLOBAL": str(folder / "gitconfig"), "GIT_CONFIG_NOSYSTEM": "1"}
        self._variables = stage.caller.child_variables(NATSBUS_HOME=str(home.path), **own_git)
        self.clone.mkdir(parents=True)

    async def run(self, *command: object, folder: Path | None = None) -> str:
        words = [str(word) for word in command]
        return await asyncio.to_thread(programs.output_of, words, self._variables, _COMMAND_SEC, folder or self.clone)

    async def natsbus(self, *arguments: str, quietly: bool = False) -> str:
        if not quietly:
            self._stage.say(f"{self._name}$ natsbus {shlex.join(arguments)}")
        return await self.run(*programs.own_module("natsbus", *arguments))

    def write(self, files: Mapping[str, str]) -> None:
        for path, content in files.items():
            write_file(self.clone / path, content, 0o644)

    async def commit(self, files: Mapping[str, str], message: str) -> None:
        self.write(files)
        await self.run("git", "add", "--all")
        await self.run("git", "commit", "--message", message)

    async def checkout(self) -> list[str]:
        """What the night must not change."""
        status = await self.run("git", "status", "--porcelain=2", "--branch", "--ignored")
        return [status, await self.run("git", "worktree", "list")]

    async def landed(self) -> list[str]:
        """The names of the tasks whose work is on the branch."""
        if not await self.run("git", "branch", "--list", "night"):
            return []
        files = (await self.run("git", "ls-tree", "-r", "--name-only", "night")).split()
        return [item.name for item in BACKLOG if f"shop/{item.name}.py" in files]


@asynccontextmanager
async def played(stage: Stage) -> AsyncIterator[Home]:
    """Play the night, and give the laptop's home as it is in the morning."""
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="natsbus-demo-"))).resolve()
        write_file(folder / "gitconfig", "[user]\nname = Demo\nemail = demo@example.invalid\n")
        laptop = _Desk(stage, "laptop", await stack.enter_async_context(stage.throwaway("laptop")), folder)
        mini = _Desk(stage, "mini", await stack.enter_async_context(stage.throwaway("mini")), folder)
        await stack.enter_async_context(link_through_relay(stage, laptop.home, mini.home))
        await _make_clones(laptop, mini)
        before = [await laptop.checkout(), await mini.checkout()]

        stage.say("A laptop and a mini on throwaway homes, each with a clone of a project. The models are scripts.")
        stage.say("\n# Once")
        await _set_up(laptop, mini, folder / "laptop-closed")
        stage.say("\n# In the evening, on the branch `prices`, which only the laptop has")
        await _hand_over(laptop, mini, folder)
        stage.say("\n# The laptop is closed")
        with _frozen(laptop.home):
            (folder / "laptop-closed").touch()
            try:
                await _watch_the_night(stage, mini)
            except BusError:
                stage.remark(await mini.natsbus("report", quietly=True))
                raise
        stage.say("\n# In the morning")
        await _check_the_morning(stage, laptop, folder / "morning")

        async def as_before() -> bool:
            return [await laptop.checkout(), await mini.checkout()] == before

        await eventually(as_before, "a checkout has changed, or a worktree is left")
        stage.say("Neither checkout has changed, and no worktree is left.")
        yield laptop.home


async def _make_clones(laptop: _Desk, mini: _Desk) -> None:
    await laptop.run("git", "init", "--initial-branch", "main")
    await laptop.commit(PROJECT, "Open the shop")
    await mini.run("git", "clone", laptop.clone, ".")
    await mini.run("git", "remote", "remove", "origin")
    await laptop.run("git", "switch", "--create", "prices")
    await laptop.commit(UNPUSHED, "Work out percentages")
    for desk in (laptop, mini):
        desk.write(SECRETS)
        await desk.run(*shlex.split(_PREPARE))


async def _set_up(laptop: _Desk, mini: _Desk, laptop_closed: Path) -> None:
    for desk in (laptop, mini):
        await desk.natsbus("register", "shop", ".")
    await mini.natsbus("projects", "set", "shop", "--prepare", _PREPARE, "--test", _TEST)
    await mini.natsbus("dispatch", "allow", "shop", "--from", "shop@laptop")
    for model, *arguments in (["spent"], ["writer", str(laptop_closed)], ["critic"]):
        command = programs.own_module("natsbus.demo.night.models", model, *arguments)
        await mini.natsbus("dispatch", "model", model, "--", *command, quietly=True)
    await mini.natsbus("dispatch", "start")


async def _hand_over(laptop: _Desk, mini: _Desk, folder: Path) -> None:
    task_ids: dict[str, str] = {}
    for item in BACKLOG:
        options = ["--type", "request", "--model", "spent,writer", "--review", "critic", "--onto", "night"]
        if item.after:
            options += ["--after", task_ids[item.after]]
        sent = await laptop.natsbus("send", "--to", "shop@mini", *options, "--json", item.text)
        task_ids[item.name] = json.loads(sent)["task_id"]

    async def mini_has_all() -> bool:
        listed = json.loads(await mini.natsbus("tasks", "--json", quietly=True))
        have_begun = all((folder / f"begun-{item.name}").exists() for item in BACKLOG if item.is_extra)
        return listed["count"] == len(BACKLOG) and have_begun

    await eventually(mini_has_all, "the mini did not take the tasks")


@contextmanager
def _frozen(home: Home) -> Iterator[None]:
    pids = [pid for pid in NodeFiles(home).pids().values() if pid]
    try:
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


async def _watch_the_night(stage: Stage, mini: _Desk) -> None:
    """Only git is asked, since a call of natsbus would start the killed node again."""
    told: list[str] = []

    async def more_have_landed(than: int) -> bool:
        for name in await mini.landed():
            if name not in told:
                told.append(name)
                stage.say(f"  {name} has landed")
        await asyncio.sleep(0.2)
        return len(told) > than

    await eventually(partial(more_have_landed, 0), "nothing has landed", _COMMAND_SEC)
    node = mini.home.node.pid()
    if node is None:
        raise BusError("The demo failed: the mini's node has ended.")
    stage.say("  the mini's node is killed")
    os.kill(node, signal.SIGKILL)
    while len(told) < len(_POSSIBLE):
        await eventually(partial(more_have_landed, len(told)), f"only {len(told)} tasks have landed", _COMMAND_SEC)


async def _check_the_morning(stage: Stage, laptop: _Desk, scratch: Path) -> None:
    async def all_have_ended() -> bool:
        report = json.loads(await laptop.natsbus("report", "--json", quietly=True))
        return (len(report["landed"]), len(report["failed"])) == (len(_POSSIBLE), len(BACKLOG) - len(_POSSIBLE))

    await eventually(all_have_ended, "the laptop did not learn how the tasks have ended", _COMMAND_SEC)
    require(len(await laptop.landed()) == len(_POSSIBLE), "the laptop's branch lacks some of the work")
    stage.say(await laptop.natsbus("report"))

    await laptop.run("git", "clone", "--branch", "night", ".", scratch)
    write_file(scratch / ".env", SECRETS[".env"])
    await laptop.run(sys.executable, "-m", "unittest", folder=scratch)
    extras = (scratch / "shop/__init__.py").read_text()
    require(all(item.name in extras for item in BACKLOG if item.is_extra), "a conflict has lost work")
    stage.say(f"\nThe laptop's branch `night` has {len(_POSSIBLE)} tasks, and its tests pass.")
