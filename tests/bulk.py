"""A store of very large messages, every way to list them, and the memory that each takes."""

import sys
import tracemalloc
from functools import partial
from typing import NamedTuple

from natsbus import Attachment
from natsbus.bus.mail import reading
from natsbus.mcp import results
from natsbus.web import queries
from natsbus.web.owner import Owner
from tests.rig import DIRECT, NATSBUS, finished

KAI = "kai/noi-calendar"
ALITA = "alita/work-hub"
SHAPES = ("as text", "as files")
_LINE = "The walrus test of sync.py failed after the clock change, at offset 3600.\n"
TEXT = _LINE * (3_900_000 // len(_LINE))

# The measured program is the child of a small process, because a child starts with its parent's peak.
_METER = """
import resource, subprocess, sys
code = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(code)
"""


class Mail(NamedTuple):
    count: int
    thread: str
    tasks: list[str]


async def fill(rig, count, shape="as text"):
    """That many results for Kai in one thread, and a tenth as many tasks, posts and messages of a plain client."""
    alita = await rig.bus(ALITA)
    kai = await rig.bus(KAI)
    body = {"summary": TEXT}
    if shape == "as files":
        body = {"summary": "The walrus log", "files": [Attachment(name="test.log", content=TEXT)]}
    await alita.join(["#logs"])
    await kai.join(["#logs"])
    tasks = []
    for _ in range(max(count // 10, 1)):
        await alita.send(KAI, type="request", **body)
        await alita.send("#logs", **body)
        await rig.publish("bus.kai.noi-calendar", TEXT.encode())
    for _ in range(count):
        task = await kai.send(ALITA, "Send the log", type="request", thread_id="logs")
        await alita.send(KAI, type="response", in_reply_to=task.id, task_id=task.task_id, **body)
        tasks.append(task.task_id)
    return Mail(count, "logs", tasks)


def commands(mail):
    """The arguments of each listing. The first search builds the index."""
    kai = ("--as", KAI)
    tail = ("tail", "--no-follow", "-n", mail.count)
    return {
        "inbox": ("inbox", *kai),
        "list": ("list", *kai),
        "status": ("status", *kai),
        "tasks": ("tasks",),
        "waits": ("waits", "--as", ALITA),
        "wait": ("wait", *mail.tasks, *kai),
        "wait --json": ("wait", *mail.tasks, "--json", *kai),
        "thread": ("thread", mail.thread, *kai),
        "thread --json": ("thread", mail.thread, "--json", *kai),
        "search": ("search", "walrus", "--limit", mail.count, *kai),
        "tail": tail,
        "tail --agent --full": (*tail, "--agent", "kai", "--full"),
        "tail --json": (*tail, "--json"),
        "hook prompt": ("hook", "prompt", *kai),
        "hook stop": ("hook", "stop", *kai),
        "watch": ("watch", *kai),
        "join": ("join", "#logs", "--tail", mail.count, *kai),
    }


async def peak_mb(rig, *args):
    """The most memory that a command's process had. It does the work itself, where the node would hide the cost."""
    metered = [sys.executable, "-c", _METER, *NATSBUS]
    done = await finished(await rig.spawn(*args, program=metered, env=DIRECT), b"{}")
    assert done.returncode == 0, done
    unit = 1 if sys.platform == "darwin" else 1024
    return int(done.stdout) * unit / 1e6


async def served_calls(rig, mail):
    """The listings that the tools and the page make within a process that goes on."""
    kai = await rig.bus(KAI)
    owner = Owner(kai.session.host)
    first = await anext(reading.thread_entries(owner, mail.thread))
    return {
        "bus_inbox": kai.inbox,
        "bus_inbox of tasks": partial(kai.inbox, tasks=mail.tasks),
        "bus_read of a thread": lambda: results.thread(reading.thread_entries(owner, mail.thread), 0),
        "bus_read of a query": partial(kai.search, "walrus", limit=mail.count),
        "overview": partial(queries.overview, owner),
        "messages": partial(queries.messages, owner),
        "posts": partial(queries.posts, owner, "#logs"),
        "inbox": partial(queries.inbox, owner, KAI),
        "thread": partial(queries.thread, owner, first.id),
        "search": partial(queries.search, owner, "walrus"),
    }


async def held_mb(call):
    """The most memory that Python had allocated at one time during a call."""
    tracemalloc.start()
    try:
        await call()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()
