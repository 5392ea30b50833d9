"""How many requests to the server each kind of call makes, as a plain client on the same server sees them."""

import asyncio
import json
import os
from contextlib import asynccontextmanager

from benchmarks.harness import TEXT, running_rig
from tests.rig import line

ROUNDS = 5
SETTLE_SEC = 0.3


class Counter:
    """Counts by the connection that a reply goes to, so the node's own duties and the other party stay out."""

    def __init__(self):
        self.seen = []

    async def note(self, message):
        if message.reply.startswith("_INBOX.") and message.subject.startswith(("$JS.API.", "$KV.", "mail.")):
            self.seen.append((message.reply.split(".")[1], message.subject, message.data))

    @asynccontextmanager
    async def during(self, connection, counts):
        """Add to `counts` the requests of the block, and of whatever it sets off."""
        await asyncio.sleep(SETTLE_SEC)
        self.seen.clear()
        yield
        await asyncio.sleep(SETTLE_SEC)
        own = [(subject, data) for inbox, subject, data in self.seen if inbox == connection]
        counts.append(own)


async def callers_connection(rig, counter):
    """The connection that the node's callers share. A send shows which it is."""
    await rig.cli("send", "--as", "alita/x", "--to", "vera/x", TEXT)
    await asyncio.sleep(SETTLE_SEC)
    return next(inbox for inbox, subject, _ in counter.seen if subject.startswith("mail.v2.vera."))


async def count_all(rig):
    """The requests of each kind of call, for each round."""
    counter = Counter()
    await (await rig.plain()).subscribe(">", cb=counter.note)
    connection = await callers_connection(rig, counter)
    alita, kai = await rig.bus("alita/library"), await rig.bus("kai/x")
    counts = {}

    def counting(what):
        return counter.during(connection, counts.setdefault(what, []))

    async def command(what, *arguments, **options):
        async with counting(what):
            return await rig.cli(*arguments, "--as", kai.address, **options)

    for _ in range(ROUNDS):
        await command("a send", "send", "--to", alita.address, TEXT)
        notice = await alita.send(kai.address, TEXT)
        await command("`inbox` with new mail", "inbox")
        await command("a read", "read", notice.id)
        await command("a close", "close", notice.id)
        await command("a prompt hook with nothing to say", "hook", "prompt", stdin=b"{}")

        async with counting("arming a listener"):
            listener = await rig.watch(kai, "--follow")
        async with counting("a wake"):
            task = await alita.send(kai.address, TEXT, type="request", kind="delegation")
            await line(listener)
        listener.terminate()
        await listener.wait()
        await rig.cli("read", task.id, "--as", kai.address)
        await command("a close that sends a task's result", "close", task.id, "--note", "done")
        question = await alita.send(kai.address, TEXT, type="question")
        await rig.cli("read", question.id, "--as", kai.address)
        await command("a reply", "reply", question.id, TEXT)
    return counts


async def measure(report):
    targets = {"a wake": 5, "a close": 6, "a close that sends a task's result": 6}
    async with running_rig(wake_cap=10_000) as rig:
        for what, rounds in (await count_all(rig)).items():
            median = sorted(rounds, key=len)[ROUNDS // 2]
            report.figure(f"Server requests for {what}", len(median), "", targets.get(what))
            if os.environ.get("SHOW_REQUESTS"):
                print(json.dumps([f"{subject} {data[:80].decode()}" for subject, data in median], indent=2))
