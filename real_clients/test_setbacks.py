"""A model that refuses, in each client: the task stalls with the right reason, and the work goes on by itself."""

import asyncio
import time

import pytest

from natsbus.core.setback import TRIES
from real_clients.bus import SHOP, shows, task_is
from real_clients.dialects import LIMIT, NO_LOG_IN, SERVER_ERROR, Refusal
from real_clients.makes import MAKES

pytestmark = pytest.mark.parametrize("name", MAKES)

STALL_SEC = 20
RESET_SEC = 55
"""OpenCode tells of a limit at once only if the reset is further off than its own pauses."""


@pytest.fixture
async def client(desk, name):
    await desk.rig.down()
    desk.rig.configure(stall_min=STALL_SEC / 60)
    await desk.rig.up()
    await desk.natsbus("setup", name, "--global")
    return await desk.start(name)


async def begun(client, alita):
    await shows(alita, SHOP, woken_by=client.make.route)
    task = await alita.send(SHOP, "Rename the export", type="request")
    await client.hears()
    await task_is(alita, task, "in_progress")
    return task


async def refused_until(client, refusal, condition):
    """Refuse each call of the model, and give how many turns they belonged to."""
    nudges = 0

    async def keep_refusing():
        nonlocal nudges
        while True:
            client.answers(refusal)
            client.request = await client.requests.get()
            nudges = client.request.text.count("Your last turn was ended")
            await asyncio.sleep(0.2)  # Gemini CLI asks again without a pause.

    refusing = asyncio.create_task(keep_refusing())
    try:
        await condition
    finally:
        refusing.cancel()
    return nudges


async def finishes(client, alita, task):
    await client.calls("bus_reply", message_id=task.id, summary="Renamed")
    client.ends_turn()
    await task_is(alita, task, "done")
    await shows(alita, SHOP, activity="idle", pending=0)


async def test_a_limit_stalls_the_task_and_the_work_goes_on_afterwards(client, alita, name):
    task = await begun(client, alita)
    resets_at = int(time.time()) + RESET_SEC
    client.answers(Refusal(LIMIT, resets_at))
    await task_is(alita, task, "stalled", reason="limited")
    await shows(alita, SHOP, activity="limited")
    (wait,) = (await alita.waits()).waits
    # Claude Code records a reset only for a subscription, and Gemini CLI was given none.
    knows_reset = name in ("codex", "opencode")
    assert bool(wait.resumes_at) == knows_reset

    await alita.send(SHOP, "Are you there?", type="chat")
    await client.stays_idle()
    await client.hears()
    assert time.time() >= resets_at - 1 or not knows_reset
    await client.calls("bus_close", notices=True)
    await task_is(alita, task, "in_progress")
    await finishes(client, alita, task)


async def test_a_servers_errors_stall_the_task_after_the_tries(client, alita, name):
    task = await begun(client, alita)
    reason = "silent" if name == "gemini" else "error"  # It tries for ever, and tells nobody.
    nudges = await refused_until(client, Refusal(SERVER_ERROR), task_is(alita, task, "stalled", reason=reason))
    if reason == "error":
        assert nudges == TRIES
        (stall,) = (await alita.inbox()).messages
        assert "Its client said:" in (await alita.read(stall.id)).summary
        await alita.reply(task.id, "Try once more", type="question")
    if client.request.step.done():
        await client.hears()
    await client.calls("bus_close", notices=True)
    await task_is(alita, task, "in_progress")


async def test_one_error_is_overcome_unnoticed_and_a_missing_log_in_stalls_at_once(client, alita):
    task = await begun(client, alita)
    client.answers(Refusal(SERVER_ERROR))
    await client.hears()
    await client.runs("echo renamed")
    assert (await alita.inbox()).messages == []

    client.answers(Refusal(NO_LOG_IN))
    await task_is(alita, task, "stalled", reason="error")
    await client.stays_idle()


async def test_an_interrupted_turn_is_not_restarted_and_stalls_as_idle(client, alita, name):
    task = await begun(client, alita)
    await client.press(*["Escape"] * (2 if name == "opencode" else 1))
    await task_is(alita, task, "stalled", reason="idle")
    await client.stays_idle(0)
