"""Clones of one project on several hosts, with an agent that does what its task says."""

import asyncio

from natsbus.home import projects
from natsbus.home.surroundings import this_process
from natsbus.runners.git.command import Git
from natsbus.runners.jobs import config, control
from natsbus.store.layout import stream_names
from tests.repositories import git, repository

AGENT = ["sh", "-c", "sed -n 's/^RUN //p' | head -1 | sh"]


def clone(source, folder, *options):
    git(source, "clone", "--quiet", *options, f"file://{source}", folder)
    return folder


def head(folder, revision="HEAD"):
    return git(folder, "rev-parse", revision)


def files(folder, revision):
    return set(git(folder, "ls-tree", "--name-only", revision).split()) - {"README.md"}


def in_(folder):
    return Git(this_process(), folder)


class Clone:
    """One host's clone of the project `shop`."""

    def __init__(self, rig, root):
        self.rig, self.root = rig, root
        projects.register(rig.home, "shop", root)

    async def take_jobs(self, sender):
        config.put(self.rig.home, ("allow", "shop"), lambda _: {"from": [sender], "worktree": True})
        config.put(self.rig.home, ("models", "agent"), lambda _: AGENT)
        self.rig.stack.push_async_callback(asyncio.to_thread, control.stop, self.rig.home)
        await asyncio.to_thread(control.start, self.rig.home)

    async def be_sender(self):
        self.bus = await self.rig.bus((await self.rig.json("whoami", cwd=self.root))["address"].replace("@mini", ""))

    async def send(self, to, script, **options):
        return await self.bus.send(to, f"Do this.\nRUN {script}", type="request", job={"model": "agent"}, **options)

    async def has_no_transfer(self):
        streams = await stream_names((await self.rig.bus("shop/look")).session.host.store.connection)
        return not [name for name in streams if "OBJ" in name] and not list(self.rig.home.path.glob("transfers/part*"))


async def two_clones(sending, executing, fill=lambda root: None):
    ours = Clone(sending, repository(sending.cwd / "ours" / "shop"))
    fill(ours.root)
    theirs = Clone(executing, clone(ours.root, executing.cwd / "theirs"))
    await theirs.take_jobs(f"shop@{sending.host}")
    await ours.be_sender()
    return ours, theirs
