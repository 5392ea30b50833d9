"""The bytes that natsbus adds to a model's context while Claude Code answers one delegation."""

import json

from benchmarks.harness import running_rig
from tests.clients import StandIn, context, woken_by
from tests.rig import until

_TASK = "The calendar shows times in UTC. Make it use the user's time zone, and add a test."
_SCHEMAS = 8000


async def measure(report):
    async with running_rig() as rig:
        parts = await one_delegation(rig)
    for name, text in parts.items():
        report.figure(f"Context: {name}", len(text.encode()), "bytes", _SCHEMAS if name == "tool schemas" else None)
    report.figure("Context: one whole delegation", len("".join(parts.values()).encode()), "bytes")


async def one_delegation(rig):
    """Each text that reaches the executor's model."""
    project = rig.cwd / "noi-calendar"
    project.mkdir()
    rig.roster({"agents": {"alita": {}}, "rules": [{"pattern": str(project), "agent": "kai"}]})
    await rig.cli("setup", "claude", cwd=project)
    claude = await StandIn.start(rig, project)
    alita = await rig.bus("alita/work-hub")
    await rig.watch(alita)  # Otherwise the reply would warn that nothing wakes the delegator.
    async with claude.mcp() as tools:
        parts = {"greeting": context(await claude.fire("SessionStart", source="startup"))}
        parts["instructions"] = tools.client.instructions
        parts["tool schemas"] = _as_offered(await tools.client.list_tools())
        await until(lambda: woken_by(alita, "kai/noi-calendar"))
        task = await alita.send("kai/noi-calendar", _TASK, type="request")
        parts["wake"] = await claude.woken()
        at_prompt = await claude.fire("UserPromptSubmit")
        parts["the wake's prompt hook"] = context(at_prompt) if at_prompt else ""
        parts["reply"] = await tools.text("bus_reply", message_id=task.id, summary="Done, with a test.")
        assert await claude.fire("Stop") == {}
    return parts


def _as_offered(tools):
    """A client gives the model these three fields of each tool. It keeps the annotations to itself."""
    offered = [
        {"name": tool.name, "description": tool.description, "input_schema": tool.input_schema} for tool in tools
    ]
    return json.dumps(offered, separators=(",", ":"), ensure_ascii=False)
