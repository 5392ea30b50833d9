"""Projects that take jobs, with a stand-in for their agents."""

import asyncio
import json
import os
import signal
import sys

from natsbus.core import ids
from natsbus.home import projects
from natsbus.home.folder import Home
from natsbus.home.pidfile import PidFile
from natsbus.runners.jobs import config, control, overview
from natsbus.runners.jobs import job as jobs
from natsbus.runners.jobs.files import DispatchFiles
from tests.rig import until

CLIENTS_OWN = {"CLAUDE_CODE_MESSAGING_SOCKET": "/gone.sock", "CLAUDE_CODE_MESSAGING_TOKEN": "secret"}

# It holds a lock for as long as it or its child lives, and ends when the test lets it.
GATED = """
import fcntl, json, os, signal, subprocess, sys, time
job = os.environ["NATSBUS_JOB"]
lock = open(job + ".lock", "w")
fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
signal.signal(signal.SIGTERM, signal.SIG_IGN if "deaf" in sys.stdin.read() else signal.SIG_DFL)
subprocess.Popen(["sleep", "600"], pass_fds=[lock.fileno()])
print(json.dumps(dict(os.environ)), file=open(job + ".variables", "w"), flush=True)
print(job, file=open("../started", "a"), flush=True)
while not os.path.exists(job + ".go"):
    time.sleep(0.02)
"""


class Yard:
    """Three projects that take jobs from alita."""

    def __init__(self, rig, sender):
        self.rig, self.sender, self.host = rig, sender, sender.session.host
        self.files = DispatchFiles(rig.home)
        for project in ("scillm", "memory", "docs"):
            (rig.cwd / project).mkdir()
            projects.register(rig.home, project, rig.cwd / project)
            self.set("allow", project, to={"from": ["alita", "docs"], "test": ["sh", "no-such-test"]})
        for preset in config.PRESETS:
            self.set("models", preset, to=[sys.executable, "-IS", "-c", GATED])

    def set(self, *path, to):
        config.put(self.rig.home, path, lambda _: to)

    async def start(self, **variables):
        caller = self.rig.home.caller
        home = Home(caller._replace(variables={**caller.variables, **variables}), self.rig.home.path)
        await asyncio.to_thread(control.start, home)

    async def stop(self):
        await asyncio.to_thread(control.stop, self.rig.home)

    async def kill(self):
        """kill -9 the dispatcher, and wait for it to be gone."""
        pid = await until(self.files.dispatcher.pid)
        os.kill(pid, signal.SIGKILL)
        await until(lambda: self.files.dispatcher.pid() != pid)

    async def send(self, text="do it", to="scillm", priority="normal", script=None, **job):
        if script:
            self.set("models", job.setdefault("model", os.urandom(4).hex()), to=["sh", "-c", script])
        return (await self.sender.send(to, text, type="request", priority=priority, job=job)).id

    def started(self):
        path = self.rig.cwd / "started"
        return path.read_text().split() if path.exists() else []

    def variables(self, job):
        """The environment of the job's latest agent."""
        return json.loads((self.rig.cwd / "scillm" / f"{job}.variables").read_text())

    async def answers(self, job, message_type):
        thread = await self.host.mail.thread(ids.thread_of(job), 1000)
        return [message.summary for message in thread if message.type == message_type and message.in_reply_to == job]

    async def results(self, job):
        return await self.answers(job, "response")

    async def tally(self, job):
        """Wait for the job's record to end, which it does last. Gives its last step, its runs and its results."""

        async def ended():
            records = [record for record, _ in await jobs.stored(self.host, self.host.site.host)]
            return next((record for record in records if record.id == job and record.ended), None)

        record = await until(ended)
        return record.step, self.started().count(job), len(await self.results(job))

    def alive(self, job):
        return PidFile(self.rig.cwd / "scillm" / f"{job}.lock").held()

    def release(self, job, project="scillm"):
        (self.rig.cwd / project / f"{job}.go").touch()

    async def until(self, job, step):
        async def reached():
            return any(one.id == job and one.step == step for one in await overview.every_task(self.host))

        await until(reached)

    async def wake(self):
        (row,) = await self.sender.watch(30)
        return await self.sender.read(row.id)

    async def finish(self, job):
        self.release(job)
        result = await self.wake()
        assert result.in_reply_to == job
        return result
