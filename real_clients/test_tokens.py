"""The report's tokens are those that the scripted model has counted, in each real client."""

import pytest

from natsbus import Tokens
from real_clients.makes import MAKES
from real_clients.test_presets import ONE_OF_EACH_CLIENT, agents_of
from real_clients.test_workers import spawn
from tests.rig import until


async def reported(bus, answered):
    """The only task of the report, once its tokens are the sum of those requests."""
    counts = [request.tokens for request in answered]
    expected = Tokens(
        input=sum(one.fresh + one.stored for one in counts),
        cached=sum(one.cached for one in counts),
        output=sum(one.output for one in counts),
    )

    async def item():
        return next(
            (one for one in (await bus.report()).done if one.tokens and one.tokens.output >= expected.output), None
        )

    found = await until(item)
    assert found.tokens == expected
    return found


@pytest.mark.parametrize("name", MAKES)
async def test_a_workers_tokens_are_the_models_own_count(desk, alita, name):
    worker, spawned = await spawn(desk, name)
    await worker.accept_dialogs()
    await worker.hears()
    answered = [worker.request]
    await worker.calls("bus_read", message_id=spawned["id"])
    answered.append(worker.request)
    await worker.calls("bus_reply", message_id=spawned["id"], summary="It is ported")
    answered.append(worker.request)
    worker.ends_turn()
    task = await reported(alita, answered)
    assert task.cost_usd is None or name == "opencode"


@pytest.mark.parametrize("preset", ONE_OF_EACH_CLIENT)
async def test_a_jobs_tokens_are_the_models_own_count(desk, alita, preset):
    (agent,) = await agents_of(desk, alita, [preset])
    await agent.is_sent_a_job()
    answered = [agent.model.request]
    await agent.writes_a_file(desk.folder)
    answered.append(agent.model.request)
    agent.model.ends_turn()
    task = await reported(alita, answered)
    assert (task.cost_usd is not None) == (agent.make.name == "claude")
