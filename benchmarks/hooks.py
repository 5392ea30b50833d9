"""A hook with nothing to say, against a Python that does nothing."""

from benchmarks.harness import medians, running_rig
from benchmarks.processes import bare_python, claude_variables, hook

EVENTS = ("prompt", "tool", "stop")


async def measure(report):
    async with running_rig() as rig:
        variables = await claude_variables(rig)
        await hook(rig, variables, "session-start")()
        hooks = [hook(rig, variables, event, silent=True) for event in EVENTS]
        python, *times = await medians(100, bare_python(rig), *hooks)
        for event, seconds in zip(EVENTS, times, strict=True):
            report.ratio(f"A `{event}` hook with nothing to say", seconds, "bare Python", python, 1.3)
