"""Whole processes, against a script that only imports what they are built on."""

import sys

from benchmarks.harness import TEXT, medians, running_rig

IMPORTS = "import nats, typer, pydantic\nclass Model(pydantic.BaseModel):\n    text: str"


async def measure(report):
    async with running_rig() as rig:
        alita, _ = await rig.bus("alita/x"), await rig.bus("vera/x")
        for _ in range(5):
            await alita.send("kai/x", TEXT)
        bare, send, inbox = await medians(
            30,
            lambda: rig.cli("-c", IMPORTS, program=[sys.executable]),
            lambda: rig.cli("send", "--to", "vera/x", TEXT),
            lambda: rig.cli("inbox", "--as", "kai/x"),
        )
        for command, seconds in (("send", send), ("inbox", inbox)):
            report.ratio(f"`natsbus {command}`, whole process", seconds, "importing its libraries", bare, 1.25)
