"""`natsbus demo --ui`: a scripted team on two throwaway hosts. The mail, waits, link and jobs are real."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from itertools import cycle
from typing import NamedTuple

from natsbus.api import Bus
from natsbus.bus import reservations
from natsbus.bus.host import Host
from natsbus.core.errors import BusError
from natsbus.core.presence import BLOCKED, IDLE, WORKING
from natsbus.core.views import Attachment, Sent
from natsbus.demo.stage import Stage, connect, eventually
from natsbus.home.folder import Home
from natsbus.home.projects import register
from natsbus.home.repository import Repository
from natsbus.links import pairing
from natsbus.node import control
from natsbus.runners.jobs import config
from natsbus.runners.jobs.dispatcher import Dispatcher
from natsbus.runners.jobs.files import DispatchFiles
from natsbus.server.process import free_port

_PACE_SEC = 4
_STAND_IN = """
import sys, time
sys.stdin.read()
for step in ("Reading the report", "Searching the docs", "Editing guide/install.md", "Checking the links"):
    print(step, file=sys.stderr, flush=True)
    time.sleep(15)
print("Corrected the page; all links resolve.")
"""
_QUESTION = """Found it. `sync.py` keeps a fixed offset:

```python
def to_local(event, user):
    # wrong for half of the year
    return event.start + timedelta(hours=1)
```

Shall I store **UTC** and convert for display? That needs a migration."""
_TIMINGS = """Load test of the release candidate:

| Endpoint | p50 | p99 |
|---|--:|--:|
| `GET /events` | 14 ms | 61 ms |
| `POST /sync` | 120 ms | 940 ms |

@kai `/sync` is the one to watch."""
_DESKS = {
    "alita": ("claude", IDLE, "main"),
    "kai": ("claude", IDLE, "clock-change"),
    "vera": ("claude", WORKING, "checkout-form"),
    "noor": ("claude", WORKING, "invoice-schema"),
    "otto": ("codex", BLOCKED, "main"),
    "quinn": ("claude", WORKING, "release-2.4"),
}
"""Each agent's client, activity and branch."""
_CHORES = (
    ("Does the export keep recurring events?", "Yes. Added a test for it; 212 pass."),
    ("Check the sign-in flow at phone width.", "It works. One label wraps, which is now fixed."),
    ("Rerun the flaky `test_reminders` 50 times.", "50 of 50 pass since the clock was pinned."),
)


class Team(NamedTuple):
    alita: Bus
    kai: Bus
    vera: Bus
    noor: Bus
    otto: Bus
    quinn: Bus


@asynccontextmanager
async def staged(stage: Stage) -> AsyncIterator[tuple[Home, Team]]:
    """The laptop's home and the team in the middle of its day, with one of everything that the page can show."""
    async with AsyncExitStack() as stack:
        laptop = await stack.enter_async_context(stage.throwaway("laptop"))
        mini = await stack.enter_async_context(stage.throwaway("mini"))
        await asyncio.to_thread(_link, stage, laptop, mini)
        await asyncio.to_thread(_allow_jobs, laptop)

        async def member(home: Home, address: str) -> Bus:
            bus = await stack.enter_async_context(connect(home, address))
            await _pose_as_client(bus)
            return bus

        team = Team(
            alita=await member(laptop, "alita/work-hub"),
            kai=await member(laptop, "kai/calendar"),
            vera=await member(laptop, "vera/storefront"),
            noor=await member(laptop, "noor/billing"),
            otto=await member(laptop, "otto/infra"),
            quinn=await member(mini, "quinn/tests"),
        )

        async def linked() -> bool:
            on_laptop = await team.alita.status()
            on_mini = await team.quinn.status()
            return len(on_laptop.sessions) == len(on_mini.sessions) == len(team)

        await eventually(linked, "the two hosts did not link")
        lock = laptop.dispatcher.acquire()  # This is how the page and the node know that a dispatcher runs.
        assert lock
        stack.enter_context(lock)
        dispatcher = Dispatcher(await stack.enter_async_context(Host.open(laptop)))
        # Otto does not listen, so that the page has a session that nothing would wake.
        tasks = [asyncio.create_task(_attend(bus)) for bus in team if bus is not team.otto]
        tasks.append(asyncio.create_task(dispatcher.run(lambda: None)))
        stack.push_async_callback(_end, tasks)
        await _morning(team, laptop)
        await _afternoon(team)
        yield laptop, team


async def keep_busy(team: Team) -> None:
    """Play small delegations until cancelled, so that the page has something that moves."""
    for request, result in cycle(_CHORES):
        with suppress(BusError):  # the owner may have closed or cancelled it meanwhile
            await _chore(team, request, result)
        await asyncio.sleep(_PACE_SEC)


async def _end(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


def _link(stage: Stage, laptop: Home, mini: Home) -> None:
    invite = laptop.path / "mini.invite"
    address = f"127.0.0.1:{free_port()}"
    up = partial(control.up, say=stage.remark)
    pairing.add(laptop, up, "mini", address, None, invite)
    pairing.join(mini, up, invite, address)


def _allow_jobs(home: Home) -> None:
    """Make a project `docs` whose jobs are run by a script that stands in for an agent."""
    folder = home.path / "docs"
    folder.mkdir()
    register(home, "docs", folder)
    script = home.path / "stand_in.py"
    script.write_text(_STAND_IN)
    config.put(home, ("models", "stand-in"), lambda _: [sys.executable, str(script)])
    config.put(home, ("allow", "docs", "from"), lambda _: ["alita"])
    DispatchFiles(home).create()


async def _pose_as_client(bus: Bus) -> None:
    """Report what a client's hooks would: its name, its activity, and a folder with a branch."""
    session = bus.session
    client, activity, branch = _DESKS[session.me.agent]
    folder = session.host.home.path / "code" / session.me.slug
    (folder / ".git").mkdir(parents=True)
    (folder / ".git" / "HEAD").write_text(f"ref: refs/heads/{branch}\n")
    await session.beat(lambda old: old._replace(app=client, activity=activity, folder=str(folder), branch=branch))


async def _attend(bus: Bus) -> None:
    """Listen as an agent would, and acknowledge what a person writes."""
    while True:
        for row in await bus.watch(mentions_only=True):
            if row.from_person and row.type != "response":
                with suppress(BusError):
                    await bus.reply(row.id, "Understood. (A scripted agent: this is all that I can say.)")


async def _delegate(sender: Bus, executor: Bus, text: str, by: str | None = None) -> Sent:
    """Delegate work, and have the executor take it up."""
    sent = await sender.send(executor.address, text, type="request", response_by=by)

    async def arrived() -> bool:
        return await executor.session.host.mail.find(sent.id) is not None

    await eventually(arrived, f"{executor.address} got no mail")
    await executor.read(sent.id)
    return sent


async def _job(sender: Bus, text: str) -> None:
    await sender.send("docs", text, type="bug", job={"model": "stand-in"})


async def _morning(team: Team, laptop: Home) -> None:
    alita, kai, vera, noor, otto, quinn = team
    folder = laptop.path / "shop"
    shop = Repository(folder, folder, folder, laptop.caller)
    await reservations.reserve(kai.session, shop, ["calendar/sync.py", "migrations/"], "2h", "the clock change")
    await reservations.reserve(vera.session, shop, ["web/checkout/"], "2h", "new checkout form")
    await reservations.reserve(otto.session, shop, ["deploy/certs/"], "2h", "rotating")
    for bus in team:
        await bus.join(["#release"], topic="Shipping 2.4")

    # A wait that expires, and then two sessions that wait for each other.
    await _delegate(alita, otto, "Rotate the staging certificates before the release.", by="2s")
    await alita.send("#release", "2.4 ships today. Say here if anything blocks you.", type="chat")
    await _delegate(alita, vera, "Ship the new checkout form behind a flag.")
    await _delegate(vera, noor, "I need the final `Invoice` schema to finish the form.")
    await _delegate(noor, vera, "Send me the form's fields, so that I can settle the schema.")

    # A job, work on another host, and a bug that comes back with a question.
    await _job(alita, "The install guide still names the old package.")
    suite = await _delegate(alita, quinn, "Run the full suite against the release candidate.", by="3h")
    await alita.send(vera.address, "Publish the release notes.", after=[str(suite.task_id)])
    log = Attachment(name="sync.log", content="02:00:01 sync start\n02:00:01 offset=+01:00, expected +02:00\n")
    text = "Events slip by an hour after the clock change. Please fix it before 2.4."
    bug = await alita.send(kai.address, text, type="bug", files=[log])
    await kai.read(bug.id)
    await quinn.send("#release", _TIMINGS, type="chat")
    await kai.reply(bug.id, _QUESTION, type="question")


async def _afternoon(team: Team) -> None:
    """What only the owner can settle."""
    question = "`POST /sync` takes 940 ms at p99, three times as long as in 2.3. Shall 2.4 ship today?"
    await team.alita.send("owner", question, choices=["Ship it", "Hold it for the fix", "Ship without sync"])
    await team.noor.send("#release", "@owner the new invoices need a VAT number. Which is ours?", type="chat")


async def _chore(team: Team, request: str, result: str) -> None:
    await asyncio.sleep(_PACE_SEC)
    task = await _delegate(team.kai, team.noor, request)
    await team.noor.update_status(task.id, "in_progress")
    await asyncio.sleep(2 * _PACE_SEC)
    done = await team.noor.reply(task.id, result)
    await asyncio.sleep(_PACE_SEC)
    await team.kai.close(done.id)

    # When the job in `docs` has ended, start another.
    inbox = await team.alita.inbox()
    for row in inbox.messages:
        if row.type == "response" and row.sender == "docs":
            await team.alita.close(row.id)
            await _job(team.alita, "Another page of the guide has a dead link.")
