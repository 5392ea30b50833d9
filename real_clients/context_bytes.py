"""Measure the bytes that natsbus adds to a model's context for one whole delegation.

    make test-clients ARGS="real_clients/context_bytes.py -s"

One client plays both sides: it is woken by a task and answers, and then it delegates and is woken by the
result. Its last request is compared with the first one of the same client without natsbus.
"""

import json
import re

import pytest

from real_clients.bus import SHOP
from real_clients.dialects import Step
from real_clients.model import strings
from tests.clients import woken_by
from tests.rig import until

_USED = ",".join(f"mcp__natsbus__bus_{tool}" for tool in ("reply", "send"))
_LOAD_TOOLS = {"claude": Step(tool="ToolSearch", arguments={"query": f"select:{_USED}"})}
_LOAD_SKILL = {
    "claude": Step(tool="Skill", arguments={"skill": "natsbus"}),
    "gemini": Step(tool="activate_skill", arguments={"name": "natsbus"}),
}


def size(request):
    """The request's tools, and all of its text that the model did not write itself."""
    given = [item for item in request.history if not request.dialect.is_models(item)]
    text = "".join(strings([request.body.get(request.dialect.system_key), given]))
    tools = json.dumps(request.body["tools"], separators=(",", ":"), ensure_ascii=False)
    return len((text + tools).encode())


@pytest.mark.parametrize("name", _LOAD_SKILL)
async def test_measure(desk, alita, name):
    bare = await desk.start(name)
    await bare.prompt("Hello")
    sizes = {"": size(bare.request)}
    bare.ends_turn()

    await desk.natsbus("setup", name, "--global", *(["--tmux"] if name == "gemini" else []))
    client = await desk.start(name)
    await client.stays_idle()
    await client.prompt("Hello")
    sizes["start"] = size(client.request)
    await client.takes(_LOAD_SKILL[name])
    sizes["skill"] = size(client.request)
    if name in _LOAD_TOOLS:
        await client.takes(_LOAD_TOOLS[name])
        sizes["deferred tools"] = size(client.request)
    client.ends_turn()

    await client.stays_idle()
    await until(lambda: woken_by(alita, SHOP))
    task = await alita.send(SHOP, "Fix the time zone in the export", type="request")
    await client.hears()
    await client.takes(client.make.call("bus_reply", {"message_id": task.id, "summary": "It is UTC now"}))
    sizes["executing"] = size(client.request)

    delegation = {"to": alita.address, "kind": "delegation", "summary": "Review the change"}
    sent = await client.takes(client.make.call("bus_send", delegation))
    client.ends_turn()
    await client.stays_idle()
    await alita.reply(re.search(r'"id":"(\w+)"', sent)[1], "It looks right")
    assert "It looks right" in await client.hears()
    sizes["delegating"] = size(client.request)

    totals = list(sizes.values())
    steps = {step: after - before for step, before, after in zip(list(sizes)[1:], totals, totals[1:], strict=False)}
    print(f"\n{name}: {totals[-1] - totals[0]} bytes, {steps}")
