"""A delegation from start to end: the request, a question, its answer and the result."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from natsbus.api import Bus
from natsbus.core.views import Sent
from natsbus.demo.stage import STEP_SEC, Stage, connect, eventually, require
from natsbus.home.folder import Home
from natsbus.home.programs import own_module
from natsbus.links.relay import Relay
from natsbus.node import control
from natsbus.server.process import free_port

_ALITA = "alita/work-hub"
_KAI = "kai/noi-calendar"
_WORK = "Events slip by an hour after the clock change. Please fix it."
_QUESTION = "Store UTC or local time?"
_ANSWER = "UTC, and convert for display."
_RESULT = "Fixed in sync.py; the tests pass."


async def on_one_host(stage: Stage) -> None:
    async with stage.throwaway("laptop") as home, connect(home, _ALITA) as alita, connect(home, _KAI) as kai:
        stage.say("Two sessions on a throwaway bus. Each sleeps in `natsbus watch` until mail wakes it.\n")
        task = await _step(stage, alita, "delegates", kai, lambda: alita.send(kai.address, _WORK, type="request"))
        await _finish(stage, alita, kai, task)


async def on_two_hosts(stage: Stage) -> None:
    """The same exchange, with the request sent while the link between the hosts is down."""
    async with AsyncExitStack() as stack:
        hub = await stack.enter_async_context(stage.throwaway("laptop"))
        leaf = await stack.enter_async_context(stage.throwaway("mini"))
        relay = await stack.enter_async_context(link_through_relay(stage, hub, leaf))
        alita = await stack.enter_async_context(connect(hub, _ALITA))
        kai = await stack.enter_async_context(connect(leaf, _KAI))

        async def link_is(reachable: bool) -> bool:
            status = await alita.status()
            return len(status.sessions) == 2 and status.hosts[-1].reachable == reachable

        await eventually(lambda: link_is(True), "the link did not come up")
        stage.say("A laptop and a mini on throwaway homes, linked with mutual TLS.\n")

        relay.cut()
        await eventually(lambda: link_is(False), "the outage went unnoticed")
        task = await alita.send(kai.address, _WORK, type="request")
        trace = await alita.trace(task.id)
        require(task.queued and trace.state == "queued", "the delegation was not queued")
        stage.say(f"The link goes down. {alita.address} delegates all the same\n  {task.warnings[0]}\n")

        async def mend() -> Sent:
            await relay.open()
            return task

        await _step(stage, alita, "is back in reach", kai, mend)
        await _finish(stage, alita, kai, task)


@asynccontextmanager
async def link_through_relay(stage: Stage, hub: Home, leaf: Home) -> AsyncIterator[Relay]:
    """Link two hosts through a relay, which stands for a network that can fail."""
    from natsbus.links import pairing

    leaf_port = free_port()
    relay = Relay(free_port(), leaf_port)
    invite = hub.path / "mini.invite"
    try:
        await relay.open()
        up = partial(control.up, say=stage.remark)
        await asyncio.to_thread(pairing.add, hub, up, "mini", f"127.0.0.1:{relay.port}", None, invite)
        await asyncio.to_thread(pairing.join, leaf, up, invite, f"127.0.0.1:{leaf_port}")
        yield relay
    finally:
        relay.cut()


async def _finish(stage: Stage, alita: Bus, kai: Bus, task: Sent) -> None:
    """Play the rest, from the executor's question to the closed wait."""
    await kai.read(task.id)
    question = await _step(stage, kai, "asks", alita, lambda: kai.reply(task.id, _QUESTION, type="question"))
    answer = await _step(stage, alita, "answers", kai, lambda: alita.reply(question.id, _ANSWER))
    await kai.close(answer.id)
    result = await _step(stage, kai, "reports", alita, lambda: kai.reply(task.id, _RESULT))

    closed = await alita.close(result.id)
    require(closed.wait == "closed" and closed.task_id == task.task_id, "the result did not close the wait")
    inbox = await kai.inbox()
    require(closed.remaining == 0 and inbox.count == 0, "mail was left open")
    thread = await alita.thread(task.thread_id)
    require(len(thread.entries) == 4, "the thread is not whole")
    stage.say(f"{alita.address} closes the wait {task.task_id}. Both inboxes are empty.")


async def _step(stage: Stage, sender: Bus, verb: str, recipient: Bus, send: Callable[[], Awaitable[Sent]]) -> Sent:
    """Send while a real listener of the recipient is asleep, and show its wake."""
    async with _listener(recipient) as output:
        began = time.perf_counter()
        sent = await send()
        printed = await output.readline()
        elapsed_ms = (time.perf_counter() - began) * 1000
    line = printed.decode().strip()
    require(sent.id in line, f"{recipient.address} was not woken")
    stage.say(f"{sender.address} {verb}\n  {recipient.address} wakes in {elapsed_ms:.0f} ms: {line}\n")
    return sent


@asynccontextmanager
async def _listener(bus: Bus) -> AsyncIterator[asyncio.StreamReader]:
    """Start `natsbus watch` for a session, and give its output once it is listening."""
    host = bus.session.host
    process = await asyncio.create_subprocess_exec(
        *own_module("natsbus", "watch", "--as", bus.address, "--wait", STEP_SEC),
        env=host.home.caller.child_variables(NATSBUS_HOME=str(host.home.path)),
        stdout=asyncio.subprocess.PIPE,
    )
    assert process.stdout

    async def listening() -> bool:
        presence = await host.presences.get(bus.session.me)
        return bool(presence and presence.listener)

    try:
        await eventually(listening, f"{bus.address} did not start listening")
        yield process.stdout
        require(await process.wait() == 0, "the listener failed")
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
